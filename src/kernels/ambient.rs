//! What holds on every thread of a kernel, whoever lends them: the caller's cancel tokens, and the
//! default floating-point modes.

use super::float_modes;
use crate::executor::Executor;
use crate::pool;

#[inline]
pub fn is_cancelled(executor: &dyn Executor) -> bool {
    executor.is_cancelled() || pool::is_cancelled()
}

pub fn run(executor: &dyn Executor, helpers: usize, work: &(dyn Fn() + Sync)) {
    pool::with_watched(|tokens| {
        let work = || pool::watch(tokens, || float_modes::with_default(work));
        // An executor may take up unrelated jobs while it waits, and they must not be cancelled.
        pool::without_cancel(|| executor.run(helpers, &work));
    });
}
