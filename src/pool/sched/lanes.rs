//! What one worker of a fixed pool has spawned, in the order in which rayon would run it.
//!
//! rayon keeps all that a worker spawns in one deque, and takes the newest. A waiter here must be able
//! to leave some of it alone, so there is a deque for each label, and stamps give the common order.

use std::collections::VecDeque;

use super::deque::OwnedDeque;
use super::frame::Frame;
use super::reach::Reach;
use super::registry::{Job, Registry};
use super::stamp::Stamp;

/// With this many lanes, a worker no longer notes within which call a job was spawned.
const MOST_LANES: usize = 32;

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

struct Lane {
    key: Key,
    deque: OwnedDeque<Job>,
    /// One for each job, and for some that have been stolen since.
    stamps: VecDeque<Stamp>,
}

#[derive(Default)]
pub struct Lanes(Vec<Lane>);

impl Lanes {
    /// Queues a task of `scope`, or a detached one, that was spawned `within` a call of another thread.
    ///
    /// # Safety
    /// The pool must be the same each time. It must outlive `self`, which must be empty when dropped.
    pub unsafe fn push(
        &mut self,
        pool: &Registry,
        job: Job,
        order: Order,
        scope: Option<&Frame<'_>>,
        within: Option<&Frame<'_>>,
    ) {
        let within = within.filter(|_| self.0.len() < MOST_LANES);
        let key = Key { scope: scope.map(Frame::serial), within: within.map(Frame::serial), order };
        let index = self.0.iter().rposition(|lane| lane.key == key).unwrap_or_else(|| {
            self.release_empty();
            let after = self.0.last().map(|lane| lane.deque.node());
            // SAFETY: the caller promises that `after` is of this pool, and how `self` is dropped.
            // `release_empty` drops only empty deques.
            let deque = unsafe { pool.deques.allocate(Frame::label_within(scope, within), after) };
            self.0.push(Lane { key, deque, stamps: VecDeque::new() });
            self.0.len() - 1
        });
        let Lane { deque, stamps, .. } = &mut self.0[index];
        deque.push(job);
        stamps.push_back(Stamp::next());
        stamps.drain(..stamps.len().saturating_sub(deque.len()));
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
        let is_part = |lane: &Lane| lane.deque.is_part_of(frame.id());
        let (job, lane) = self.take(|lane, newest| match reach {
            Reach::Anything => Some(lane.key.order),
            _ if newest.is_before(frame.began) => None,
            // The waiter could steal these as any thread does, but only oldest first.
            _ if is_part(lane) => Some(lane.key.order),
            Reach::Own => None,
            // As in rayon, a FIFO spawn runs the oldest task of its lane, which may predate the call.
            Reach::Spawned => Some(lane.key.order),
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
            let allowed = self.0.iter().enumerate().filter_map(|(index, lane)| {
                let newest = *lane.stamps.back()?;
                Some((newest.age(), allow(lane, newest)?, index))
            });
            let (_, order, index) = allowed.min_by_key(|&(age, ..)| age)?;
            let Lane { deque, stamps, .. } = &mut self.0[index];
            stamps.pop_back();
            let job = match order {
                Order::Lifo => deque.pop(),
                Order::Fifo => deque.node().steal(),
            };
            match job {
                Some(job) => return Some((job, &self.0[index])),
                None => stamps.clear(),
            }
        }
    }

    fn release_empty(&mut self) {
        self.0.retain(|lane| lane.deque.len() > 0);
    }

    pub fn has_jobs(&self) -> bool {
        self.0.iter().any(|lane| lane.deque.len() > 0)
    }
}
