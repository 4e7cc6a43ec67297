//! What dropping a pool does.

use std::sync::Arc;

use super::wait;
use crate::sched::{Call, CallKind, CallSite, Context, Registry};

/// Closes the pool. Where that cannot deadlock, it also waits for the tasks and the workers.
pub fn close_and_wait(pool: &Arc<Registry>) {
    pool.close();
    // The pool's tasks may be waiting for this one, or for the unwinding to release something.
    let is_inside = Context::with_current(|context| context.is_some());
    if is_inside || pool.is_exiting() || std::thread::panicking() {
        return;
    }
    let site = CallSite::here(CallKind::Drop);
    loop {
        let gone = || pool.workers.is_gone();
        wait::block_until(Call { site, id: 0 }, None, &[&pool.workers.gone], None, gone);
        let has_joined = pool.workers.join_exited();
        // Tasks are left only if the system refused a thread, a worker is about to start, or a
        // worker spawned them as it exited.
        match pool.detached.steal() {
            Some((job, _)) => Context::enter(pool, site, |it| job.run(it.context.runner)),
            None if !has_joined && gone() => return,
            None => {}
        }
    }
}
