//! Keeps a thread on some CPUs.

use std::io;

/// Fails unless the thread may now use every one of them. They are sorted, and there is at least one.
#[cfg(target_os = "linux")]
pub fn pin_this_thread(cpus: &[usize]) -> io::Result<()> {
    /// The most that Linux can be built for, which is more than a `cpu_set_t` holds.
    const MAX_CPUS: usize = 8192;
    const BITS: usize = libc::c_ulong::BITS as usize;

    let mut mask = [0 as libc::c_ulong; MAX_CPUS / BITS];
    for cpu in cpus.iter().filter(|&&cpu| cpu < MAX_CPUS) {
        mask[cpu / BITS] |= 1 << (cpu % BITS);
    }
    let bytes = size_of_val(&mask);
    // SAFETY: the mask has that many bytes. The system drops CPUs that we may not use, so look again.
    let is_set = unsafe {
        libc::sched_setaffinity(0, bytes, mask.as_ptr().cast()) == 0
            && libc::sched_getaffinity(0, bytes, mask.as_mut_ptr().cast()) == 0
    };
    let has = |cpu: usize| mask.get(cpu / BITS).is_some_and(|word| word >> (cpu % BITS) & 1 == 1);
    match cpus.iter().find(|&&cpu| !is_set || !has(cpu)) {
        Some(cpu) => Err(io::Error::other(format!("this process cannot use CPU {cpu}"))),
        None => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn pin_this_thread(_cpus: &[usize]) -> io::Result<()> {
    Err(io::Error::other("that needs Linux"))
}
