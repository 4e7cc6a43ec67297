//! crossbeam runs other crates' deferred destructors inside our deques' operations. If one panics,
//! the process must end, and not unwind out of a scope whose tasks still borrow.
#![cfg(unix)]

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

#[test]
#[ignore = "the other test runs it in a child"]
fn defers_a_panic() {
    unsnag::Pool::builder().threads(1).build().unwrap().scope(|scope| {
        (0..2000).for_each(|_| scope.spawn(|_| ()));
        let guard = crossbeam_epoch::pin();
        guard.defer(|| panic!("in a deferred destructor"));
        guard.flush();
    });
}

#[test]
fn panic_inside_a_deque_does_not_unwind() {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--ignored", "defers_a_panic"]).output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
}
