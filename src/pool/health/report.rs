//! A snapshot of who runs what and who waits for what, and the counts of recoveries.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::{Call, CallKind, Node, Registry, ThreadRecord};

/// How often each of a pool's safety nets has caught something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recoveries {
    /// Sleeps that a time-out ended, because the wake-up was lost or its sender stalled.
    pub lost_wakes: u64,
    /// Threads brought in because others held a place while blocked.
    pub spares: u64,
    /// Workers brought in by the monitor for work that no publisher could get one for. In a pool
    /// with more threads than CPUs, they count only while a CPU is free.
    pub late_workers: u64,
    /// Threads that the system refused to start.
    pub refused_threads: u64,
}

impl Recoveries {
    /// The sum of all the counts.
    pub fn total(&self) -> u64 {
        self.lost_wakes + self.spares + self.late_workers + self.refused_threads
    }
}

/// What a pool's threads were doing, from [`Pool::report`](crate::Pool::report). Print it.
///
/// Threads are read one after another while they run, so lines may be from different moments. The
/// text is for people, and its form may change.
#[derive(Clone, Debug)]
pub struct Report {
    name: String,
    places: usize,
    queued: usize,
    idle: usize,
    busy: Vec<Line>,
    recoveries: Recoveries,
    stalls: u64,
}

#[derive(Clone, Debug)]
struct Line {
    who: String,
    is_worker: bool,
    runs: Option<Call>,
    waits: Option<Call>,
    stuck: bool,
}

impl Line {
    fn of(record: &Node<ThreadRecord>, is_worker: bool) -> Self {
        let role = if is_worker { "worker" } else { "caller" };
        let status = &record.status;
        let who = match status.thread().0 {
            0 => format!("{role} {}", record.index),
            id => format!("{role} {} (thread {id})", record.index),
        };
        let (runs, waits) = (status.runs.get(), status.waits.get());
        Self { who, is_worker, runs, waits, stuck: status.stuck.load(Relaxed) }
    }
}

impl Report {
    pub(crate) fn of(pool: &Registry) -> Self {
        let workers = pool.workers.records.iter().map(|record| (record, true));
        let records = pool.callers.iter().map(|record| (record, false)).chain(workers);
        Self {
            name: pool.settings.name.clone(),
            places: pool.settings.threads,
            queued: pool.deques.jobs(usize::MAX),
            idle: pool.workers.records.iter().filter(|record| record.is_idle()).count(),
            busy: (records.filter(|(record, _)| record.is_taken()))
                .map(|(record, is_worker)| Line::of(record, is_worker))
                .collect(),
            recoveries: Recoveries {
                lost_wakes: pool.counters.lost_wakes.load(Relaxed),
                spares: pool.counters.spares.load(Relaxed),
                late_workers: pool.counters.late_workers.load(Relaxed),
                refused_threads: pool.counters.refused_threads.load(Relaxed),
            },
            stalls: pool.counters.stalls.load(Relaxed),
        }
    }

    /// How many workers the pool had, spares and idle ones included.
    pub fn workers(&self) -> usize {
        self.idle + self.busy.iter().filter(|line| line.is_worker).count()
    }

    /// How many of the workers were asleep for want of work.
    pub fn idle_workers(&self) -> usize {
        self.idle
    }

    /// How many tasks, join halves and invitations to loops no thread had claimed.
    pub fn queued_jobs(&self) -> usize {
        self.queued
    }

    /// The recoveries since the pool was built.
    pub fn recoveries(&self) -> Recoveries {
        self.recoveries
    }

    fn write_line(&self, f: &mut fmt::Formatter<'_>, line: &Line) -> fmt::Result {
        match line.runs {
            Some(Call { site, id: 0 }) => {
                write!(f, "  {} is in {} at {}", line.who, name(site.kind), site.at)
            }
            Some(Call { site, .. }) if site.kind == CallKind::Task => {
                write!(f, "  {} runs the task spawned at {}", line.who, site.at)
            }
            Some(Call { site, .. }) => {
                write!(f, "  {} runs a part of {} from {}", line.who, name(site.kind), site.at)
            }
            None => write!(f, "  {} looks for work", line.who),
        }?;
        let Some(Call { site, id }) = line.waits else {
            let stuck = "\n    and is blocked on something that the pool does not know";
            return writeln!(f, "{}", if line.stuck { stuck } else { "" });
        };
        write!(f, "\n    and waits in {} at {}", name(site.kind), site.at)?;
        let is_it = |call: Option<Call>| id != 0 && call.is_some_and(|other| other.id == id);
        let runners: Vec<_> =
            self.busy.iter().filter(|other| is_it(other.runs)).map(|other| &*other.who).collect();
        let waiters = self.busy.iter().filter(|other| is_it(other.waits)).count();
        if !runners.is_empty() {
            write!(f, ", for {}", runners.join(", "))?;
        } else if waiters > 1 {
            write!(f, ", as one of {waiters}")?;
        }
        writeln!(f)
    }
}

fn name(kind: CallKind) -> &'static str {
    match kind {
        CallKind::Join => "join",
        CallKind::Scope => "scope",
        CallKind::Loop => "a loop",
        CallKind::Kernel => "a kernel",
        CallKind::Task => "Task::join",
        CallKind::Team => "team",
        CallKind::Install => "install",
        CallKind::Broadcast => "broadcast",
        CallKind::Cancellable => "with_cancel",
        CallKind::Barrier => "Barrier::wait",
        CallKind::Latch => "Latch::wait",
        CallKind::Blocking => "blocking",
        CallKind::Drop => "the pool's drop",
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, places, queued, idle, stalls, .. } = self;
        let workers = self.workers();
        writeln!(
            f,
            "pool {name:?}: {places} places, {workers} workers ({idle} idle), {queued} jobs queued"
        )?;
        self.busy.iter().try_for_each(|line| self.write_line(f, line))?;
        let Recoveries { lost_wakes, spares, late_workers, refused_threads } = self.recoveries;
        write!(
            f,
            "  recoveries: {lost_wakes} lost wake-ups, {spares} spares for undeclared blocking, \
             {late_workers} late workers, {refused_threads} refused threads; {stalls} stalls reported"
        )
    }
}
