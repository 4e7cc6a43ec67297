//! Puts one thread's calls and spawns in order, which tells what was spawned within a call.

use std::cell::Cell;

use crate::sync;

sync::thread_local! {
    static NEXT: Cell<usize> = const { Cell::new(0) };
}

/// It may wrap, and only those of one thread can be compared.
#[derive(Clone, Copy, Default)]
pub struct Stamp(pub usize);

impl Stamp {
    #[inline]
    pub fn next() -> Self {
        Self(NEXT.with(|next| next.replace(next.get().wrapping_add(1))))
    }

    pub fn age(self) -> usize {
        NEXT.with(Cell::get).wrapping_sub(self.0)
    }

    pub fn is_before(self, other: Self) -> bool {
        self.age() > other.age()
    }
}
