//! When each op ran, and where.

use std::collections::{BTreeMap, HashMap};
use std::mem::replace;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fmt, io};

use serde_json::json;
use unsnag::Executor;

/// The ops of any number of [runs](crate::Plan::run_traced). It prints as a table of time by op.
///
/// ```
/// use unsnag_backend::{Device, Graph, Trace};
///
/// let mut graph = Graph::new();
/// let x = graph.constant(unsnag::Tensor::zeros(&[64, 64])?);
/// let square = graph.matmul(x, x)?;
/// let (mut plan, trace) = (Device::builder().build()?.compile(&graph, &[square])?, Trace::new());
/// plan.run_traced(&[], &trace)?;
///
/// assert!(trace.to_string().contains("matmul"));
/// trace.write_chrome(std::io::sink())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Trace {
    began: Instant,
    events: Mutex<Vec<Event>>,
}

#[derive(Debug)]
struct Event {
    op: &'static str,
    tensor: Option<Arc<str>>,
    thread: Thread,
    start: Duration,
    duration: Duration,
    /// Whether the thread joined in an op that another was running.
    is_help: bool,
}

/// An executor that records an event for each thread that helps with one op.
struct Tracing<'a> {
    executor: &'a dyn Executor,
    note: &'a (dyn Fn(Instant, bool) + Sync),
}

impl Executor for Tracing<'_> {
    fn parallelism(&self) -> usize {
        self.executor.parallelism()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let caller = thread::current().id();
        self.executor.run(helpers, &|| {
            let start = Instant::now();
            work();
            if thread::current().id() != caller {
                (self.note)(start, true);
            }
        });
    }

    fn is_cancelled(&self) -> bool {
        self.executor.is_cancelled()
    }
}

impl Trace {
    /// An empty one, whose clock starts now.
    pub fn new() -> Self {
        Self { began: Instant::now(), events: Mutex::default() }
    }

    fn events(&self) -> MutexGuard<'_, Vec<Event>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn record<R>(
        &self,
        op: &'static str,
        tensor: &Option<Arc<str>>,
        executor: &dyn Executor,
        run: &dyn Fn(&dyn Executor) -> R,
    ) -> R {
        let note = &|start: Instant, is_help| {
            let (duration, start) = (start.elapsed(), start - self.began);
            let (tensor, thread) = (tensor.clone(), thread::current());
            self.events().push(Event { op, tensor, thread, start, duration, is_help });
        };
        let start = Instant::now();
        let result = run(&Tracing { executor, note });
        note(start, false);
        result
    }

    /// Writes it in Chrome's trace format, which Perfetto opens, with a row for each thread.
    ///
    /// # Errors
    /// Those of the writer.
    pub fn write_chrome(&self, mut writer: impl io::Write) -> io::Result<()> {
        let (mut rows, mut separator) = (HashMap::new(), "");
        writer.write_all(br#"{"traceEvents":["#)?;
        for Event { op, tensor, thread, start, duration, .. } in self.events().iter() {
            let mut write = |event| write!(writer, "{}{event}", replace(&mut separator, ","));
            let next = rows.len() + 1;
            let row = *rows.entry(thread.id()).or_insert(next);
            if row == next {
                let args = json!({"name": thread.name().unwrap_or("thread")});
                write(
                    json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": row, "args": args}),
                )?;
            }
            let [ts, dur] = [start, duration].map(|time| time.as_nanos() as f64 / 1e3);
            let args = json!({"tensor": tensor.as_deref()});
            write(
                json!({"ph": "X", "name": op, "pid": 1, "tid": row, "ts": ts, "dur": dur, "args": args}),
            )?;
        }
        writer.write_all(b"]}")
    }
}

impl Default for Trace {
    fn default() -> Self {
        Self::new()
    }
}

/// The time from each op's start to its end, added up by kind, with the longest first.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kinds = BTreeMap::<_, (Duration, usize)>::new();
        for event in self.events().iter().filter(|event| !event.is_help) {
            let (time, calls) = kinds.entry(event.op).or_default();
            (*time, *calls) = (*time + event.duration, *calls + 1);
        }
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_key(|&(_, (time, _))| std::cmp::Reverse(time));
        let all: Duration = kinds.iter().map(|(_, (time, _))| time).sum();
        write!(f, "{:24}{:>8}{:>12}{:>8}", "op", "calls", "ms", "share")?;
        for (op, (time, calls)) in kinds {
            let (ms, percent) = (time.as_secs_f64() * 1e3, 100.0 * time.div_duration_f64(all));
            write!(f, "\n{op:24}{calls:8}{ms:12.3}{percent:7.1}%")?;
        }
        Ok(())
    }
}
