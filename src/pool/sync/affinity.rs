//! Which CPUs a pool's threads may use.
//!
//! A thread inherits the mask of the one that starts it, and that one may be pinned. So workers take
//! the process's mask, which is that of its main thread. libgomp pins the main thread as it loads,
//! and then its places say what the mask was.

pub use system::{cpus, pin_this_thread, spread_this_thread};

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::{CStr, c_int, c_ulong, c_void};
    use std::io;
    use std::mem::transmute;
    use std::sync::OnceLock;

    /// The most that Linux can be built for, which is more than a `cpu_set_t` holds.
    const MAX_CPUS: usize = 8192;
    const BITS: usize = c_ulong::BITS as usize;
    const THIS_THREAD: libc::pid_t = 0;

    #[derive(Clone, Copy, PartialEq)]
    struct Mask([c_ulong; MAX_CPUS / BITS]);

    impl Mask {
        const EMPTY: Self = Self([0; MAX_CPUS / BITS]);

        fn from_cpus(cpus: impl IntoIterator<Item = usize>) -> Self {
            let mut mask = Self::EMPTY;
            for cpu in cpus.into_iter().filter(|&cpu| cpu < MAX_CPUS) {
                mask.0[cpu / BITS] |= 1 << (cpu % BITS);
            }
            mask
        }

        /// Empty if the system does not say.
        fn of(thread: libc::pid_t) -> Self {
            let mut mask = Self::EMPTY;
            // SAFETY: the size passed is that of `Mask`, which is only its array.
            unsafe {
                libc::sched_getaffinity(thread, size_of::<Self>(), mask.0.as_mut_ptr().cast())
            };
            mask
        }

        /// The system drops the CPUs that the process may not use, and refuses if that leaves none.
        fn apply(&self) -> bool {
            // SAFETY: the size passed is that of `Mask`, which is only its array.
            unsafe {
                libc::sched_setaffinity(THIS_THREAD, size_of::<Self>(), self.0.as_ptr().cast()) == 0
            }
        }

        fn has(&self, cpu: usize) -> bool {
            self.0.get(cpu / BITS).is_some_and(|word| word >> (cpu % BITS) & 1 == 1)
        }

        fn len(&self) -> usize {
            self.0.iter().map(|word| word.count_ones() as usize).sum()
        }

        fn or(&self, other: &Self) -> Self {
            Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
        }
    }

    static AT_LOAD: OnceLock<Mask> = OnceLock::new();

    #[used]
    // SAFETY: the loader calls what is in this section, and `note_mask` needs no runtime.
    #[unsafe(link_section = ".init_array")]
    static NOTE_MASK: extern "C" fn() = {
        extern "C" fn note_mask() {
            AT_LOAD.get_or_init(|| Mask::of(THIS_THREAD));
        }
        note_mask
    };

    /// Widens `mask` in steps until it has `wanted` CPUs. Only a count that was given reaches for
    /// CPUs that the process has since left.
    fn widen(mut mask: Mask, wanted: usize, is_given: bool) -> Mask {
        let at_load = || AT_LOAD.get().copied().filter(|_| is_given).unwrap_or(Mask::EMPTY);
        let main_thread = || Mask::of(std::process::id() as libc::pid_t);
        for more in [&main_thread as &dyn Fn() -> Mask, &openmp_places, &at_load] {
            if mask.len() < wanted {
                mask = mask.or(&more());
            }
        }
        mask
    }

    /// How many threads can run at once, in a pool that was `given` a count or not.
    pub fn cpus(given: Option<usize>) -> Option<usize> {
        let own = Mask::of(THIS_THREAD);
        let wide = widen(own, given.unwrap_or(usize::MAX), given.is_some());
        // std knows the cgroup's quota too, but asks about the calling thread alone.
        let is_widened = wide != own && wide.apply();
        let cpus = std::thread::available_parallelism();
        if is_widened {
            own.apply();
        }
        cpus.ok().map(usize::from)
    }

    /// Lets this thread use more of the process's CPUs, if it has fewer than `wanted`.
    pub fn spread_this_thread(wanted: usize, is_given: bool) {
        let own = Mask::of(THIS_THREAD);
        let wide = widen(own, wanted, is_given);
        if wide != own {
            wide.apply();
        }
    }

    /// Fails unless the thread may now use every one of them. They are sorted, and there is at least one.
    pub fn pin_this_thread(cpus: &[usize]) -> io::Result<()> {
        let is_set = Mask::from_cpus(cpus.iter().copied()).apply();
        let mask = Mask::of(THIS_THREAD);
        match cpus.iter().find(|&&cpu| !is_set || !mask.has(cpu)) {
            Some(cpu) => Err(io::Error::other(format!("this process cannot use CPU {cpu}"))),
            None => Ok(()),
        }
    }

    /// The CPUs that libgomp binds its threads to, if it is loaded and has been told to bind.
    fn openmp_places() -> Mask {
        const VARIABLES: [&str; 3] = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"];
        if VARIABLES.iter().all(|variable| std::env::var_os(variable).is_none()) {
            return Mask::EMPTY;
        }
        // Wheels bring their own copies, under names such as `libgomp-a34b3233.so.1`.
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let places = paths
            .filter(|path| path.contains("/libgomp"))
            .find_map(|path| places_of(&std::ffi::CString::new(path).ok()?));
        places.unwrap_or(Mask::EMPTY)
    }

    fn places_of(libgomp: &CStr) -> Option<Mask> {
        type Places = unsafe extern "C" fn() -> c_int;
        type Size = unsafe extern "C" fn(c_int) -> c_int;
        type Ids = unsafe extern "C" fn(c_int, *mut c_int);

        // SAFETY: a `CStr` ends in a NUL, and `RTLD_NOLOAD` runs no new code. We never close it.
        let library =
            unsafe { libc::dlopen(libgomp.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let library = std::ptr::NonNull::new(library)?.as_ptr();
        // SAFETY: `NonNull::new` has checked that the library is open, and a `CStr` ends in a NUL.
        let find = |name: &CStr| unsafe { libc::dlsym(library, name.as_ptr()) };
        // SAFETY: these are the types that OpenMP 4.5 gives the three, and null is `None`.
        let (places, size, ids) = unsafe {
            let places = transmute::<*mut c_void, Option<Places>>(find(c"omp_get_num_places"))?;
            let size = transmute::<*mut c_void, Option<Size>>(find(c"omp_get_place_num_procs"))?;
            (places, size, transmute::<*mut c_void, Option<Ids>>(find(c"omp_get_place_proc_ids"))?)
        };
        // SAFETY: they take any place, and `ids` writes as many numbers as `size` says.
        let cpus = (0..unsafe { places() }).flat_map(|place| unsafe {
            let mut cpus = vec![0; size(place) as usize];
            ids(place, cpus.as_mut_ptr());
            cpus
        });
        Some(Mask::from_cpus(cpus.map(|cpu| cpu as usize)))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn cpus(_given: Option<usize>) -> Option<usize> {
        std::thread::available_parallelism().ok().map(usize::from)
    }

    pub fn spread_this_thread(_wanted: usize, _is_given: bool) {}

    pub fn pin_this_thread(_cpus: &[usize]) -> std::io::Result<()> {
        Err(std::io::Error::other("that needs Linux"))
    }
}
