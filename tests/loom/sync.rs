//! `src/pool/sync/`, made of loom's types.

#[path = "../../src/pool/sync/stopped_clock.rs"]
mod stopped_clock;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Duration;

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
pub use stopped_clock::Instant;

pub use crate::shipped::sync::{Parked, untracked};

pub const SAFETY_NETS: bool = false;

macro_rules! loom_thread_local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = const { $value:expr };)*) => {
        $(loom::thread_local!(static $name: $type = $value);)*
    };
}
pub(crate) use loom_thread_local as thread_local;

pub const SPIN: Duration = Duration::ZERO;

/// The real pair is weaker. Where it misses, the monitor finds the job.
pub fn light_fence() {
    fence(SeqCst);
}

pub fn settle() {}

pub fn cpus(_wanted: Option<usize>) -> Option<usize> {
    Some(2)
}

pub fn spread_this_thread(_wanted: usize, _is_given: bool) {}

/// Room for a panic's unwinding. Loom counts in words.
pub const STACK_WORDS: usize = 1 << 13;

/// The lock is std's, and no other thread runs between the spawn and the store.
#[derive(Clone, Default)]
pub struct Thread(Arc<Mutex<Option<loom::thread::JoinHandle<()>>>>);

impl Thread {
    pub fn join(self) {
        let handle = self.0.lock().unwrap().take();
        handle.unwrap().join().unwrap();
    }

    pub fn join_at_exit(self) {
        self.join();
    }
}

loom::thread_local!(static AT_EXIT: Cell<Option<Box<dyn FnOnce()>>> = Cell::new(None));

/// Stands in for a thread-local's destructor, which loom would run only after the thread is joined.
pub fn at_exit(destructor: impl FnOnce() + 'static) {
    AT_EXIT.with(|at_exit| at_exit.set(Some(Box::new(destructor))));
}

pub fn spawn(
    _name: String,
    _stack_size: usize,
    main: impl FnOnce(Thread) + Send + 'static,
) -> std::io::Result<()> {
    let thread = Thread::default();
    let own = thread.clone();
    let handle = loom::thread::Builder::new().stack_size(STACK_WORDS).spawn(|| {
        main(own);
        AT_EXIT.with(Cell::take).into_iter().for_each(|destructor| destructor());
    })?;
    *thread.0.lock().unwrap() = Some(handle);
    Ok(())
}

/// Spinning only repeats a check that the sleep makes again.
pub fn spin_until(_limit: Duration, _ready: impl FnMut() -> bool) -> bool {
    false
}

/// Never times out.
pub fn park(_timeout: Duration) -> Parked {
    loom::thread::park();
    Parked::Woken
}

pub fn current_waker() -> Waker {
    struct Unpark(loom::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unpark(loom::thread::current())).into()
}

pub fn count_forks() {}

pub fn forks() -> usize {
    0
}

pub fn pin_this_thread(_cpus: &[usize]) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OsThread(pub u32);

impl OsThread {
    pub fn current() -> Self {
        Self(0)
    }

    pub fn cpu_time(self) -> Option<Duration> {
        None
    }

    pub fn sleeps(self) -> Option<bool> {
        None
    }
}

/// Stands in for crossbeam's deque with the least that it promises: a push releases and a look
/// acquires. It has no fence, and a look may be stale, so it cannot hide a fence that we lack.
struct Deque<T> {
    len: AtomicUsize,
    /// Loom runs one thread at a time and does not see this lock, so it orders nothing.
    items: Mutex<VecDeque<T>>,
}

pub struct Worker<T>(Arc<Deque<T>>);
pub struct Stealer<T>(Arc<Deque<T>>);

pub enum Steal<T> {
    Success(T),
    Empty,
    Retry,
}

impl<T> Steal<T> {
    pub fn success(self) -> Option<T> {
        if let Self::Success(item) = self { Some(item) } else { None }
    }
}

impl<T> Worker<T> {
    pub fn new_lifo() -> Self {
        Self(Arc::new(Deque { len: AtomicUsize::new(0), items: Mutex::default() }))
    }

    pub fn stealer(&self) -> Stealer<T> {
        Stealer(Arc::clone(&self.0))
    }

    pub fn len(&self) -> usize {
        self.0.len.load(Acquire)
    }

    pub fn push(&self, item: T) {
        self.0.len.fetch_add(1, Release);
        self.0.items.lock().unwrap().push_back(item);
    }

    pub fn pop(&self) -> Option<T> {
        self.0.len.fetch_update(AcqRel, Acquire, |len| len.checked_sub(1)).ok()?;
        self.0.items.lock().unwrap().pop_back()
    }
}

impl<T> Stealer<T> {
    pub fn len(&self) -> usize {
        self.0.len.load(Acquire)
    }

    pub fn steal(&self) -> Steal<T> {
        match self.len() {
            0 => Steal::Empty,
            len => match self.0.len.compare_exchange(len, len - 1, AcqRel, Acquire) {
                Ok(_) => Steal::Success(self.0.items.lock().unwrap().pop_front().unwrap()),
                Err(_) => Steal::Retry,
            },
        }
    }
}

/// Stands in for crossbeam's `Injector`.
pub struct Queue<T>(Worker<T>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(Worker::new_lifo())
    }
}

impl<T> Queue<T> {
    pub fn push(&self, item: T) {
        self.0.push(item);
    }

    pub fn steal(&self) -> Steal<T> {
        self.0.stealer().steal()
    }
}

/// A failing model must unwind, and the stand-in for the deque runs nobody else's code.
pub fn abort_on_panic<R>(body: impl FnOnce() -> R) -> R {
    body()
}
