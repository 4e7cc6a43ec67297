//! Promises 5 and 9: the shipped pool, compiled over a `sync` that loses wake-ups and freezes threads.

#[allow(dead_code, unused_imports)]
#[path = "../../src/pool/lib.rs"]
mod shipped;
mod sync;

mod fault;
mod frozen;
mod lost_wakes;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

// The pool's `crate::` paths resolve through this, except that our own `sync` shadows its `sync`.
use shipped::*;

/// Work of every kind, some of which cannot end without workers.
fn do_everything(pool: &Pool) {
    let detached = pool.spawn(|| 1);
    unsnag_testkit::eventually(|| detached.is_finished());

    let (barrier, ran) = (Barrier::new(4), AtomicUsize::new(0));
    let party = || {
        barrier.wait().unwrap();
        pool.for_each(0..10, |_| _ = pool.join(|| (), || ran.fetch_add(1, SeqCst)));
    };
    pool.scope(|scope| (0..4).for_each(|_| scope.spawn(|_| party())));
    assert_eq!(ran.into_inner(), 40);
}
