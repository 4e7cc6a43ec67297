//! `map_reduce`: a loop over the leaves of a fixed binary tree, each a range of items.

use std::ops::Range;

use super::loops::for_each_piece;
use crate::sched::{Caller, Contained, Slot};

/// The range is cut into at most this many leaves, whatever the thread count.
const MOST_LEAVES: usize = 1024;

/// A node of the tree: the leaves from `first`, a multiple of `width`, which is a power of two.
#[derive(Clone, Copy)]
struct Subtree {
    first: usize,
    width: usize,
}

struct Tree<'a, T, R> {
    /// Where the first of two siblings waits for the second, by the right one's first leaf. The
    /// root goes to the slot of leaf 0.
    meetings: Vec<Slot<Contained<T>>>,
    reduce: &'a R,
}

impl<T, R: Fn(T, T) -> T> Tree<'_, T, R> {
    fn compute(&self, Subtree { first, width }: Subtree, leaf: &impl Fn(usize) -> T) -> T {
        if width == 1 {
            return leaf(first);
        }
        let width = width / 2;
        let left = self.compute(Subtree { first, width }, leaf);
        (self.reduce)(left, self.compute(Subtree { first: first + width, width }, leaf))
    }

    /// Carries a node's value towards the root, as far as its siblings are ready.
    fn carry(&self, mut node: Subtree, mut value: T) {
        while node.width < self.meetings.len() {
            let parent = Subtree { first: node.first & !node.width, width: 2 * node.width };
            if let Some(meeting) = self.meetings.get(parent.first + node.width) {
                let Some(mut theirs) = meeting.exchange(Some(Contained(Some(value)))) else {
                    return;
                };
                let ours = meeting.exchange(None).and_then(|mut ours| ours.0.take());
                let (ours, theirs) = ours.zip(theirs.0.take()).expect("only two siblings meet");
                value = match node.first == parent.first {
                    true => (self.reduce)(ours, theirs),
                    false => (self.reduce)(theirs, ours),
                };
            }
            node = parent;
        }
        self.meetings[0].exchange(Some(Contained(Some(value))));
    }
}

pub fn map_reduce<T: Send>(
    caller: Caller<'_>,
    range: Range<usize>,
    map: impl Fn(usize) -> T + Sync,
    reduce: impl Fn(T, T) -> T + Sync,
) -> Option<T> {
    let leaf_len = range.len().div_ceil(MOST_LEAVES).max(1);
    let leaves = range.len().div_ceil(leaf_len);
    let tree = Tree { meetings: (0..leaves).map(|_| Slot::default()).collect(), reduce: &reduce };
    for_each_piece(caller, 0..leaves, &|mut piece, status| {
        let leaf = |leaf: usize| {
            let items = (range.start + leaf * leaf_len..range.end).take(leaf_len);
            let value = items.map(&map).reduce(&reduce).expect("no leaf is empty");
            status.finish();
            value
        };
        while let Some(longest) = piece.len().checked_ilog2() {
            let width = 1 << piece.start.trailing_zeros().min(longest);
            let node = Subtree { first: piece.start, width };
            tree.carry(node, tree.compute(node, &leaf));
            piece.start += width;
        }
        true
    });
    tree.meetings.first()?.exchange(None)?.0.take()
}
