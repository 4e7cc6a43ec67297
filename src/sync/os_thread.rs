//! What the operating system says about a thread: the CPU time it has used, and whether it sleeps.

use std::time::Duration;

/// A thread's id in the operating system, or 0 where we cannot ask about threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OsThread(pub u32);

#[cfg(target_os = "linux")]
impl OsThread {
    pub fn current() -> Self {
        // glibc and musl read this from the thread's own descriptor, with no system call, and
        // keep it right across a fork.
        let mut clock = 0;
        // SAFETY: `pthread_self` is a live thread, and `clock` is valid to write.
        match unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } {
            0 => Self(!(clock >> 3) as u32),
            _ => Self(0),
        }
    }

    pub fn cpu_time(self) -> Option<Duration> {
        /// The low bits of a clock id that mean "scheduler time, of one thread".
        const THREAD_CLOCK: libc::clockid_t = 6;
        let clock = (!(self.0 as libc::clockid_t) << 3) | THREAD_CLOCK;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid to write. The clock of a thread that has ended gives an error.
        let known = self.0 != 0 && unsafe { libc::clock_gettime(clock, &mut time) } == 0;
        known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Whether the thread is on a core or waits for one. False if `/proc` does not say.
    pub fn is_runnable(self) -> bool {
        let stat = std::fs::read(format!("/proc/self/task/{}/stat", self.0)).unwrap_or_default();
        // The state follows the thread's name, which is in brackets and may hold any byte.
        stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
    }
}

#[cfg(not(target_os = "linux"))]
impl OsThread {
    pub fn current() -> Self {
        Self(0)
    }

    pub fn cpu_time(self) -> Option<Duration> {
        None
    }

    pub fn is_runnable(self) -> bool {
        false
    }
}
