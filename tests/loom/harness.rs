//! What the models share.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use loom::cell::UnsafeCell;

use crate::shipped::Pool;

/// Runs `body` in every interleaving with up to two preemptions, or `LOOM_MAX_PREEMPTIONS`.
pub fn model(body: impl Fn() + Send + Sync + 'static) {
    model_with(2, body);
}

pub fn model_with(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    note_panics();
    builder.check(body);
    assert!(!PANICKED.get(), "the pool caught a failed check");
}

thread_local! {
    /// All of a model's threads run on the thread of its test.
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// The pool catches panics in tasks, and would hide those by which loom reports a race.
fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            PANICKED.set(true);
            print(info);
        }));
    });
}

/// Runs `steps` in one order only, where they are not what the model is about.
pub fn unexplored<R>(steps: impl FnOnce() -> R) -> R {
    loom::stop_exploring();
    let result = steps();
    loom::explore();
    result
}

/// Ends a model with two workers, whose shutdown would multiply its interleavings.
pub fn finish<T>(pool: T) {
    loom::stop_exploring();
    drop(pool);
}

pub fn pool(threads: usize, spares: usize) -> Pool {
    Pool::builder().threads(threads).max_spares(spares).build().unwrap()
}

/// Plain memory: loom fails a model in which two uses of it are not ordered.
#[derive(Default)]
pub struct Data(UnsafeCell<usize>);

// SAFETY: loom checks every access.
unsafe impl Sync for Data {}

impl Data {
    pub fn add(&self, amount: usize) {
        // SAFETY: loom checks the access.
        self.0.with_mut(|value| unsafe { *value += amount });
    }

    pub fn get(&self) -> usize {
        // SAFETY: loom checks the access.
        self.0.with(|value| unsafe { *value })
    }
}

/// A wait that the pool knows nothing of, so only its own wake-ups can bring the threads that end
/// it. It is Eigen's `Barrier`: one thread waits, and others count down.
#[derive(Clone)]
pub struct Countdown {
    /// std's, so that it orders nothing in the model.
    left: Arc<AtomicUsize>,
    waiter: loom::thread::Thread,
}

impl Countdown {
    /// The thread that makes it is the one that may wait.
    pub fn new(count: usize) -> Self {
        Self { left: Arc::new(AtomicUsize::new(count)), waiter: loom::thread::current() }
    }

    pub fn notify(&self) {
        if self.left.fetch_sub(1, Relaxed) == 1 {
            self.waiter.unpark();
        }
    }

    pub fn is_over(&self) -> bool {
        self.left.load(Relaxed) == 0
    }

    pub fn wait(&self) {
        while !self.is_over() {
            loom::thread::park();
        }
    }

    /// Spawns a task that only counts down.
    pub fn notify_from(&self, pool: &Pool) {
        let countdown = self.clone();
        pool.spawn(move || countdown.notify());
    }
}
