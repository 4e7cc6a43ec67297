//! Tells a forked child from its parent, whose other threads it lacks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// It changes only while the process has one thread, so it needs no ordering.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Differs between a process and each child that it forks after [`count_forks`].
#[inline]
pub fn forks() -> usize {
    FORKS.load(Relaxed)
}

/// From the start, since a handler that is added during a fork is not run for it.
#[cfg(target_os = "linux")]
#[used]
// SAFETY: the loader calls what is in this section, and `count_forks` needs no runtime.
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = count_forks;

#[cfg(unix)]
pub extern "C" fn count_forks() {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }

    // Not a `Once`, which a fork could catch half done. Racing threads only count each fork twice.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    // Pairs with the store below, and that with this load.
    if !IS_COUNTING.load(Acquire) {
        // crossbeam sets itself up on the first steal, and a child would wait for ever for a thread
        // that was in the middle of that. Not in a handler: an allocator may hold its locks there.
        _ = super::Worker::<u8>::new_lifo().stealer().steal();
        // SAFETY: the handler only adds to an atomic, which is allowed in a forked child.
        let failure = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        IS_COUNTING.store(failure == 0, Release);
    }
}

#[cfg(not(unix))]
pub fn count_forks() {}
