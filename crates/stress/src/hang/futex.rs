//! Injects faults beneath all the pools alike, where they ask the kernel to wake a thread.
//!
//! std's locks and our own sleeps reach the futex through the C library's `syscall`. This program
//! defines that symbol itself, and passes on every call that it does not mean to break.

#![cfg_attr(
    not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))),
    allow(dead_code)
)]

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub const IS_AVAILABLE: bool =
    cfg!(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")));

static LOSE_ONE_IN: AtomicUsize = AtomicUsize::new(0);
static WAKES: AtomicUsize = AtomicUsize::new(0);
static STALL_NEXT: AtomicBool = AtomicBool::new(false);
static INJECTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static NEVER_STALLS: Cell<bool> = const { Cell::new(false) };
}

pub fn lose_one_wake_in(wakes: usize) {
    LOSE_ONE_IN.store(wakes, Relaxed);
}

/// The next thread but this one to wake another never returns from the call.
pub fn stall_next_wake_by_another_thread() {
    NEVER_STALLS.set(true);
    STALL_NEXT.store(true, Relaxed);
}

pub fn was_injected() -> bool {
    INJECTED.load(Relaxed)
}

fn wake_gets_through(may_be_lost: impl FnOnce() -> bool) -> bool {
    if STALL_NEXT.load(Relaxed) && !NEVER_STALLS.get() && STALL_NEXT.swap(false, Relaxed) {
        INJECTED.store(true, Relaxed);
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
    let one_in = LOSE_ONE_IN.load(Relaxed);
    let lost =
        one_in > 0 && (WAKES.fetch_add(1, Relaxed) + 1).is_multiple_of(one_in) && may_be_lost();
    if lost {
        INJECTED.store(true, Relaxed);
    }
    !lost
}

/// # Safety
/// As for the C library's, which is variadic. Linux passes these integers the same way, on x86-64
/// and on AArch64.
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: libc::c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> libc::c_long {
    use std::mem::MaybeUninit;
    use std::sync::atomic::AtomicPtr;
    type Syscall = unsafe extern "C" fn(libc::c_long, ...) -> libc::c_long;
    static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());

    let command = b as libc::c_int & libc::FUTEX_CMD_MASK;
    // Each thread takes a static lock of std's as it starts and ends, and no pool can wake one that sleeps there.
    // SAFETY: `dladdr` reads nothing at the address, and only writes the description.
    let is_static = || unsafe { libc::dladdr(a as _, MaybeUninit::uninit().as_mut_ptr()) != 0 };
    let is_wake = number == libc::SYS_futex && command == libc::FUTEX_WAKE;
    if is_wake && !wake_gets_through(|| !is_static()) {
        return 0;
    }
    if NEXT.load(Relaxed).is_null() {
        // SAFETY: the `c""` literal ends in a NUL, and `RTLD_NEXT` is a handle that glibc defines.
        NEXT.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr()) }, Relaxed);
    }
    // SAFETY: this is compiled only for a dynamic glibc, whose `syscall` has this signature.
    let next = unsafe { std::mem::transmute::<*mut libc::c_void, Syscall>(NEXT.load(Relaxed)) };
    // SAFETY: our caller meant to call that, so it has promised that the arguments suit the number.
    unsafe { next(number, a, b, c, d, e, f) }
}
