//! The promises of `docs/rayon.md`, through rayon's own iterators.

mod ending;
mod isolation;
#[cfg(target_os = "linux")]
mod process;
mod workers;

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// By then the pool has printed its own report.
fn deadline<R>(test: impl FnOnce() -> R) -> R {
    unsnag_testkit::deadline(|| "", test)
}

fn on_each_size(test: impl Fn(&ThreadPool)) {
    [1, 2, 3, 8].into_iter().for_each(|threads| deadline(|| test(&pool(threads))));
}

/// Long enough for another worker to wake and steal.
fn linger() {
    std::thread::sleep(Duration::from_micros(200));
}

/// Runs the current test's `body` in a process of its own, and gives what that printed to stderr.
fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    const IS_CHILD: &str = "UNSNAG_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        deadline(body);
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = command.env(IS_CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && stdout.contains("running 1 test"), "{stdout}{stderr}");
    stderr
}

/// The most threads or frames that were inside at once.
#[derive(Default)]
struct Gauge {
    inside: AtomicUsize,
    most: AtomicUsize,
}

impl Gauge {
    fn around(&self, body: impl FnOnce()) {
        self.most.fetch_max(self.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        body();
        self.inside.fetch_sub(1, SeqCst);
    }

    fn most(&self) -> usize {
        self.most.load(SeqCst)
    }
}
