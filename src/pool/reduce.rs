//! `map_reduce`: a loop over runs of items, whose results are combined in a fixed binary tree.

use std::ops::Range;

use super::context::Context;
use super::errand::Site;
use super::loops::for_each_piece;
use super::panic::Contained;
use super::slot::Slot;

/// The range is cut into at most this many runs, whatever the thread count.
const MOST_RUNS: usize = 1024;

/// A node of the tree: the runs from `first`, a multiple of `width`, which is a power of two.
#[derive(Clone, Copy)]
struct Block {
    first: usize,
    width: usize,
}

struct Tree<'a, T, R> {
    /// Where the first of two siblings waits for the second, by the right one's first run. The
    /// root goes to the slot of run 0.
    meetings: Vec<Slot<Contained<T>>>,
    reduce: &'a R,
}

impl<T, R: Fn(T, T) -> T> Tree<'_, T, R> {
    fn compute(&self, Block { first, width }: Block, run: &impl Fn(usize) -> T) -> T {
        if width == 1 {
            return run(first);
        }
        let width = width / 2;
        let left = self.compute(Block { first, width }, run);
        (self.reduce)(left, self.compute(Block { first: first + width, width }, run))
    }

    /// Carries a block's value towards the root, as far as its siblings are ready.
    fn carry(&self, mut block: Block, mut value: T) {
        while block.width < self.meetings.len() {
            let parent = Block { first: block.first & !block.width, width: 2 * block.width };
            if let Some(meeting) = self.meetings.get(parent.first + block.width) {
                let Some(mut theirs) = meeting.exchange(Some(Contained(Some(value)))) else {
                    return;
                };
                let ours = meeting.exchange(None).and_then(|mut ours| ours.0.take());
                let (ours, theirs) = ours.zip(theirs.0.take()).expect("only two siblings meet");
                value = match block.first == parent.first {
                    true => (self.reduce)(ours, theirs),
                    false => (self.reduce)(theirs, ours),
                };
            }
            block = parent;
        }
        self.meetings[0].exchange(Some(Contained(Some(value))));
    }
}

pub fn map_reduce<T: Send>(
    context: &Context<'_>,
    site: Site,
    range: Range<usize>,
    map: impl Fn(usize) -> T + Sync,
    reduce: impl Fn(T, T) -> T + Sync,
) -> Option<T> {
    let run_len = range.len().div_ceil(MOST_RUNS).max(1);
    let runs = range.len().div_ceil(run_len);
    let tree = Tree { meetings: (0..runs).map(|_| Slot::new()).collect(), reduce: &reduce };
    for_each_piece(context, site, 0..runs, &|mut piece, status| {
        let run = |run: usize| {
            let items = (range.start + run * run_len..range.end).take(run_len);
            let value = items.map(&map).reduce(&reduce).expect("no run is empty");
            status.finish();
            value
        };
        while let Some(longest) = piece.len().checked_ilog2() {
            let width = 1 << piece.start.trailing_zeros().min(longest);
            let block = Block { first: piece.start, width };
            tree.carry(block, tree.compute(block, &run));
            piece.start += width;
        }
        true
    });
    tree.meetings.first()?.exchange(None)?.0.take()
}
