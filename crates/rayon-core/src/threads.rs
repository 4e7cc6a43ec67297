//! How a pool's workers get their threads.

use std::io;

use unsnag_pool::fixed::Worker;

/// A worker that needs a thread, as a [spawn handler](crate::ThreadPoolBuilder::spawn_handler) gets it.
#[derive(Debug)]
pub struct ThreadBuilder {
    pub(crate) worker: Worker,
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
}

impl ThreadBuilder {
    /// The worker's index in its pool.
    pub fn index(&self) -> usize {
        self.worker.index()
    }

    /// The name that the thread should have, if the builder was given names.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The bytes of stack that the thread should have, if the builder was given a size.
    pub fn stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    /// Runs the worker on this thread, until the pool has ended.
    pub fn run(self) {
        self.worker.run();
    }
}

/// Programs cannot name this or the two types that have it.
pub trait Spawner {
    fn spawn(&mut self, thread: ThreadBuilder) -> io::Result<()>;
}

#[derive(Debug, Default)]
pub struct NewThreads;

impl Spawner for NewThreads {
    fn spawn(&mut self, thread: ThreadBuilder) -> io::Result<()> {
        thread.worker.spawn(thread.name)
    }
}

#[derive(Debug)]
pub struct Handler<F>(pub(crate) F);

impl<F: FnMut(ThreadBuilder) -> io::Result<()>> Spawner for Handler<F> {
    fn spawn(&mut self, thread: ThreadBuilder) -> io::Result<()> {
        self.0(thread)
    }
}
