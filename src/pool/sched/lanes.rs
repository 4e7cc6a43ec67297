//! What one worker of a fixed pool has spawned, in the order in which rayon would run it.
//!
//! rayon keeps all that a worker spawns in one deque, and takes the newest. A waiter here must be able
//! to leave some of it alone, so there is a lane for each label, and stamps give the common order.

use std::collections::VecDeque;

use super::deque::OwnedDeque;
use super::frame::Frame;
use super::reach::Reach;
use super::record::ThreadRecord;
use super::registry::{Job, Registry};
use super::stamp::Stamp;

/// With this many lanes, a worker no longer notes within which call a job was spawned.
const MOST_LANES: usize = 32;
/// With this many stretches in a lane, thieves may get its next tasks before older jobs of other deques.
const MOST_STRETCHES: usize = 16;

/// Which of a scope's tasks, or of the detached ones, a worker takes first among those it spawned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The newest.
    Lifo,
    /// The oldest.
    Fifo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    scope: Option<usize>,
    within: Option<usize>,
    order: Order,
}

pub struct Task<'a> {
    pub job: Job,
    pub order: Order,
    /// `None` for a detached one.
    pub scope: Option<&'a Frame<'a>>,
    /// The call of another thread that it was spawned within.
    pub within: Option<&'a Frame<'a>>,
    /// The rank of the newest half that its spawner has queued.
    pub newest_half: Option<Stamp>,
}

struct Lane {
    key: Key,
    /// Oldest first, and never none. Between two jobs of a stretch, the worker queued none elsewhere.
    stretches: Vec<OwnedDeque<Job>>,
    /// One for each job, and for some that have been stolen since.
    stamps: VecDeque<Stamp>,
}

impl Lane {
    fn len(&self) -> usize {
        self.stretches.iter().map(OwnedDeque::len).sum()
    }

    fn take(&self, order: Order) -> Option<Job> {
        match order {
            Order::Lifo => self.stretches.iter().rev().find_map(OwnedDeque::pop),
            // It is the newest stretch that must get shorter, so each hands its oldest job down.
            Order::Fifo => {
                let busy = self.stretches.iter().rev().filter(|deque| deque.len() > 0);
                busy.fold(None, |newer, deque| {
                    newer.into_iter().for_each(|job| deque.push(job));
                    deque.node().steal()
                })
            }
        }
    }
}

#[derive(Default)]
pub struct Lanes {
    all: Vec<Lane>,
    /// The rank of the stretch that was begun last.
    newest: Stamp,
}

impl Lanes {
    /// # Safety
    /// The pool must be the same each time. It must outlive `self`, which must be empty when dropped.
    pub unsafe fn push(&mut self, pool: &Registry, worker: &ThreadRecord, task: Task<'_>) {
        let Task { job, order, scope, within, newest_half } = task;
        let within = within.filter(|_| self.all.len() < MOST_LANES);
        let key = Key { scope: scope.map(Frame::serial), within: within.map(Frame::serial), order };
        let index = self.all.iter().rposition(|lane| lane.key == key).unwrap_or_else(|| {
            self.release_empty();
            self.all.push(Lane { key, stretches: Vec::new(), stamps: VecDeque::new() });
            self.all.len() - 1
        });
        let lane = &mut self.all[index];
        let is_newest = |deque: &OwnedDeque<Job>| {
            let rank = deque.node().rank.stamp();
            rank.0 == self.newest.0
                && newest_half.is_none_or(|half| half.is_before(rank))
                // A thief that came for an earlier job has not seen the halves since.
                && (deque.len() > 0 || deque.is_empty_and_unread())
        };
        if !lane.stretches.last().is_some_and(is_newest) {
            lane.stretches.retain(|deque| deque.len() > 0);
            if lane.stretches.len() < MOST_STRETCHES {
                // SAFETY: the caller promises how `self` is dropped, and we drop only empty deques.
                let deque =
                    unsafe { pool.deques.allocate(Frame::label_within(scope, within), None) };
                deque.node().rank.set_newest(worker);
                self.newest = deque.node().rank.stamp();
                lane.stretches.push(deque);
            }
        }
        lane.stretches.last().expect("there is one by now").push(job);
        lane.stamps.push_back(Stamp::next());
        lane.stamps.drain(..lane.stamps.len().saturating_sub(lane.len()));
    }

    pub fn take_any(&mut self) -> Option<Job> {
        let job = self.take(|lane, _| Some(lane.key.order)).map(|(job, _)| job);
        if job.is_none() {
            self.release_empty();
        }
        job
    }

    /// A job that the waiter for `frame` may run, and whether it is a part of that call.
    pub fn take_for(&mut self, frame: &Frame<'_>, reach: Reach) -> Option<(Job, bool)> {
        let is_part = |lane: &Lane| lane.stretches[0].is_part_of(frame.id());
        let (job, lane) = self.take(|lane, newest| match reach {
            _ if newest.is_before(frame.began) => None,
            // The waiter could steal these as any thread does, but only oldest first.
            _ if is_part(lane) => Some(lane.key.order),
            Reach::Own => None,
            // As in rayon, a FIFO spawn runs the oldest task of its lane, which may predate the call.
            Reach::Spawned | Reach::Anything => Some(lane.key.order),
        })?;
        Some((job, is_part(lane)))
    }

    /// A detached task that was spawned since the first stamp, or any task since the second.
    pub fn take_since(&mut self, detached: Stamp, any: Stamp) -> Option<Job> {
        let (job, _) = self.take(|lane, newest| {
            let is_detached = lane.key.scope.is_none() && !newest.is_before(detached);
            (is_detached || !newest.is_before(any)).then_some(lane.key.order)
        })?;
        Some(job)
    }

    /// Takes from the lane with the newest stamp, of those for which `allow` gives an order.
    fn take(&mut self, allow: impl Fn(&Lane, Stamp) -> Option<Order>) -> Option<(Job, &Lane)> {
        loop {
            let allowed = self.all.iter().enumerate().filter_map(|(index, lane)| {
                let newest = *lane.stamps.back()?;
                Some((newest.age(), allow(lane, newest)?, index))
            });
            let (_, order, index) = allowed.min_by_key(|&(age, ..)| age)?;
            let lane = &mut self.all[index];
            lane.stamps.pop_back();
            match lane.take(order) {
                Some(job) => return Some((job, &self.all[index])),
                None => lane.stamps.clear(),
            }
        }
    }

    fn release_empty(&mut self) {
        self.all.retain(|lane| lane.len() > 0);
    }

    pub fn has_jobs(&self) -> bool {
        self.all.iter().any(|lane| lane.len() > 0)
    }

    pub fn has_jobs_since(&self, stamp: Stamp) -> bool {
        self.all.iter().filter_map(|lane| lane.stamps.back()).any(|newest| stamp.is_before(*newest))
    }
}
