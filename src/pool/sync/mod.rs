//! Every atomic, deque, clock and park that the pool uses.
//!
//! Tests compile the rest of the crate over other versions of this module: one made of loom's types,
//! one that freezes threads and loses wake-ups, and one with the safety nets off.

mod affinity;
mod fork;
mod os_thread;
mod park;
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
mod stopped_clock;
mod thread;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub use affinity::{cpus, pin_this_thread, spread_this_thread};
pub use crossbeam_deque::{Injector as Queue, Steal, Stealer, Worker};
pub use fork::{count_forks, forks};
pub use os_thread::OsThread;
pub use park::{Parked, current_waker, park};
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
pub use std::thread_local;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
pub use std::time::Instant;
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
pub use stopped_clock::Instant;
pub use thread::{Thread, spawn};

/// Atomics that only feed the report and the monitor, which the models leave out.
pub use std::sync::atomic as untracked;

/// Whether sleeps time out and the monitor runs. The protocol must be live without either.
pub const SAFETY_NETS: bool = true;

/// About as long as a sleep and a wake-up take.
pub const SPIN: Duration = Duration::from_micros(100);

/// Keeps a store before a later load in the compiler alone. With [`settle`] on the other side, it
/// stands in for a pair of fences where a miss would cost only time.
#[inline]
pub fn light_fence() {
    untracked::compiler_fence(untracked::Ordering::SeqCst);
}

/// Waits for several times as long as another core's store takes to become visible.
pub fn settle() {
    spin_until(Duration::from_micros(1), || false);
}

/// Ends the process if `body` panics. crossbeam runs other crates' deferred destructors inside a
/// deque's operations, and unwinding from there would free what published jobs still borrow.
#[inline]
pub fn abort_on_panic<R>(body: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_payload| std::process::abort())
}

/// Polls `ready` for up to `limit`, and says if it came true.
pub fn spin_until(limit: Duration, mut ready: impl FnMut() -> bool) -> bool {
    const BEFORE_YIELDING: Duration = Duration::from_micros(2);
    const POLLS_PER_CLOCK_READ: usize = 8;

    let start = Instant::now();
    // A round takes far longer than a nanosecond, so the count matters only where the clock stands still.
    for _ in 0..=limit.as_nanos() {
        for _ in 0..POLLS_PER_CLOCK_READ {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let spent = start.elapsed();
        if spent >= limit {
            break;
        }
        if spent >= BEFORE_YIELDING {
            // With more threads than cores, the thread that we wait for may need this core.
            std::thread::yield_now();
        }
    }
    false
}

/// A cell with loom's interface, so that the models check every access.
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
