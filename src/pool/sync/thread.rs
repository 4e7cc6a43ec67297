//! Starts threads, each of which holds its own handle and may pass it to one that will join it.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use scopeguard::{ScopeGuard, guard};

/// Dropping it detaches the thread.
pub struct Thread(Handle);

enum Handle {
    /// The starter sends it as soon as it has it.
    Std(mpsc::Receiver<JoinHandle<()>>),
    #[cfg(unix)]
    Posix(posix::Handle),
}

thread_local! {
    /// Each thread of ours uses this first, so that as a rule it is dropped last.
    static JOINED_AT_EXIT: Cell<Option<JoinOnDrop>> = const { Cell::new(None) };
}

type JoinOnDrop = ScopeGuard<Thread, fn(Thread)>;

impl Thread {
    /// Waits until the thread has ended, its thread-local destructors included.
    pub fn join(self) {
        match self.0 {
            // Polled, since the wait is rare and short, and a wake-up could be lost.
            Handle::Std(handle) => loop {
                match handle.try_recv() {
                    Ok(handle) => return join(handle),
                    Err(mpsc::TryRecvError::Empty) => std::thread::sleep(Duration::from_millis(1)),
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            },
            #[cfg(unix)]
            Handle::Posix(handle) => handle.join(),
        }
    }

    /// Joins it as this thread ends, so that a slow destructor there delays none of ours.
    pub fn join_at_exit(self) {
        // Windows runs destructors under a lock that the other thread needs in order to end.
        if cfg!(windows) { self.join() } else { JOINED_AT_EXIT.set(Some(guard(self, Self::join))) }
    }
}

#[cfg(not(windows))]
fn join(handle: JoinHandle<()>) {
    _ = handle.join();
}

/// The wait has a limit, since the caller may be such a destructor, or be unloading a library.
#[cfg(windows)]
fn join(handle: JoinHandle<()>) {
    use std::os::windows::io::AsRawHandle;
    use windows_sys::Win32::System::Threading::WaitForSingleObject;

    const MILLISECONDS: u32 = 2000;
    // SAFETY: `handle` owns the thread's handle, and keeps it open through the call.
    unsafe { WaitForSingleObject(handle.as_raw_handle(), MILLISECONDS) };
}

/// An empty name is none.
pub fn spawn(
    name: String,
    stack_size: usize,
    main: impl FnOnce(Thread) + Send + 'static,
) -> io::Result<()> {
    let main = |own| {
        JOINED_AT_EXIT.set(None);
        main(own);
    };
    #[cfg(unix)]
    if super::forks() > 0 {
        return posix::spawn(name, stack_size, Box::new(|own| main(Thread(Handle::Posix(own)))));
    }
    let (sender, own) = mpsc::sync_channel(1);
    let builder = std::thread::Builder::new().stack_size(stack_size);
    let builder = if name.is_empty() { builder } else { builder.name(name) };
    let start = AssertUnwindSafe(|| builder.spawn(|| main(Thread(Handle::Std(own)))));
    // std can panic on a size that the system rejects, and a publisher must not unwind.
    let handle = catch_unwind(start).unwrap_or_else(|_| Err(io::ErrorKind::InvalidInput.into()))?;
    _ = sender.send(handle);
    Ok(())
}

/// Threads for a forked child. Those of std all take one lock as they start and end, and a thread of
/// the parent may have held it.
#[cfg(unix)]
mod posix {
    use std::ffi::c_void;
    use std::mem::{ManuallyDrop, MaybeUninit};
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::{io, ptr};

    /// Above every system's least stack, and a multiple of its page.
    const STACK_UNIT: usize = 256 << 10;

    /// The one handle of a thread that has been neither joined nor detached.
    pub struct Handle(libc::pthread_t);

    // SAFETY: POSIX lets any thread join or detach another.
    unsafe impl Send for Handle {}

    impl Handle {
        pub fn join(self) {
            // SAFETY: this is the thread's one handle, and `ManuallyDrop` prevents a later detach.
            unsafe { libc::pthread_join(ManuallyDrop::new(self).0, ptr::null_mut()) };
        }
    }

    impl Drop for Handle {
        fn drop(&mut self) {
            // SAFETY: this is the thread's one handle, and `join` would not have dropped it.
            unsafe { libc::pthread_detach(self.0) };
        }
    }

    type Main = Box<dyn FnOnce(Handle) + Send>;

    extern "C" fn run(start: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` made it with `Box::into_raw`, and frees it only if we never start.
        let (name, main) = *unsafe { Box::from_raw(start.cast::<(String, Main)>()) };
        #[cfg(target_os = "linux")]
        // SAFETY: `format!` ends the name in a NUL, and the system takes as much of it as fits.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, format!("{name}\0").as_ptr())
        };
        drop(name);
        // SAFETY: `pthread_self` has no precondition. The starter forgets its own copy.
        let own = Handle(unsafe { libc::pthread_self() });
        _ = catch_unwind(AssertUnwindSafe(|| main(own)));
        ptr::null_mut()
    }

    pub fn spawn(name: String, stack_size: usize, main: Main) -> io::Result<()> {
        let stack_size = stack_size.div_ceil(STACK_UNIT).max(1).saturating_mul(STACK_UNIT);
        let start = Box::into_raw(Box::new((name, main)));
        let (mut settings, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let settings = settings.as_mut_ptr();
        // SAFETY: the settings are set up before use, and the box goes to the thread or else back to us.
        unsafe {
            libc::pthread_attr_init(settings);
            libc::pthread_attr_setstacksize(settings, stack_size);
            let failure = libc::pthread_create(thread.as_mut_ptr(), settings, run, start.cast());
            libc::pthread_attr_destroy(settings);
            if failure != 0 {
                drop(Box::from_raw(start));
                return Err(io::Error::from_raw_os_error(failure));
            }
        }
        Ok(())
    }
}
