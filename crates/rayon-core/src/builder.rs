//! Configures a pool, and starts its workers.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io, thread};

use unsnag_pool::fixed::{Config, FixedPool};

use crate::error::{Kind, ThreadPoolBuildError};
use crate::threads::{Handler, NewThreads, Spawner};
use crate::{ThreadBuilder, ThreadPool};

/// Configures a [`ThreadPool`], or the global pool.
///
/// ```
/// let pool = rayon_core::ThreadPoolBuilder::new().num_threads(3).build()?;
/// assert_eq!(pool.broadcast(|worker| worker.index()), [0, 1, 2]);
/// # Ok::<(), rayon_core::ThreadPoolBuildError>(())
/// ```
pub struct ThreadPoolBuilder<S = NewThreads> {
    config: Config,
    uses_current_thread: bool,
    names: Option<Box<dyn FnMut(usize) -> String>>,
    spawner: S,
}

impl Default for ThreadPoolBuilder {
    fn default() -> Self {
        Self {
            config: Config::new(0),
            uses_current_thread: false,
            names: None,
            spawner: NewThreads,
        }
    }
}

impl ThreadPoolBuilder {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Builds a pool on scoped threads, lends it to `with_pool`, and waits for its threads to end. Each
    /// thread calls `wrapper`, which must [`run`](ThreadBuilder::run) its worker.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    pub fn build_scoped<W, F, R>(self, wrapper: W, with_pool: F) -> Result<R, ThreadPoolBuildError>
    where
        W: Fn(ThreadBuilder) + Sync,
        F: FnOnce(&ThreadPool) -> R,
    {
        thread::scope(|scope| {
            let start = |worker: ThreadBuilder| {
                let named =
                    worker.name.iter().cloned().fold(thread::Builder::new(), thread::Builder::name);
                let sized = named.stack_size(worker.worker.stack_size());
                sized.spawn_scoped(scope, || wrapper(worker)).map(drop)
            };
            self.spawn_handler(start).build().map(|pool| with_pool(&pool))
        })
    }
}

impl<S: Spawner> ThreadPoolBuilder<S> {
    /// Builds the pool, and starts its threads.
    ///
    /// # Errors
    /// If a thread cannot be started, or this one was to be a worker and already is one.
    pub fn build(self) -> Result<ThreadPool, ThreadPoolBuildError> {
        self.start().map(ThreadPool).map_err(|kind| ThreadPoolBuildError { kind })
    }

    /// Builds the pool that the free functions use outside any other.
    ///
    /// # Errors
    /// As for [`build`](Self::build), and if the global pool has been used or built before.
    pub fn build_global(self) -> Result<(), ThreadPoolBuildError> {
        let is_new = FixedPool::build_global(|| self.start());
        let built =
            is_new.and_then(|it| it.then_some(()).ok_or(Kind::GlobalPoolAlreadyInitialized));
        built.map_err(|kind| ThreadPoolBuildError { kind })
    }

    /// After an error or a panic the pool is dropped, which ends the workers that have started.
    fn start(mut self) -> Result<FixedPool, Kind> {
        if self.uses_current_thread && crate::current_thread_index().is_some() {
            return Err(Kind::CurrentThreadAlreadyInPool);
        }
        let stack_size = self.config.stack_size;
        let (pool, workers) = FixedPool::new(self.config);
        let mut workers = workers.into_iter();
        let own = self.uses_current_thread.then(|| workers.next()).flatten();
        for worker in workers {
            let name = self.names.as_mut().map(|names| names(worker.index()));
            self.spawner
                .spawn(ThreadBuilder { worker, name, stack_size })
                .map_err(Kind::IOError)?;
        }
        // Last, so that a failure leaves this thread free.
        own.into_iter().for_each(|worker| worker.adopt_this_thread());
        Ok(pool)
    }
}

impl<S> ThreadPoolBuilder<S> {
    /// How many workers the pool has. With 0, which is the default, that is `RAYON_NUM_THREADS` or else
    /// the number of CPUs.
    pub fn num_threads(mut self, num_threads: usize) -> Self {
        self.config.threads = num_threads;
        self
    }

    /// Makes the thread that builds the pool its worker 0, for the rest of that thread's life. It runs
    /// jobs only inside its own calls and when it [yields](crate::yield_now), and no handler runs for it.
    pub fn use_current_thread(mut self) -> Self {
        self.uses_current_thread = true;
        self
    }

    /// Names each thread by its index.
    pub fn thread_name<F>(mut self, closure: F) -> Self
    where
        F: FnMut(usize) -> String + 'static,
    {
        self.names = Some(Box::new(closure));
        self
    }

    /// The stack of each thread, in bytes. The default is `RUST_MIN_STACK`, or else 8 MiB.
    pub fn stack_size(mut self, stack_size: usize) -> Self {
        self.config.stack_size = Some(stack_size);
        self
    }

    /// Has `spawn` find a thread for each worker, on which it must [`run`](ThreadBuilder::run) it.
    pub fn spawn_handler<F>(self, spawn: F) -> ThreadPoolBuilder<Handler<F>>
    where
        F: FnMut(ThreadBuilder) -> io::Result<()>,
    {
        let Self { config, uses_current_thread, names, .. } = self;
        ThreadPoolBuilder { config, uses_current_thread, names, spawner: Handler(spawn) }
    }

    /// Runs on each worker as it starts, with its index.
    pub fn start_handler<H>(mut self, start_handler: H) -> Self
    where
        H: Fn(usize) + Send + Sync + 'static,
    {
        self.config.on_start = Some(Arc::new(start_handler));
        self
    }

    /// Runs on each worker as it ends, with its index.
    pub fn exit_handler<H>(mut self, exit_handler: H) -> Self
    where
        H: Fn(usize) + Send + Sync + 'static,
    {
        self.config.on_exit = Some(Arc::new(exit_handler));
        self
    }

    /// Gets the panics that have no caller: those of detached tasks, and of the start and exit handlers.
    /// Without a handler, or if it panics too, the process aborts.
    pub fn panic_handler<H>(mut self, panic_handler: H) -> Self
    where
        H: Fn(Box<dyn Any + Send>) + Send + Sync + 'static,
    {
        self.config.on_panic = Some(Arc::new(panic_handler));
        self
    }

    /// Makes every spawn a FIFO one.
    #[deprecated(note = "spawn with `spawn_fifo`, or in a `scope_fifo`")]
    pub fn breadth_first(mut self) -> Self {
        self.config.is_breadth_first = true;
        self
    }
}

impl<S> fmt::Debug for ThreadPoolBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPoolBuilder")
            .field("num_threads", &self.config.threads)
            .field("use_current_thread", &self.uses_current_thread)
            .field("stack_size", &self.config.stack_size)
            .finish_non_exhaustive()
    }
}
