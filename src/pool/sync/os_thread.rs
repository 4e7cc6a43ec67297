//! What the operating system says about a thread: the CPU time it has used, and whether it sleeps.

use std::time::Duration;

/// A thread's id in the operating system, or 0 where we cannot ask about threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OsThread(pub u32);

impl OsThread {
    pub fn current() -> Self {
        Self(system::current())
    }

    /// `None` if the thread has ended.
    pub fn cpu_time(self) -> Option<Duration> {
        (self.0 != 0).then(|| system::cpu_time(self.0))?
    }

    /// Whether it is neither on a core nor waiting for one, if the system says.
    pub fn sleeps(self) -> Option<bool> {
        system::sleeps(self.0)
    }
}

#[cfg(any(
    target_os = "linux",
    target_os = "android",
    target_os = "freebsd",
    target_os = "netbsd",
    target_os = "openbsd",
    target_os = "dragonfly",
))]
mod system {
    use std::time::Duration;

    /// Linux makes a thread's clock from its id, which is more use in a report.
    const IS_LINUX: bool = cfg!(any(target_os = "linux", target_os = "android"));
    /// The low bits of a clock id that mean "scheduler time, of one thread".
    const THREAD_CLOCK: libc::clockid_t = 6;

    pub fn current() -> u32 {
        // glibc and musl read this from the thread's own descriptor, with no system call, and
        // keep it right across a fork.
        let mut clock = 0;
        // SAFETY: `pthread_self` is a live thread, and `clock` is a local variable.
        match unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } {
            0 if IS_LINUX => !(clock >> 3) as u32,
            0 => clock as u32,
            _ => 0,
        }
    }

    pub fn cpu_time(id: u32) -> Option<Duration> {
        let id = id as libc::clockid_t;
        let clock = if IS_LINUX { (!id << 3) | THREAD_CLOCK } else { id };
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a local variable. The clock of a thread that has ended gives an error.
        let known = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
        known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub fn sleeps(id: u32) -> Option<bool> {
        let stat = IS_LINUX.then(|| std::fs::read(format!("/proc/self/task/{id}/stat")))?.ok()?;
        // The state follows the thread's name, which is in brackets and may hold any byte.
        stat.rsplit(|&byte| byte == b')').next().map(|rest| !rest.starts_with(b" R"))
    }
}

#[cfg(target_vendor = "apple")]
mod system {
    use std::mem::MaybeUninit;
    use std::time::Duration;

    pub fn current() -> u32 {
        // SAFETY: `pthread_self` is a live thread. This takes no reference to the port.
        unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) }
    }

    fn info(port: u32) -> Option<libc::thread_basic_info> {
        let mut info = MaybeUninit::<libc::thread_basic_info>::uninit();
        let (flavor, mut count) = (libc::THREAD_BASIC_INFO as _, libc::THREAD_BASIC_INFO_COUNT);
        // SAFETY: `info` has room for `count` words. The port of a thread that has ended gives an error.
        let outcome =
            unsafe { libc::thread_info(port, flavor, info.as_mut_ptr().cast(), &mut count) };
        // SAFETY: the outcome is `KERN_SUCCESS`, so the system has filled it in.
        (outcome == libc::KERN_SUCCESS).then(|| unsafe { info.assume_init() })
    }

    pub fn cpu_time(port: u32) -> Option<Duration> {
        let of = |time: libc::time_value_t| {
            Duration::from_secs(time.seconds as u64)
                + Duration::from_micros(time.microseconds as u64)
        };
        info(port).map(|info| of(info.user_time) + of(info.system_time))
    }

    pub fn sleeps(port: u32) -> Option<bool> {
        info(port).map(|info| info.run_state != libc::TH_STATE_RUNNING)
    }
}

#[cfg(windows)]
mod system {
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
    use std::time::Duration;

    use windows_sys::Win32::Foundation::FILETIME;
    use windows_sys::Win32::System::Threading::{
        GetCurrentThreadId, GetThreadTimes, OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
    };

    const NANOS_PER_UNIT: u64 = 100;

    pub fn current() -> u32 {
        // SAFETY: `GetCurrentThreadId` has no precondition.
        unsafe { GetCurrentThreadId() }
    }

    pub fn cpu_time(id: u32) -> Option<Duration> {
        // SAFETY: `OpenThread` gives null, or a new handle that is ours to close.
        let thread = unsafe {
            HandleOrNull::from_raw_handle(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, id))
        };
        let thread = OwnedHandle::try_from(thread).ok()?;
        let [born, ended, kernel, user] = &mut [FILETIME::default(); 4];
        // SAFETY: `try_from` has checked the handle, and all four times are local variables.
        let known =
            unsafe { GetThreadTimes(thread.as_raw_handle(), born, ended, kernel, user) } != 0;
        let units =
            |it: &FILETIME| u64::from(it.dwHighDateTime) << 32 | u64::from(it.dwLowDateTime);
        known.then(|| Duration::from_nanos((units(kernel) + units(user)) * NANOS_PER_UNIT))
    }

    /// No documented call tells.
    pub fn sleeps(_id: u32) -> Option<bool> {
        None
    }
}

#[cfg(not(any(
    target_os = "linux",
    target_os = "android",
    target_os = "freebsd",
    target_os = "netbsd",
    target_os = "openbsd",
    target_os = "dragonfly",
    target_vendor = "apple",
    windows,
)))]
mod system {
    pub fn current() -> u32 {
        0
    }

    pub fn cpu_time(_id: u32) -> Option<std::time::Duration> {
        None
    }

    pub fn sleeps(_id: u32) -> Option<bool> {
        None
    }
}
