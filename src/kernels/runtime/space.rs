//! Scratch that belongs to a plan, and not to whichever threads happen to run it.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use scopeguard::{defer, guard};

use super::arena::Buffers;
use super::scratch::Scratch;
use super::{dispatcher, float_modes};
use crate::Executor;
use crate::tensor::Error;

thread_local! {
    /// The address of the space whose buffers this thread has, or 0.
    static HOLDS: Cell<usize> = const { Cell::new(0) };
    /// The set that it had last, whose buffers may still be in its cache.
    static LAST_SET: Cell<usize> = const { Cell::new(1) };
}

/// The [`Scratch`] of some kernels for a number of threads, set aside.
///
/// Otherwise each thread keeps the scratch that it has used, so many threads that take turns hold
/// many times as much.
///
/// ```
/// use unsnag::{CurrentPool, Executor, Matmul, ScratchSpace, Tensor};
///
/// let (a, mut c) = (Tensor::<f32>::zeros(&[300, 300])?, Tensor::zeros(&[300, 300])?);
/// let square = Matmul::new(&a, &a);
/// let mut space = ScratchSpace::new(square.scratch(c.layout())?, CurrentPool.parallelism())?;
/// space.lend(&CurrentPool, |executor| square.run(executor, &mut c))?;
/// # Ok::<(), unsnag::Error>(())
/// ```
pub struct ScratchSpace {
    sets: Box<[BufferSet]>,
}

/// One thread's buffers.
struct BufferSet {
    is_taken: AtomicBool,
    /// While the set is taken, this has the thread's own buffers and what it held before. Only that
    /// thread locks it, so nobody ever waits.
    kept: Mutex<(Buffers, usize)>,
}

impl BufferSet {
    fn swap_with_thread(&self) {
        let (buffers, holds) = &mut *self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        buffers.swap_with_threads();
        *holds = HOLDS.replace(*holds);
    }

    fn try_take(&self) -> bool {
        // Pairs with the store in `give_back`.
        let is_ours = !self.is_taken.swap(true, Acquire);
        is_ours.then(|| self.swap_with_thread()).is_some()
    }

    fn take(&self) {
        while !self.try_take() {
            std::thread::yield_now();
        }
    }

    fn give_back(&self) {
        self.swap_with_thread();
        // Pairs with the swap in `try_take`.
        self.is_taken.store(false, Release);
    }
}

impl ScratchSpace {
    /// Sets `scratch` aside for each of `threads`, and for one at least.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn new(scratch: Scratch, threads: usize) -> Result<Self, Error> {
        let set = |buffers| BufferSet { is_taken: false.into(), kept: Mutex::new((buffers, 0)) };
        let sets = (0..threads.max(1)).map(|_| scratch.allocate().map(set));
        let mut space = Self { sets: sets.collect::<Result<_, _>>()? };
        let address = space.address();
        space.sets.iter_mut().flat_map(|set| set.kept.get_mut()).for_each(|kept| kept.1 = address);
        Ok(space)
    }

    fn address(&self) -> usize {
        self.sets.as_ptr().addr()
    }

    /// Calls `body` with an executor that has no more of `executor`'s threads at once than there is
    /// scratch for. Kernels on it take their scratch from here, and add to it if they need more.
    ///
    /// Code of your own, in `body` or on that executor, runs as kernels do: in the default
    /// floating-point modes, and under the caller's [cancel tokens](crate::with_cancel).
    pub fn lend<R>(
        &mut self,
        executor: &(impl Executor + ?Sized),
        body: impl FnOnce(&dyn Executor) -> R,
    ) -> R {
        self.sets[0].take();
        defer!(self.sets[0].give_back());
        let lent = Lent { space: self, executor: &executor, is_running: false.into() };
        float_modes::with_default(|| body(&lent))
    }
}

impl fmt::Debug for ScratchSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScratchSpace").field("threads", &self.sets.len()).finish()
    }
}

struct Lent<'a> {
    space: &'a ScratchSpace,
    executor: &'a dyn Executor,
    /// Whether the outermost `run` is under way. That call orders it for its helpers.
    is_running: AtomicBool,
}

impl Lent<'_> {
    /// A thread that finds no set leaves its share to the others.
    fn help(&self, work: &dyn Fn()) {
        let sets = &self.space.sets;
        if HOLDS.get() == self.space.address() {
            return work();
        }
        let mut in_turn = (0..sets.len()).map(|index| (LAST_SET.get() + index) % sets.len());
        if let Some(index) = in_turn.find(|&index| sets[index].try_take()) {
            LAST_SET.set(index);
            defer!(sets[index].give_back());
            work();
        }
    }
}

impl Executor for Lent<'_> {
    fn parallelism(&self) -> usize {
        self.executor.parallelism().min(self.space.sets.len())
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let sets = &self.space.sets;
        // Some executors leave their caller idle, so it gives its set up until it has work.
        let is_outermost =
            HOLDS.get() == self.space.address() && !self.is_running.swap(true, Relaxed);
        let _back = is_outermost.then(|| {
            LAST_SET.set(0);
            sets[0].give_back();
            guard((), |()| {
                sets[0].take();
                self.is_running.store(false, Relaxed);
            })
        });
        dispatcher::run(self.executor, helpers.min(sets.len() - 1), &|| self.help(work));
    }

    fn is_cancelled(&self) -> bool {
        dispatcher::is_cancelled(self.executor)
    }
}
