//! What every workload has: the common flags, and the loop of steps.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::time::Instant;

use anyhow::{Context, ensure};
use unsnag::View;
use unsnag_backend::{Plan, Trace};
use unsnag_workloads::Weights;

use crate::memory::free_memory;
use crate::supervisor::{Event, Format, supervise};
use crate::threads::{self, Threads};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Decides the first weights and the data's order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Refuse a plan that needs more: bytes, or units such as 64MiB [default: the free memory]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    memory_limit: Option<u64>,
    /// Write a trace of the last step for Perfetto, and print its time by op
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print one JSON object in place of the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: threads::Options,
}

pub fn check_flags(learning_rate: f32, counts: &[(&str, usize)]) -> anyhow::Result<()> {
    for (flag, value) in counts {
        ensure!(*value > 0, "--{flag} must be at least 1");
    }
    ensure!(learning_rate.is_finite(), "--learning-rate must be finite");
    Ok(())
}

/// A workload's view of its run.
pub struct Run<'a> {
    pub weights: Weights,
    pub memory_limit: usize,
    events: &'a Sender<Event>,
    /// The file is made before the first step, so that a wrong path costs no run.
    trace_file: Option<(PathBuf, File)>,
    trace: Option<Trace>,
}

pub fn run(
    options: Options,
    workload: impl FnOnce(&mut Run<'_>) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<ExitCode> {
    let format = if options.json { Format::Json } else { Format::Text };
    let memory_limit =
        options.memory_limit.unwrap_or_else(free_memory).try_into().unwrap_or(usize::MAX);
    let create = |path: PathBuf| {
        File::create(&path)
            .with_context(|| format!("cannot write {path:?}"))
            .map(|file| (path, file))
    };
    let (threads, trace_file) =
        (Threads::new(&options.threads, memory_limit)?, options.trace.map(create).transpose()?);
    supervise(threads, format, move |device, events| {
        workload(&mut Run {
            weights: Weights::new(device, options.seed),
            memory_limit,
            events,
            trace_file,
            trace: None,
        })
    })
}

impl Run<'_> {
    pub fn tell(&self, event: Event) {
        // The supervisor stops listening only when the process is about to end.
        _ = self.events.send(event);
    }

    /// Runs a plan whose inputs have been written, and traces it if this is the step for that.
    pub fn plan<'p>(&self, plan: &'p mut Plan) -> anyhow::Result<Vec<View<'p, f32>>> {
        Ok(match &self.trace {
            Some(trace) => plan.run_traced(&[], trace),
            None => plan.run(&[]),
        }?)
    }

    /// Takes steps, each of which gives its loss, until there are enough or `is_done` says so.
    pub fn steps(
        &mut self,
        plan: Event,
        steps: usize,
        is_done: impl Fn() -> bool,
        mut step: impl FnMut(&mut Self) -> anyhow::Result<f32>,
    ) -> anyhow::Result<()> {
        self.tell(plan);
        for number in 1..=steps {
            let (start, is_last) = (Instant::now(), number == steps || is_done());
            self.trace = (is_last && self.trace_file.is_some()).then(Trace::new);
            let loss = step(self)?;
            ensure!(
                loss.is_finite(),
                "the loss is {loss} at step {number}; the training has diverged"
            );
            self.tell(Event::Step { loss, time: start.elapsed() });
            if is_last {
                break;
            }
        }
        if let Some((trace, (path, file))) = self.trace.take().zip(self.trace_file.take()) {
            let mut writer = BufWriter::new(file);
            trace
                .write_chrome(&mut writer)
                .and_then(|()| writer.flush())
                .with_context(|| format!("cannot write {path:?}"))?;
            self.tell(Event::Note(trace.to_string()));
        }
        Ok(())
    }

    pub fn finish(&self, accuracy: Option<f64>) -> anyhow::Result<()> {
        self.tell(Event::Finished { accuracy, weights_checksum: self.weights.checksum()? });
        Ok(())
    }
}
