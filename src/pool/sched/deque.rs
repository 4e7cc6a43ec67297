//! The deques that hold all queued jobs, each labelled with the calls that its jobs are part of.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::list::{List, Node};
use super::rank::Rank;
use crate::sync::{AtomicUsize, Steal, Stealer, UnsafeCell, Worker, abort_on_panic, untracked};

/// How many enclosing calls a label names. A waiter further up helps only if it is widened.
pub const LABEL_DEPTH: usize = 16;
/// How many calls it names that its jobs were only spawned within.
pub const WITHIN_DEPTH: usize = 8;

/// The ids of the calls that cannot end without the jobs in a deque, innermost first. Then, in a fixed
/// pool, the serials of those that the jobs were spawned within.
pub type Label = [usize; LABEL_DEPTH + WITHIN_DEPTH];

/// Where a search through the deques begins. A nested call allocates a deque that follows its
/// parent's, so starting from there keeps deep nesting from costing a full search at each level.
pub type Cursor<'a, J> = Option<&'a Node<Deque<J>>>;

/// Says whether a thief may take jobs with a label.
pub trait Wants: Fn(&Label) -> bool + Copy {}
impl<F: Fn(&Label) -> bool + Copy> Wants for F {}

pub fn naming(call: usize) -> impl Wants {
    move |label: &Label| label.contains(&call)
}

/// A job, and the deque that it was in.
pub type Stolen<'a, J> = (J, Cursor<'a, J>);

const OWNED: usize = 1;
/// Added by each waiter while it reads the label. A deque with readers cannot get a new owner.
const READER: usize = 2;

pub struct Deque<J> {
    state: CachePadded<AtomicUsize>,
    label: UnsafeCell<Label>,
    pub rank: Rank,
    own_end: Worker<J>,
    far_end: Stealer<J>,
}

// SAFETY: only the one `OwnedDeque` touches `own_end`. `allocate` and `relabel` write the label only
// after an exchange has found no other owner and no reader.
unsafe impl<J: Send> Sync for Deque<J> {}

impl<J> Deque<J> {
    fn new_owned() -> Self {
        let (state, label) = (AtomicUsize::new(OWNED).into(), UnsafeCell::new(Label::default()));
        let own_end = Worker::new_lifo();
        Self { state, label, rank: Rank::default(), far_end: own_end.stealer(), own_end }
    }

    fn try_own(&self) -> bool {
        // Pairs with the subtractions in `OwnedDeque::drop` and `if_wanted`.
        self.state.load(Relaxed) == 0
            && self.state.compare_exchange(0, OWNED, Acquire, Relaxed).is_ok()
    }

    pub fn len(&self) -> usize {
        // Most deques are free, and this test is cheaper than asking crossbeam.
        if self.state.load(Relaxed) & OWNED == 0 { 0 } else { self.far_end.len() }
    }

    pub fn steal(&self) -> Option<J> {
        loop {
            match abort_on_panic(|| self.far_end.steal()) {
                Steal::Success(job) => return Some(job),
                Steal::Empty => return None,
                // Another thread won a job, which says nothing of the rest.
                Steal::Retry => {}
            }
        }
    }

    /// Runs `take` if the deque has jobs and a label that `wants`, and keeps its label and rank from
    /// changing meanwhile.
    fn if_wanted<R>(&self, wants: impl Wants, take: impl FnOnce() -> Option<R>) -> Option<R> {
        if self.len() == 0 {
            return None;
        }
        // Pairs with `OwnedDeque::drop` and `relabel`: jobs under past labels are seen to be gone.
        self.state.fetch_add(READER, Acquire);
        // SAFETY: an owner writes the label before its first push, so with `len() > 0` the write is
        // over. Our `READER` makes `try_own` and `relabel` fail.
        let ours = self.len() > 0 && self.label.with(|label| wants(unsafe { &*label }));
        let taken = if ours { take() } else { None };
        // Pairs with the exchanges in `try_own` and `relabel`.
        self.state.fetch_sub(READER, Release);
        taken
    }
}

/// The right to push to a deque and pop from it. The deque must be empty when this is dropped.
pub struct OwnedDeque<J>(NonNull<Node<Deque<J>>>);

// SAFETY: crossbeam's `Worker` is `Send` if its jobs are, and this is the only way to it.
unsafe impl<J: Send> Send for OwnedDeque<J> {}

impl<J> OwnedDeque<J> {
    #[inline]
    pub fn node(&self) -> &Node<Deque<J>> {
        // SAFETY: the caller of `Deques::allocate` promised that the list outlives `self`.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn push(&self, job: J) {
        abort_on_panic(|| self.node().own_end.push(job));
    }

    #[inline]
    pub fn pop(&self) -> Option<J> {
        abort_on_panic(|| self.node().own_end.pop())
    }

    pub fn len(&self) -> usize {
        self.node().own_end.len()
    }

    fn with_label<R>(&self, read: impl FnOnce(&Label) -> R) -> R {
        // SAFETY: only the owner writes the label, which is us, and we are not `Sync`.
        self.node().label.with(|label| read(unsafe { &*label }))
    }

