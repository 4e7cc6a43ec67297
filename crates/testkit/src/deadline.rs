//! Turns a hang into a failure that shows the pool's report.

use std::fmt::Display;
use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(120);

/// Runs `test`, and ends the process if that takes too long: a hung thread cannot be stopped.
pub fn deadline<R, D: Display>(report: impl Fn() -> D + Send, test: impl FnOnce() -> R) -> R {
    let name = std::thread::current().name().unwrap_or("a test").to_owned();
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if ended.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                // Not `eprintln`, which the test harness would capture and lose.
                _ = writeln!(std::io::stderr(), "{name} hangs\n{}", report());
                std::process::exit(1);
            }
        });
        let _running = running;
        test()
    })
}

/// Polls `condition`, for use under a deadline. It fails by itself too, a little later.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE + Duration::from_secs(5), "it never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}
