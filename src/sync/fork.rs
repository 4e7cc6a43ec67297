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
// SAFETY: the loader calls what is in this section, and the function needs nothing set up.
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
    // The load pairs with the store.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    if !IS_COUNTING.load(Acquire) {
        // crossbeam sets itself up on the first steal, and a child would wait for ever for a thread
        // that was in the middle of that. Not in a handler: an allocator may hold its locks there.
        _ = super::Worker::<u8>::new_lifo().stealer().steal();
        // SAFETY: the handler only adds to an atomic.
        let failure = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        IS_COUNTING.store(failure == 0, Release);
    }
}

#[cfg(not(unix))]
pub fn count_forks() {}

/// Starts a detached thread without std, whose threads all take one lock as they start and end. A
/// thread of the parent may have held it.
#[cfg(unix)]
pub fn spawn_in_child(
    name: String,
    stack_size: usize,
    main: Box<dyn FnOnce() + Send>,
) -> std::io::Result<()> {
    use std::ffi::c_void;
    use std::mem::MaybeUninit;

    type Start = (String, Box<dyn FnOnce() + Send>);

    extern "C" fn run(start: *mut c_void) -> *mut c_void {
        // SAFETY: the starter gave up this box.
        let (name, main) = *unsafe { Box::from_raw(start.cast::<Start>()) };
        #[cfg(target_os = "linux")]
        // SAFETY: the name ends in a NUL, and the system takes as much of it as fits.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, format!("{name}\0").as_ptr())
        };
        drop(name);
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(main));
        std::ptr::null_mut()
    }

    /// Above every system's least stack, and a multiple of its page.
    const STACK_UNIT: usize = 256 << 10;
    let stack_size = stack_size.div_ceil(STACK_UNIT).max(1).saturating_mul(STACK_UNIT);
    let start = Box::into_raw(Box::<Start>::new((name, main)));
    let (mut settings, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let settings = settings.as_mut_ptr();
    // SAFETY: the settings are set up before use, and the box goes to the thread or else back to us.
    unsafe {
        libc::pthread_attr_init(settings);
        libc::pthread_attr_setstacksize(settings, stack_size);
        libc::pthread_attr_setdetachstate(settings, libc::PTHREAD_CREATE_DETACHED);
        let failure = libc::pthread_create(thread.as_mut_ptr(), settings, run, start.cast());
        libc::pthread_attr_destroy(settings);
        if failure != 0 {
            drop(Box::from_raw(start));
            return Err(std::io::Error::from_raw_os_error(failure));
        }
    }
    Ok(())
}
