//! The safety net: a thread that finds spares for undeclared blocking, and reports what it cannot
//! heal. It runs while the pool has work or waiters, and the protocol is live without it.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::bell::Bell;
use super::errand::Call;
use super::panic;
use super::pulse::Pulse;
use super::report::{Recovery, Report};
use super::retry::Retry;
use super::seat::Seat;
use super::shared::Shared;
use crate::sync::{self, Instant, SAFETY_NETS, untracked};

/// Undeclared blocking is seen after two of these, and healed one `URGENT_TICK` later.
const TICK: Duration = Duration::from_millis(20);
const URGENT_TICK: Duration = Duration::from_millis(2);
/// With no work queued, threads are sampled only for stalls, and only this often.
const STALL_TICK: Duration = Duration::from_millis(200);
/// The monitor outstays the last call by this long, so that a stream of calls starts it once.
const LINGER: Duration = Duration::from_millis(200);
const STACK_SIZE: usize = 2 << 20;

pub struct Watch {
    /// Set by the monitor itself, so that a starter that freezes does not leave the pool unwatched.
    on: untracked::AtomicBool,
    starting: Retry,
    pub bell: Bell,
}

impl Watch {
    pub fn new() -> Self {
        Self { on: false.into(), starting: Retry::new(), bell: Bell::new() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        !SAFETY_NETS || self.on.load(Relaxed)
    }
}

impl Shared {
    pub fn start_watch(self: &Arc<Self>) {
        if self.watch.is_on() || !self.watch.starting.is_due() {
            return;
        }
        self.watch.starting.postpone();
        let pool = Arc::clone(self);
        let name = format!("{}-monitor", self.settings.name);
        if sync::spawn(name, STACK_SIZE, move || main(&pool)).is_err() {
            self.counters.count(Recovery::RefusedThread);
        }
    }

    fn busy_seats(&self) -> impl Iterator<Item = &Seat> {
        let seats = self.crew.seats.iter().chain(self.callers.iter());
        seats.map(|seat| &**seat).filter(|seat| seat.is_taken())
    }

    fn is_active(&self) -> bool {
        self.busy_seats().next().is_some() || self.lanes.has_work()
    }
}

fn main(pool: &Arc<Shared>) {
    pool.settings.pin_this_thread();
    while !pool.watch.on.swap(true, Relaxed) {
        Monitor::new(pool).run();
        pool.watch.starting.reset();
        pool.watch.on.store(false, Relaxed);
        // With the fence in here, a publisher sees the watch off or we see its job.
        pool.offer(0);
        if !pool.is_active() {
            return;
        }
    }
}

struct Monitor<'a> {
    pool: &'a Arc<Shared>,
    /// By the address of the seat.
    pulses: HashMap<usize, Pulse>,
    sampled: Instant,
    /// How many places went unused at the last tick, if work was queued then.
    unused: Option<usize>,
}

impl<'a> Monitor<'a> {
    fn new(pool: &'a Arc<Shared>) -> Self {
        Self { pool, pulses: HashMap::new(), sampled: Instant::now(), unused: None }
    }

    fn run(mut self) {
        let pool = self.pool;
        let mut active = Instant::now();
        let mut tick = TICK;
        loop {
            pool.watch.bell.arm(sync::current_waker());
            if pool.is_active() {
                active = Instant::now();
            } else if pool.crew.is_closed()
                || active.elapsed() >= LINGER.min(pool.settings.idle_time)
            {
                return pool.places.excuse(0);
            }
            sync::park(tick);

            let queued = pool.lanes.has_work();
            if queued || self.sampled.elapsed() >= STALL_TICK.min(pool.settings.stall_time / 4) {
                self.sample();
                self.report_stall();
            }
            tick = if self.heal(queued) { URGENT_TICK } else { TICK };
        }
    }

    fn sample(&mut self) {
        self.sampled = Instant::now();
        let mut earlier = std::mem::take(&mut self.pulses);
        for seat in self.pool.busy_seats() {
            let key = ptr::from_ref(seat).addr();
            let pulse = Pulse::take(&seat.status, earlier.remove(&key));
            seat.status.stuck.store(pulse.is_stuck(), Relaxed);
            self.pulses.insert(key, pulse);
        }
    }

    /// Finds threads for queued work while places go unused. Says whether to look again soon.
    fn heal(&mut self, queued: bool) -> bool {
        let pool = self.pool;
        // Counting the healthy, not the stuck, also catches a place reserved by a frozen waker.
        let healthy = self.pulses.values().filter(|pulse| pulse.is_computing()).count();
        let unused = queued.then(|| pool.places.census_excusing(healthy).running);
        let earlier = std::mem::replace(&mut self.unused, unused);
        let (Some(now), Some(earlier)) = (unused, earlier) else {
            pool.places.excuse(0);
            return false;
        };
        // The counts and the samples are not one snapshot, so believe only what two ticks agree on.
        let stuck = now.min(earlier);
        let excused = stuck + self.crowding_callers();
        // Counted first, since the work may be over before we run again.
        if pool.places.census_excusing(excused).wants_worker(1) && pool.can_staff() {
            if stuck > 0 {
                pool.counters.count(Recovery::Spare);
            } else if pool.free_cpus() > 0 {
                // With no CPU free, a kernel leaves its invitations waiting on purpose.
                pool.counters.count(Recovery::LateWorker);
            }
        }
        pool.places.excuse(excused);
        pool.wake(1) > 0 || now > earlier
    }

    /// A steady crowd of callers can hold every place. Each finishes its own call, but detached
    /// tasks and whatever a blocked thread waits for need a worker. This many must be overlooked
    /// to let one in.
    fn crowding_callers(&self) -> usize {
        let pool = self.pool;
        let is_blocked = |seat: &Seat| {
            let waits = seat.status.waits.get().map(|errand| errand.site.call);
            waits.is_some_and(|call| {
                !matches!(call, Call::Join | Call::Scope | Call::Loop | Call::Kernel)
            })
        };
        let callers =
            pool.callers.iter().filter(|seat| seat.is_taken() && !is_blocked(seat)).count();
        let needy = pool.detached.len() > 0
            || pool.busy_seats().any(is_blocked)
            || self.pulses.values().any(Pulse::is_stuck);
        // A caller that is alone gives its place away as soon as it waits.
        let is_crowd = pool.callers.iter().filter(|seat| seat.is_taken()).count() > 1;
        if needy && is_crowd { (callers + 1).saturating_sub(pool.settings.threads) } else { 0 }
    }

    /// A stall is one thread stuck in undeclared blocking, or all of them standing still.
    fn report_stall(&mut self) {
        let is_still = |pulse: &Pulse| pulse.still_for() >= self.pool.settings.stall_time;
        let all_are_still = self.pulses.values().all(is_still);
        let mut is_news = false;
        for pulse in self.pulses.values_mut() {
            if all_are_still || pulse.is_stuck() && is_still(pulse) {
                is_news |= pulse.mark_reported();
            }
        }
        if is_news {
            self.pool.counters.count(Recovery::Stall);
            panic::contain(|| (self.pool.settings.on_stall)(&Report::of(self.pool)));
        }
    }
}
