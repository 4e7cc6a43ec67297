//! The pool's workers as a group: waking one, starting one, and closing down.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::bell::Bell;
use super::list::Node;
use super::report::Recovery;
use super::retry::Retry;
use super::seat::{Root, Seat, Seats};
use super::shared::Shared;
use super::slot::Slot;
use super::worker;
use crate::sync::{self, AtomicBool, AtomicUsize, Thread};

pub struct Crew {
    pub seats: Seats,
    alive: AtomicUsize,
    /// Set when the `Pool` is dropped. Workers then exit as soon as they are idle.
    closed: AtomicBool,
    /// Rung when the last worker exits.
    pub gone: Bell,
    refused: Retry,
    /// The worker that exited last. It joins the one before it, and so on.
    last_leaver: Slot<Thread>,
}

impl Crew {
    pub fn new() -> Self {
        Self {
            seats: Seats::new(),
            alive: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            gone: Bell::new(),
            refused: Retry::new(),
            last_leaver: Slot::new(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub fn is_gone(&self) -> bool {
        // Pairs with the subtraction in `dismiss`.
        self.alive.load(Acquire) == 0
    }

    /// Whether the system has refused a thread, and there may be no worker. One that is counted
    /// may be another attempt that is about to fail.
    pub fn is_denied(&self) -> bool {
        self.refused.is_postponed() && self.alive.load(Relaxed) <= 1
    }

    /// Takes `thread` into the line of leavers, and gives the one that it must join.
    pub fn line_up(&self, thread: Thread) -> Option<Thread> {
        self.last_leaver.exchange(Some(thread))
    }

    /// Waits until the workers that have been dismissed are wholly gone. Says if there were any.
    pub fn join_leavers(&self) -> bool {
        self.last_leaver.exchange(None).map(Thread::join).is_some()
    }

    /// Frees a worker's seat, and its share of the cap.
    pub fn dismiss(&self, seat: &Seat) {
        seat.free();
        // Pairs with the load in `is_gone` and the update in `start_worker`.
        if self.alive.fetch_sub(1, Release) == 1 {
            self.gone.ring();
        }
    }
}

impl Shared {
    pub fn max_workers(&self) -> usize {
        self.settings.threads + self.settings.max_spares
    }

    fn may_start(&self) -> bool {
        self.crew.alive.load(Relaxed) < self.max_workers()
            && self.crew.refused.is_due()
            && !worker::is_exiting(self)
            // A child that was forked inside a call must not take up its parent's jobs.
            && !self.is_inherited()
    }

    /// Whether `staff` is worth trying.
    pub fn can_staff(&self) -> bool {
        self.may_start() || self.crew.seats.iter().any(|seat| seat.is_idle())
    }

    /// Whether the last attempt to get a thread worked, and there is room for another.
    pub fn has_threads_to_spare(&self) -> bool {
        !self.crew.refused.is_postponed() && self.can_staff()
    }

    /// Gives a reserved place to an idle worker or a new one. The lowest seats go first, so that
    /// the same threads stay warm and the rest time out.
    pub fn staff(self: &Arc<Self>) -> bool {
        match self.crew.seats.iter().find(|seat| seat.leave_idle()) {
            Some(seat) => {
                seat.bell.ring();
                true
            }
            None => self.may_start() && self.start_worker(),
        }
    }

    fn start_worker(self: &Arc<Self>) -> bool {
        let below_cap = |alive| (alive < self.max_workers()).then_some(alive + 1);
        // Pairs with the subtraction in `dismiss`, so that we find the seat that it freed.
        if self.crew.alive.fetch_update(Acquire, Relaxed, below_cap).is_err() {
            return false;
        }
        let seat = self.crew.seats.take();
        seat.status.advance();
        seat.status.set_root(Root::of_task(seat));
        let (pool, index) = (Arc::clone(self), seat.index);
        let name = format!("{}-{index}", self.settings.name);
        let started = sync::spawn(name, self.settings.stack_size, move |thread| {
            let seat: &Node<Seat> = pool.crew.seats.iter().nth(index).expect("seats are permanent");
            worker::main(&pool, seat, thread);
        });
        if started.is_err() {
            self.counters.count(Recovery::RefusedThread);
            self.crew.refused.postpone();
            self.crew.dismiss(seat);
        } else {
            self.crew.refused.reset();
        }
        started.is_ok()
    }

    pub fn close(self: &Arc<Self>) {
        self.crew.closed.store(true, Relaxed);
        // A worker makes an offer before it sleeps. With that fence and this one, either we find
        // its seat or it finds the pool closed.
        self.offer(0);
        for seat in self.crew.seats.iter() {
            seat.bell.ring();
        }
        self.watch.bell.ring();
    }
}
