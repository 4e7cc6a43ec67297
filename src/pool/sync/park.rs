//! Puts a thread to sleep, and tells a wake-up that arrived from one that was lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const WOKEN: u32 = 2;

/// A wake-up sent this shortly before the time-out raced with it, and was not lost.
const RACE: Duration = Duration::from_micros(500);

/// How a [`park`] ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parked {
    Woken,
    /// Nobody sent a wake-up.
    TimedOut,
    /// A wake-up was sent, but it was the time-out that ended the sleep.
    WakeLost,
}

struct Parker {
    state: AtomicU32,
    born: Instant,
    /// Microseconds from `born` to the last wake-up.
    woken_at: AtomicU64,
    #[cfg(not(target_os = "linux"))]
    thread: std::thread::Thread,
}

thread_local! {
    static PARKER: Arc<Parker> = Arc::new(Parker {
        state: AtomicU32::new(AWAKE),
        born: Instant::now(),
        woken_at: AtomicU64::new(0),
        #[cfg(not(target_os = "linux"))]
        thread: super::abort_on_panic(std::thread::current),
    });
}

/// A waker that ends this thread's current or next [`park`].
pub fn current_waker() -> Waker {
    // A destructor of another thread-local may call the pool after ours is gone.
    PARKER.try_with(|parker| parker.clone().into()).unwrap_or_else(|_| Waker::noop().clone())
}

/// Sleeps until woken, or for at most `timeout`. May end early for no reason.
pub fn park(timeout: Duration) -> Parked {
    PARKER.try_with(|parker| parker.park(timeout)).unwrap_or_else(|_| {
        std::thread::sleep(timeout);
        Parked::TimedOut
    })
}

impl Parker {
    fn park(&self, timeout: Duration) -> Parked {
        let due = self.born.elapsed().saturating_add(timeout);
        let timed_out = self.state.compare_exchange(AWAKE, ASLEEP, Relaxed, Relaxed).is_ok()
            && self.sleep(timeout);
        // Pairs with the swap in `wake`.
        if self.state.swap(AWAKE, Acquire) != WOKEN {
            return Parked::TimedOut;
        }
        let sent = Duration::from_micros(self.woken_at.load(Relaxed));
        if timed_out && sent + RACE < due { Parked::WakeLost } else { Parked::Woken }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.woken_at.store(self.born.elapsed().as_micros() as u64, Relaxed);
        // Pairs with the swap in `park`.
        if self.state.swap(WOKEN, Release) == ASLEEP {
            self.unpark();
        }
    }
}

// std's park does not say whether it timed out, and a clock cannot tell that from a thread that was
// woken and then waited for a core. The futex does say.
#[cfg(target_os = "linux")]
impl Parker {
    fn sleep(&self, timeout: Duration) -> bool {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
            tv_nsec: timeout.subsec_nanos() as _,
        };
        let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the futex word is borrowed from `self`, and the time-out is a local variable.
        let result = unsafe {
            libc::syscall(libc::SYS_futex, self.state.as_ptr(), wait, ASLEEP, &raw const timeout)
        };
        result < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ETIMEDOUT)
    }

    fn unpark(&self) {
        let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the futex word is borrowed from `self`.
        unsafe { libc::syscall(libc::SYS_futex, self.state.as_ptr(), wake, 1) };
    }
}

#[cfg(not(target_os = "linux"))]
impl Parker {
    fn sleep(&self, timeout: Duration) -> bool {
        let start = Instant::now();
        std::thread::park_timeout(timeout);
        start.elapsed() >= timeout
    }

    fn unpark(&self) {
        self.thread.unpark();
    }
}
