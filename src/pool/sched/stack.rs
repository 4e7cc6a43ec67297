//! How much stack a thread has spent on running tasks inside their joiners.

use std::cell::Cell;

use scopeguard::defer;

use crate::sync;

/// What a thread whose stack we did not size may spend. That of musl's threads is 128 KiB.
const CALLERS_BUDGET: usize = 32 << 10;

sync::thread_local! {
    static BUDGET: Cell<usize> = const { Cell::new(CALLERS_BUDGET) };
    /// An address in the frame of the outermost `nest`.
    static BASE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Tells one of our threads the size of its stack. It keeps most of it for the tasks themselves.
pub fn set_size(bytes: usize) {
    BUDGET.with(|budget| budget.set(bytes / 4));
}

fn position() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

pub fn has_room_to_nest() -> bool {
    BASE.with(Cell::get).is_none_or(|base| base.abs_diff(position()) < BUDGET.with(Cell::get))
}

pub fn nest(body: impl FnOnce()) {
    let outer = BASE.with(|base| base.replace(base.get().or(Some(position()))));
    defer! { BASE.with(|base| base.set(outer)) }
    body();
}
