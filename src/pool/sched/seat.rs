//! A fixed pool's worker: one thread, with one index, for the life of the pool.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use scopeguard::defer;

use super::deque::Label;
use super::frame::Frame;
use super::lanes::{Lanes, Task};
use super::list::Node;
use super::pulse::Pulse;
use super::reach::{Grant, Reach, Ticket};
use super::record::ThreadRecord;
use super::registry::{Job, Registry, Runner};
use super::slot::Slot;
use super::stamp::Stamp;
use crate::sync::{self, AtomicUsize, Queue, Steal, abort_on_panic};

sync::thread_local! {
    static SEAT: Cell<*const Seat> = const { Cell::new(ptr::null()) };
    static SPAWNS: Cell<usize> = const { Cell::new(0) };
}

/// How many tasks a worker nests inside calls that do not need them. Tasks that spawn their successors
/// from a loop would otherwise pile up without end.
const MOST_NESTED_TASKS: usize = 8;

/// A job that only one worker may run: its part of a broadcast.
struct Letter {
    /// That of its broadcast. All workers read in this order, so that the parts of one can meet.
    number: usize,
    job: Job,
    label: Label,
}

/// The part of a seat that other threads use.
#[derive(Default)]
pub struct SharedSeat {
    inbox: Queue<Letter>,
    /// The letters that have been posted, and not yet run. It guards no data.
    unread: AtomicUsize,
    pub grant: Grant,
    /// That of the other pool which the worker has begun to wait for. The monitor takes it.
    pub awaited: Slot<Arc<Pulse>>,
}

impl SharedSeat {
    pub fn has_mail(&self) -> bool {
        self.unread.load(Relaxed) > 0
    }
}

impl Registry {
    /// Gives each worker of a fixed pool the job for its index, and wakes it in case it may run it.
    pub fn post(&self, label: Label, mut job_for: impl FnMut(usize) -> Job) {
        // It guards no data.
        let number = self.workers.broadcasts.fetch_add(1, Relaxed);
        for record in self.workers.records.iter() {
            let seat = record.seat.as_ref().expect("only a fixed pool's workers get mail");
            seat.unread.fetch_add(1, Relaxed);
            abort_on_panic(|| {
                seat.inbox.push(Letter { number, job: job_for(record.index), label })
            });
            record.waker.wake();
        }
    }
}

impl ThreadRecord {
    /// Widens the reach of the worker with this record, if it still sleeps in that wait.
    pub fn raise(&self, ticket: Ticket, reach: Reach) {
        self.seat.iter().for_each(|seat| seat.grant.raise(ticket, reach));
        self.waker.wake();
    }
}

/// The part of a seat that only its thread uses.
pub struct Seat {
    /// Before `pool`, whose deques it owns.
    lanes: RefCell<Lanes>,
    pub pool: Arc<Registry>,
    record: NonNull<Node<ThreadRecord>>,
    /// Those that have been taken from the inbox, by their numbers.
    letters: RefCell<VecDeque<Letter>>,
    letters_read: Cell<usize>,
    last_letter: Cell<Option<Stamp>>,
    /// When the innermost detached task on this thread began.
    pub task_began: Cell<Stamp>,
    nested_tasks: Cell<usize>,
}

impl Seat {
    /// # Safety
    /// The seat must be dropped only once `take_any` has found nothing.
    pub unsafe fn new(pool: Arc<Registry>, index: usize) -> Self {
        let record = pool.workers.records.iter().nth(index).expect("each index has one").into();
        let (lanes, letters, letters_read, last_letter, nested_tasks) = Default::default();
        let task_began = Stamp::next().into();
        Self { lanes, pool, record, letters, letters_read, last_letter, task_began, nested_tasks }
    }

    /// A forked child has no seat in its parent's pools.
    #[inline]
    pub fn with_current<R>(body: impl FnOnce(Option<&Self>) -> R) -> R {
        // SAFETY: `occupy` keeps the pointer null or on a seat that it borrows, further up this stack.
        // `occupy_for_good` leaks its seat.
        body(unsafe { SEAT.with(Cell::get).as_ref() }.filter(|seat| !seat.pool.is_inherited()))
    }

    /// The current seat, if it is one of `pool`.
    #[inline]
    pub fn with_current_in<R>(pool: &Registry, body: impl FnOnce(Option<&Self>) -> R) -> R {
        Self::with_current(|seat| body(seat.filter(|seat| ptr::eq(&*seat.pool, pool))))
    }

    pub fn occupy(&self, body: impl FnOnce()) {
        SEAT.with(|seat| seat.set(self));
        defer! { SEAT.with(|seat| seat.set(ptr::null())) }
        body();
    }

    pub fn occupy_for_good(self) {
        SEAT.with(|seat| seat.set(Box::leak(Box::new(self))));
    }

