//! The safety net: a thread that finds threads for work behind undeclared blocking, and reports what
//! it cannot heal. It runs while the pool has work or waiters, and the protocol is live without it.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::report::Report;
use super::sample::{Activity, Sample, Sampling};
use super::spares::{Decision, Spares};
use super::stalls;
use super::widening::{Raise, Widening};
use crate::sched::{Node, PlaceState, Reach, Registry, ThreadMains, ThreadRecord, panic, worker};
use crate::sync::{self, Instant};

/// Undeclared blocking is seen after two of these.
const TICK: Duration = Duration::from_millis(20);
const URGENT_TICK: Duration = Duration::from_millis(2);
/// With no work queued, clocks are read only for stalls, and only this often.
const STALL_TICK: Duration = Duration::from_millis(200);
/// A reading takes system calls, so stuck threads share about this many in each tick.
const READINGS_PER_TICK: usize = 8;
/// The tick grows by itself for each so many threads, to keep the monitor's own load level.
const THREADS_PER_TICK: usize = 256;
/// The monitor stays this long after the last call, so that a stream of calls starts it once.
const IDLE_EXIT: Duration = Duration::from_millis(200);

pub type StallHandler = dyn Fn(&Report) + Send + Sync;

/// The default `StallHandler`.
pub fn print_stall(report: &Report) {
    // With stderr closed there is nobody to tell.
    let _ = writeln!(std::io::stderr(), "unsnag: work has stalled\n{report}");
}

pub fn mains(on_stall: Arc<StallHandler>) -> ThreadMains {
    ThreadMains { worker: worker::main, monitor: Arc::new(move |pool| main(pool, &*on_stall)) }
}

fn busy_records(pool: &Registry) -> impl Iterator<Item = &Node<ThreadRecord>> {
    pool.workers.records.iter().chain(pool.callers.iter()).filter(|record| record.is_taken())
}

fn is_active(pool: &Registry) -> bool {
    busy_records(pool).next().is_some() || has_queued(pool)
}

fn has_queued(pool: &Registry) -> bool {
    let mut seats = pool.workers.records.iter().map_while(|record| record.seat.as_ref());
    pool.deques.has_work() || seats.any(|seat| seat.has_mail())
}

fn main(pool: &Arc<Registry>, on_stall: &StallHandler) {
    pool.settings.set_affinity();
    while !pool.monitor.on.swap(true, Relaxed) {
        let (samples, spares) = Default::default();
        let widening = Widening::new(Instant::now());
        Monitor { pool, on_stall, samples, spares, widening, unaccounted: None, is_late: false }
            .run();
        pool.monitor.starting.reset();
        pool.monitor.on.store(false, Relaxed);
        // With the fence in `offer`, a publisher sees the monitor off or we see its job.
        pool.offer(0);
        if !is_active(pool) {
            return;
        }
    }
}

struct Monitor<'a> {
    pool: &'a Arc<Registry>,
    on_stall: &'a StallHandler,
    /// Of the workers and the callers, by the index of the record.
    samples: [Vec<Sample>; 2],
    spares: Spares,
    widening: Widening,
    /// The places that no sampled thread held at the last tick, if work was queued then.
    unaccounted: Option<usize>,
    /// Whether a worker of a fixed pool slept at the last tick, although work was queued.
    is_late: bool,
}