    pub fn is_part_of(&self, call: usize) -> bool {
        self.with_label(|label| label.contains(&call))
    }

    /// If so, its label and rank may change before the next push.
    pub fn is_empty_and_unread(&self) -> bool {
        // Pairs with the addition and the subtraction in `if_wanted`.
        let is_unread =
            || self.node().state.compare_exchange(OWNED, OWNED, AcqRel, Relaxed).is_ok();
        self.len() == 0 && is_unread()
    }

    /// Says whether the deque now has this label. It can change only while the deque is empty.
    pub fn relabel(&self, label: Label) -> bool {
        if self.with_label(|old| *old == label) {
            return true;
        }
        let is_free = self.is_empty_and_unread();
        if is_free {
            // SAFETY: the exchange found no reader, and a later one reads no empty deque's label.
            self.node().label.with_mut(|old| unsafe { *old = label });
        }
        is_free
    }
}

impl<J> Drop for OwnedDeque<J> {
    fn drop(&mut self) {
        // Pairs with the exchange in `try_own` and the addition in `if_wanted`.
        self.node().state.fetch_sub(OWNED, Release);
    }
}

/// All the deques of a pool. A free one is reused, and none is ever removed.
pub struct Deques<J> {
    all: List<Deque<J>>,
    /// The index that `next_in_turn` gave last. It is only a hint, so it needs no ordering.
    turn: untracked::AtomicUsize,
}

impl<J: Send> Deques<J> {
    pub fn new() -> Self {
        Self { all: List::default(), turn: 0.into() }
    }

    /// # Safety
    /// `after` must be one of these deques. The result must be dropped before `self` is, and be
    /// empty then, unless `self` is never used again.
    pub unsafe fn allocate(&self, label: Label, after: Cursor<'_, J>) -> OwnedDeque<J> {
        let deque = self.all.claim_or_push(after, Deque::try_own, Deque::new_owned);
        // SAFETY: the deque is ours and empty, and `if_wanted` reads no empty deque's label.
        deque.label.with_mut(|old| unsafe { *old = label });
        deque.rank.clear();
        OwnedDeque(deque.into())
    }

    /// How many jobs are queued, counting no further than `enough`.
    pub fn jobs(&self, enough: usize) -> usize {
        let mut jobs = 0;
        for deque in self.all.iter() {
            jobs += deque.len();
            if jobs >= enough {
                break;
            }
        }
        jobs
    }

    pub fn has_work(&self) -> bool {
        self.jobs(1) > 0
    }

    /// Each deque with jobs in turn. It goes backwards, since a job that blocks leaves its own
    /// jobs in later deques, and those could follow each other for ever.
    pub fn next_in_turn(&self) -> Cursor<'_, J> {
        let last = self.turn.load(Relaxed);
        let busy = self.all.iter().filter(|deque| deque.len() > 0);
        let deque = busy.min_by_key(|deque| last.wrapping_sub(deque.index + 1))?;
        self.turn.store(deque.index, Relaxed);
        Some(deque)
    }

    pub fn steal_any<'a>(&'a self, start: Cursor<'a, J>) -> Option<Stolen<'a, J>> {
        steal_from(self.all.cycle(start))
    }

    pub fn has_part_of(&self, call: usize, start: Cursor<'_, J>) -> bool {
        self.all.cycle(start).any(|deque| deque.if_wanted(naming(call), || Some(())).is_some())
    }

    pub fn steal_part_of<'a>(&'a self, call: usize, start: Cursor<'a, J>) -> Option<Stolen<'a, J>> {
        let mut deques = self.all.cycle(start);
        deques.find_map(|it| Some((it.if_wanted(naming(call), || it.steal())?, Some(it))))
    }

    /// Steals in a fixed pool. Having found a job that it `wants`, it takes instead the oldest of the same
    /// worker's that it `accepts`.
    pub fn steal_by_rank<'a>(
        &'a self,
        start: Cursor<'a, J>,
        wants: impl Wants,
        accepts: impl Wants,
    ) -> Option<Stolen<'a, J>> {
        self.all.cycle(start).find_map(|it| it.if_wanted(wants, || self.steal_up_to(it, accepts)))
    }

    fn steal_up_to<'a>(
        &'a self,
        last: &'a Node<Deque<J>>,
        accepts: impl Wants,
    ) -> Option<Stolen<'a, J>> {
        let is_earlier = |deque: &Deque<J>| deque.rank.is_before(&last.rank);
        (self.all.iter().take_while(|_| last.rank.is_set()).filter(|deque| is_earlier(deque)))
            .find_map(|deque| {
                // It may have been ranked anew before we held it.
                deque.if_wanted(accepts, || {
                    is_earlier(deque).then(|| self.steal_up_to(deque, accepts))?
                })
            })
            .or_else(|| Some((last.steal()?, Some(last))))
    }
}

/// The oldest job of the first deque that has one.
pub fn steal_from<'a, J>(all: impl Iterator<Item = &'a Node<Deque<J>>>) -> Option<Stolen<'a, J>> {
    all.filter(|deque| deque.len() > 0).find_map(|deque| Some((deque.steal()?, Some(deque))))
}
