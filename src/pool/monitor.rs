//! The safety net: a thread that finds spares for undeclared blocking, and reports what it cannot
//! heal. It runs while the pool has work or waiters, and the protocol is live without it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::bell::Bell;
use super::errand::Call;
use super::list::Node;
use super::pulse::{Activity, Pulse, Round};
use super::report::{Recovery, Report};
use super::retry::Retry;
use super::seat::{Seat, Seats};
use super::shared::Shared;
use super::spares::Spares;
use super::{panic, stalls};
use crate::sync::{self, Instant, SAFETY_NETS, untracked};

/// Undeclared blocking is seen after two of these.
const TICK: Duration = Duration::from_millis(20);
const URGENT_TICK: Duration = Duration::from_millis(2);
/// With no work queued, clocks are read only for stalls, and only this often.
const STALL_TICK: Duration = Duration::from_millis(200);
/// A reading takes system calls, so stuck threads share about this many in each tick.
const READINGS_PER_TICK: usize = 8;
/// The tick grows by itself for each so many threads, to keep the monitor's own load level.
const THREADS_PER_TICK: usize = 256;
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
        if sync::spawn(name, STACK_SIZE, move |_| main(&pool)).is_err() {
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
    pool.settings.place_this_thread();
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
    /// Of the workers and the callers, by the index of the seat.
    pulses: [Vec<Pulse>; 2],
    spares: Spares,
    /// The places that no sampled thread held at the last tick, if work was queued then.
    unaccounted: Option<usize>,
}

impl<'a> Monitor<'a> {
    fn new(pool: &'a Arc<Shared>) -> Self {
        Self { pool, pulses: Default::default(), spares: Spares::default(), unaccounted: None }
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

            let (now, queued) = (Instant::now(), pool.lanes.has_work());
            if self.sample(now, queued) {
                // Short calls are rarely caught in the act.
                active = now;
            }
            self.report_stall(now);
            let present = self.pulses().filter(|it| it.activity != Activity::Absent).count();
            let relaxed = TICK * (1 + present / THREADS_PER_TICK) as u32;
            tick = if self.heal(now, queued) { URGENT_TICK } else { relaxed };
        }
    }

    fn pulses(&self) -> impl Iterator<Item = &Pulse> {
        self.pulses.iter().flatten()
    }

    fn count(&self, activity: Activity) -> usize {
        self.pulses().filter(|pulse| pulse.activity == activity).count()
    }

    /// Says whether anything has finished.
    fn sample(&mut self, now: Instant, queued: bool) -> bool {
        let for_stalls = STALL_TICK.min(self.pool.settings.stall_time / 4);
        let interval = if queued { Duration::ZERO } else { for_stalls };
        let turn = TICK * (self.count(Activity::Stuck) / READINGS_PER_TICK) as u32;
        let computing = || self.pulses().filter(|pulse| pulse.activity == Activity::Computing);
        let is_contended = computing().map(|pulse| pulse.load).sum::<f64>() >= 0.5;
        let rivals = is_contended.then(|| computing().count());
        let round = Round { now, rivals, stuck_interval: turn.max(interval), interval };

        let seats: [&Seats; 2] = [&self.pool.crew.seats, &self.pool.callers];
        for (seats, pulses) in seats.into_iter().zip(&mut self.pulses) {
            for seat in seats.iter() {
                if seat.index == pulses.len() {
                    pulses.push(Pulse::new(seat, now));
                }
                let pulse = &mut pulses[seat.index];
                pulse.take(seat, round);
                if seat.status.stuck.load(Relaxed) != pulse.is_stuck() {
                    seat.status.stuck.store(pulse.is_stuck(), Relaxed);
                }
            }
        }
        self.pulses().any(|pulse| pulse.finished.is_some())
    }

    fn report_stall(&mut self, now: Instant) {
        let pulses = &mut Vec::from_iter(self.pulses.iter_mut().flatten());
        if stalls::find_new(pulses, now, self.pool.settings.stall_time) {
            self.pool.counters.count(Recovery::Stall);
            panic::contain(|| (self.pool.settings.on_stall)(&Report::of(self.pool)));
        }
    }

    /// Finds threads for queued work while places go unused. Says whether to look again soon.
    fn heal(&mut self, now: Instant, queued: bool) -> bool {
        let pool = self.pool;
        if !queued {
            self.spares.note_empty_queue(now);
        }
        let is_starved = queued && !pool.places.census().wants_worker(1) && pool.can_staff();
        let pulses = &mut Vec::from_iter(self.pulses.iter_mut().flatten());
        let ration = self.spares.ration(pulses, now, is_starved);

        // A waker that freezes after it has reserved a place leaves one that no thread holds.
        let sampled = self.count(Activity::Computing) + self.count(Activity::Stuck);
        let unaccounted = queued.then(|| pool.places.census_excusing(sampled).running);
        let earlier = std::mem::replace(&mut self.unaccounted, unaccounted);
        let (Some(unaccounted), Some(earlier)) = (unaccounted, earlier) else {
            pool.places.excuse(ration.excused);
            return false;
        };
        // The counts and the samples are not one snapshot, so believe only what two ticks agree on.
        let excused = ration.excused + unaccounted.min(earlier) + self.crowding_callers();
        let wants_worker = pool.places.census_excusing(excused).wants_worker(1)
            && (self.is_needy() || !self.has_exiting_caller());
        // Counted first, since the work may be over before we run again.
        if ration.granted > 0 {
            pool.counters.add(Recovery::Spare, pool.lanes.jobs(ration.granted).min(ration.granted));
        } else if wants_worker && ration.excused == 0 && pool.can_staff() && pool.free_cpus() > 0 {
            // With no CPU free, a kernel leaves its invitations waiting on purpose.
            pool.counters.count(Recovery::LateWorker);
        }
        pool.places.excuse(excused);
        wants_worker && pool.wake(1) > 0 || ration.is_starting || unaccounted > earlier
    }

    /// Whether there is work that no call would finish by itself.
    fn is_needy(&self) -> bool {
        self.pool.detached.len() > 0
            || self.pool.busy_seats().any(is_blocked)
            || self.pulses().any(Pulse::is_stuck)
    }

    /// A worker that was started only to help such a caller would become one in its turn.
    fn has_exiting_caller(&self) -> bool {
        self.pool.callers.iter().any(|seat| seat.is_taken() && seat.status.exiting.load(Relaxed))
    }

    /// A steady crowd of callers can hold every place. Each finishes its own call, but detached
    /// tasks and whatever a blocked thread waits for need a worker. This many must be overlooked
    /// to let one in.
    fn crowding_callers(&self) -> usize {
        let callers = || self.pool.callers.iter().filter(|seat| seat.is_taken());
        // A caller that is alone gives its place away as soon as it waits.
        if callers().count() <= 1 || !self.is_needy() {
            return 0;
        }
        let is_placed = |seat: &&Node<Seat>| !is_blocked(seat) && !seat.status.stuck.load(Relaxed);
        (callers().filter(is_placed).count() + 1).saturating_sub(self.pool.settings.threads)
    }
}

/// Whether the thread is in a declared wait for more than the parts of its own call.
fn is_blocked(seat: &Seat) -> bool {
    let waits = seat.status.waits.get().map(|errand| errand.site.call);
    waits.is_some_and(|call| !matches!(call, Call::Join | Call::Scope | Call::Loop | Call::Kernel))
}