impl Monitor<'_> {
    fn run(mut self) {
        let pool = self.pool;
        let mut active = Instant::now();
        let mut tick = TICK;
        loop {
            pool.monitor.waker.register(sync::current_waker());
            if is_active(pool) {
                active = Instant::now();
            } else if pool.workers.is_closed()
                || active.elapsed() >= IDLE_EXIT.min(pool.settings.idle_time)
            {
                return pool.places.discount(0);
            }
            sync::park(tick);

            let (now, queued) = (Instant::now(), has_queued(pool));
            if self.take_samples(now, queued) {
                // A sample rarely finds a short call under way, but it sees that one has finished.
                active = now;
            }
            self.widening.take_pulse(pool, &self.samples, now);
            if stalls::find_new(&mut Vec::from_iter(self.samples.iter_mut().flatten()), now, pool) {
                self.report_stall();
            }
            let present = self.samples().filter(|it| it.activity != Activity::Absent).count();
            let relaxed = TICK * (1 + present / THREADS_PER_TICK) as u32;
            tick = relaxed;
            if pool.settings.is_fixed {
                self.heal_fixed(now, queued);
            } else if self.heal(now, queued) {
                tick = URGENT_TICK;
            }
        }
    }

    fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().flatten()
    }

    fn count(&self, activity: Activity) -> usize {
        self.samples().filter(|sample| sample.activity == activity).count()
    }

    /// Says whether anything has finished.
    fn take_samples(&mut self, now: Instant, queued: bool) -> bool {
        let for_stalls = STALL_TICK.min(self.pool.settings.stall_time / 4);
        let interval = if queued { Duration::ZERO } else { for_stalls };
        let turn = TICK * (self.count(Activity::Stuck) / READINGS_PER_TICK) as u32;
        let computing = || self.samples().filter(|sample| sample.activity == Activity::Computing);
        let is_contended = computing().map(|sample| sample.load).sum::<f64>() >= 0.5;
        let competitors = is_contended.then(|| computing().count());
        let sampling = Sampling { now, competitors, stuck_interval: turn.max(interval), interval };

        let records = [&self.pool.workers.records, &self.pool.callers];
        for (records, samples) in records.into_iter().zip(&mut self.samples) {
            for record in records.iter() {
                if record.index == samples.len() {
                    samples.push(Sample::new(record, now));
                }
                let sample = &mut samples[record.index];
                sample.update(record, sampling);
                if record.status.stuck.load(Relaxed) != sample.is_stuck() {
                    record.status.stuck.store(sample.is_stuck(), Relaxed);
                }
            }
        }
        self.samples().any(|sample| sample.finished.is_some())
    }

    fn report_stall(&self) {
        self.pool.counters.stalls.fetch_add(1, Relaxed);
        panic::contain(|| (self.on_stall)(&Report::of(self.pool)));
    }

    /// Finds threads for queued work where there are no spares: an idle worker, or else the waiters.
    fn heal_fixed(&mut self, now: Instant, queued: bool) {
        let pool = self.pool;
        let is_late = pool.deques.has_work() && pool.can_add_worker();
        if std::mem::replace(&mut self.is_late, is_late) && is_late {
            // Whatever the counts say, since a thread may have frozen after it reserved a place.
            pool.places.change(PlaceState::None, PlaceState::Searching);
            if pool.fill_place() && pool.free_cpus() > 0 {
                pool.counters.late_workers.fetch_add(1, Relaxed);
            }
        }
        let raises = self.widening.decide(pool, &self.samples[0], now, queued);
        if raises.iter().any(|raise| raise.reach == Reach::Anything) {
            if !self.samples().any(|sample| sample.is_reported) {
                self.report_stall();
            }
            self.samples.iter_mut().flatten().for_each(|it| it.is_reported |= it.is_stuck());
        }
        raises.into_iter().for_each(Raise::apply);
    }

    /// Finds threads for queued work while places go unused. Says whether to look again soon.
    fn heal(&mut self, now: Instant, queued: bool) -> bool {
        let pool = self.pool;
        if !queued {
            self.spares.note_empty_queue(now);
        }
        let is_starved = queued && !pool.places.counts().wants_worker(1) && pool.can_add_worker();
        let samples = &mut Vec::from_iter(self.samples.iter_mut().flatten());
        let Decision { discounted: for_spares, granted, is_starting } =
            self.spares.decide(samples, now, is_starved);

        // A thread that freezes after it has reserved a place leaves one that nobody holds.
        let sampled = self.count(Activity::Computing) + self.count(Activity::Stuck);
        let unaccounted = queued.then(|| pool.places.counts_discounting(sampled).running);
        let earlier = std::mem::replace(&mut self.unaccounted, unaccounted);
        let (Some(unaccounted), Some(earlier)) = (unaccounted, earlier) else {
            pool.places.discount(for_spares);
            return false;
        };
        // The counts and the samples are not one snapshot, so believe only what two ticks agree on.
        let discounted = for_spares + unaccounted.min(earlier) + self.crowding_callers();
        let wants_worker = pool.places.counts_discounting(discounted).wants_worker(1)
            && (self.needs_worker() || !self.has_exiting_caller());
        // Counted first, since the work may be over before we run again.
        if granted > 0 {
            pool.counters.spares.fetch_add(pool.deques.jobs(granted).min(granted) as u64, Relaxed);
        } else if wants_worker && for_spares == 0 && pool.can_add_worker() && pool.free_cpus() > 0 {
            // With no CPU free, a kernel leaves its invitations waiting on purpose.
            pool.counters.late_workers.fetch_add(1, Relaxed);
        }
        pool.places.discount(discounted);
        wants_worker && pool.wake(1) > 0 || is_starting || unaccounted > earlier
    }

    /// Whether there is work that no call would finish by itself.
    fn needs_worker(&self) -> bool {
        self.pool.detached.len() > 0
            || busy_records(self.pool).any(|record| is_blocked(record))
            || self.samples().any(Sample::is_stuck)
    }

    fn callers(&self) -> impl Iterator<Item = &Node<ThreadRecord>> {
        self.pool.callers.iter().filter(|record| record.is_taken())
    }

    /// A worker that was started only to help such a caller would become one in its turn.
    fn has_exiting_caller(&self) -> bool {
        self.callers().any(|record| record.status.exiting.load(Relaxed))
    }

    /// A steady crowd of callers can hold every place. Each finishes its own call, but detached
    /// tasks and whatever a blocked thread waits for need a worker. This many must be discounted
    /// to let one in.
    fn crowding_callers(&self) -> usize {
        // A caller that is alone gives its place away as soon as it waits.
        if self.callers().count() <= 1 || !self.needs_worker() {
            return 0;
        }
        let placed = self.callers().filter(|it| !is_blocked(it) && !it.status.stuck.load(Relaxed));
        (placed.count() + 1).saturating_sub(self.pool.settings.threads)
    }
}

/// Whether the thread is in a declared wait for more than the parts of its own call.
fn is_blocked(record: &ThreadRecord) -> bool {
    use crate::sched::CallKind::{Join, Kernel, Loop, Scope};
    let waits = record.status.waits.get();
    waits.is_some_and(|call| !matches!(call.site.kind, Join | Scope | Loop | Kernel))
}
