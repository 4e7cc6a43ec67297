//! The faults. Each belongs to the threads that were given it, so tests can run side by side.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

thread_local! {
    static FREEZE: RefCell<Option<Arc<Freeze>>> = const { RefCell::new(None) };
    /// Whether this thread's wake-ups are lost. Threads that it starts inherit it.
    pub static LOSES_WAKES: Cell<bool> = const { Cell::new(false) };
}

/// Something that the pool does through `sync`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Waking or starting another thread.
    Wake,
    /// Pushing, popping or stealing.
    Deque,
    Other,
}

/// Stops one thread before one of its steps, until it is thawed.
pub struct Freeze {
    only: Option<Step>,
    steps_left: AtomicUsize,
    frozen: AtomicBool,
    thawed: OnceLock<()>,
}

impl Freeze {
    /// Lets `steps` pass first, counting `only` that kind or else all.
    pub fn after(steps: usize, only: Option<Step>) -> Arc<Self> {
        Arc::new(Self {
            only,
            steps_left: steps.into(),
            frozen: false.into(),
            thawed: OnceLock::new(),
        })
    }

    pub fn apply_to_this_thread(self: &Arc<Self>) {
        FREEZE.set(Some(Arc::clone(self)));
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.load(SeqCst)
    }

    /// Also keeps a thread that has not frozen yet from doing so.
    pub fn thaw(&self) {
        self.thawed.get_or_init(|| ());
    }
}

pub fn step(step: Step) {
    let freeze = FREEZE.try_with(|freeze| freeze.borrow().clone()).ok().flatten();
    if let Some(freeze) = freeze
        && freeze.only.is_none_or(|only| only == step)
        && freeze.steps_left.fetch_sub(1, SeqCst) == 0
    {
        freeze.frozen.store(true, SeqCst);
        freeze.thawed.wait();
    }
}