    #[inline]
    pub fn record(&self) -> &Node<ThreadRecord> {
        // SAFETY: the record lives as long as its pool, which `self` keeps alive.
        unsafe { self.record.as_ref() }
    }

    pub fn shared(&self) -> &SharedSeat {
        self.record().seat.as_ref().expect("a fixed pool's workers have one")
    }

    pub fn push(&self, task: Task<'_>) {
        SPAWNS.with(|spawns| spawns.update(|count| count.wrapping_add(1)));
        // SAFETY: the pool is always our own, and is dropped after the lanes. The caller of `new`
        // promised that they are empty by then.
        unsafe { self.lanes.borrow_mut().push(&self.pool, self.record(), task) }
    }

    /// How many jobs this thread has pushed. Every `join` asks, so it is not kept behind the seat.
    #[inline]
    pub fn spawns() -> usize {
        SPAWNS.with(Cell::get)
    }

    pub fn has_spawned_jobs(&self) -> bool {
        self.lanes.borrow().has_jobs()
    }

    /// Whether a task that was spawned since then may still be queued.
    pub fn has_spawned_since(&self, stamp: Stamp) -> bool {
        self.lanes.borrow().has_jobs_since(stamp)
    }

    /// What this worker has spawned comes first, and then its mail.
    pub fn take_any(&self) -> Option<Job> {
        self.lanes.borrow_mut().take_any().or_else(|| self.take_letter_if(|_| true))
    }

    /// Runs a job that this worker has spawned within `frame`, and says whether there was one. rayon runs
    /// those before the rest of the call, which may block until they have run.
    pub fn run_spawned(&self, frame: &Frame<'_>, reach: Reach, runner: Runner<'_>) -> bool {
        let reach = if self.may_nest() { reach.max(Reach::Spawned) } else { reach };
        let taken = self.lanes.borrow_mut().take_for(frame, reach);
        taken.map(|(job, is_part)| self.run_nested(job, is_part, runner)).is_some()
    }

    /// Whether a waiter may start a task that its call does not need.
    pub fn may_nest(&self) -> bool {
        self.nested_tasks.get() < MOST_NESTED_TASKS
    }

    pub fn run_nested(&self, job: Job, is_part: bool, runner: Runner<'_>) {
        let nested = self.nested_tasks.get();
        self.nested_tasks.set(nested + usize::from(!is_part));
        runner.run_nested(job);
        self.nested_tasks.set(nested);
    }

    pub fn take_letter_for(&self, frame: &Frame<'_>, reach: Reach) -> Option<Job> {
        self.take_letter_if(|letters| self.may_read(letters, frame, reach))
    }

    /// A detached task that was spawned since the first stamp, or any task since the second.
    pub fn take_spawned_since(&self, detached: Stamp, any: Stamp) -> Option<Job> {
        self.lanes.borrow_mut().take_since(detached, any)
    }

    pub fn has_mail_for(&self, frame: &Frame<'_>, reach: Reach) -> bool {
        self.collect_mail() && self.may_read(&self.letters.borrow(), frame, reach)
    }

    /// Letters run in order. A call that broadcasts lets others' through too, since two broadcasts
    /// would otherwise wait for each other's workers.
    fn may_read(&self, letters: &VecDeque<Letter>, frame: &Frame<'_>, reach: Reach) -> bool {
        let names = |id| letters.iter().any(|letter| letter.label.contains(&id));
        reach == Reach::Anything
            || self.last_letter.get().is_some_and(|last| frame.began.is_before(last))
            || names(frame.id())
            || reach == Reach::Spawned && names(frame.serial())
    }

    fn take_letter_if(&self, allow: impl FnOnce(&VecDeque<Letter>) -> bool) -> Option<Job> {
        if !self.collect_mail() || !allow(&self.letters.borrow()) {
            return None;
        }
        self.shared().unread.fetch_sub(1, Relaxed);
        self.last_letter.set(Some(Stamp::next()));
        self.letters_read.update(|read| read.wrapping_add(1));
        self.letters.borrow_mut().pop_front().map(|letter| letter.job)
    }

    /// Empties the inbox, and says whether the next letter has come.
    pub fn collect_mail(&self) -> bool {
        let (shared, mut letters) = (self.shared(), self.letters.borrow_mut());
        let turn = |letter: &Letter| letter.number.wrapping_sub(self.letters_read.get());
        while shared.unread.load(Relaxed) > letters.len() {
            match abort_on_panic(|| shared.inbox.steal()) {
                Steal::Success(letter) => {
                    let place = letters.partition_point(|other| turn(other) < turn(&letter));
                    letters.insert(place, letter);
                }
                // Its sender has yet to push it, and will wake us then.
                Steal::Empty => break,
                Steal::Retry => {}
            }
        }
        letters.front().is_some_and(|letter| turn(letter) == 0)
    }
}
