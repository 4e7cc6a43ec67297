//! The executor, used so that it cannot make a product wrong.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::claims::Claims;
use crate::executor::Executor;
use crate::kernels::ambient;
use crate::tensor::Error;

pub struct Crew<'a> {
    pub executor: &'a dyn Executor,
    /// Once the executor has said so to one thread, it stands for all.
    cancelled: AtomicBool,
}

impl<'a> Crew<'a> {
    #[inline]
    pub fn new(executor: &'a dyn Executor) -> Self {
        Self { executor, cancelled: false.into() }
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        if ambient::is_cancelled(self.executor) {
            self.cancelled.store(true, Relaxed);
        }
        self.cancelled.load(Relaxed)
    }

    /// Runs `work` on up to `threads`. It must claim its own blocks, and fail only before the first.
    pub fn share(
        &self,
        threads: usize,
        is_all_claimed: impl Fn() -> bool,
        work: &(dyn Fn() -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        if threads > 1 {
            ambient::run(self.executor, threads - 1, &|| {
                let unwinding = Abandon(&self.cancelled);
                // A thread that gets no scratch leaves its share to the others.
                drop(work());
                std::mem::forget(unwinding);
            });
        }
        // An executor that skipped `work` has left blocks too.
        if !is_all_claimed() && !self.cancelled.load(Relaxed) {
            work()?;
        }
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Calls `work` once for each index below `len`, with up to `most` at a time, through [`Claims`].
    pub fn share_from_ends(
        &self,
        threads: usize,
        len: usize,
        most: usize,
        work: &(dyn Fn(Range<usize>) + Sync),
    ) -> Result<(), Error> {
        let claims = Claims::new(len);
        let size = |_, left: usize| {
            if threads == 1 { left } else { left / threads * 2 / 3 }.clamp(1, most)
        };
        self.share(threads.min(len), || claims.is_exhausted(), &|| {
            claims.join(size).take_while(|_| !self.is_cancelled()).for_each(work);
            Ok(())
        })
    }

    /// Calls `work` once for each index below `len`, with up to `most` at a time.
    pub fn share_indices(
        &self,
        threads: usize,
        len: usize,
        most: usize,
        work: &(dyn Fn(Range<usize>) -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        self.share_indices_after(&|| Ok(()), threads, len, most, work)
    }

    /// The same, on the threads where `prepare` succeeds. If that is none, no work is done.
    pub fn share_indices_after(
        &self,
        prepare: &(dyn Fn() -> Result<(), Error> + Sync),
        threads: usize,
        len: usize,
        most: usize,
        work: &(dyn Fn(Range<usize>) -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        // Neither guards data that the executor's own synchronisation does not.
        let (next, refused) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let end =
            |start: usize| (start < len).then(|| start + (len - start).div_ceil(threads).min(most));
        let outcome = self.share(threads.min(len), || next.load(Relaxed) >= len, &|| {
            prepare()?;
            while !self.is_cancelled()
                && let Ok(start) = next.fetch_update(Relaxed, Relaxed, end)
            {
                if let Err(error) = work(start..end(start).unwrap_or(len)) {
                    if let Error::OutOfMemory { bytes } = error {
                        refused.store(bytes, Relaxed);
                    }
                    self.cancelled.store(true, Relaxed);
                }
            }
            Ok(())
        });
        match refused.into_inner() {
            0 => outcome,
            bytes => Err(Error::OutOfMemory { bytes }),
        }
    }
}

/// A thread that unwinds has left a block undone, and its executor might swallow the panic.
struct Abandon<'a>(&'a AtomicBool);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
