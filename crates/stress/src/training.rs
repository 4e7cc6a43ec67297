//! What every workload has: the common flags, and the loop of steps.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::time::Instant;

use anyhow::{Context, ensure};
use unsnag::View;
use unsnag_backend::{Memory, Plan, Trace};
use unsnag_workloads::{Weights, check_loss};

use crate::memory::free_memory;
use crate::supervisor::{Event, Save, supervise};
use crate::threads::{self, Threads};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Decides the first weights and the data's order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Fit the plans into this, or refuse them: bytes, or units such as 64MiB [default: the free memory]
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
    /// The first step that begins after this is the last.
    pub deadline: Option<Instant>,
    events: &'a Sender<Event>,
    /// The file is made before the first step, so that a wrong path costs no run.
    trace_file: Option<(PathBuf, File)>,
    trace: Option<Trace>,
}

pub fn run(
    options: Options,
    workload: impl FnOnce(&mut Run<'_>) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<ExitCode> {
    let memory_limit = options.memory_limit.unwrap_or_else(free_memory);
    let memory_limit = memory_limit.try_into().unwrap_or(usize::MAX);
    let threads = Threads::new(&options.threads)?;
    let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
    let file = options.trace.as_ref().map(create).transpose()?;
    let trace_file = options.trace.zip(file);
    let weights = Weights::new(&threads.device().memory_limit(memory_limit).build()?, options.seed);
    let summary = supervise(threads, move |events| {
        workload(&mut Run {
            weights,
            memory_limit,
            deadline: None,
            events,
            trace_file,
            trace: None,
        })
    })?;
    if options.json { crate::print(summary.to_json()) } else { crate::print(&summary) }?;
    Ok(if summary.interrupted { crate::interrupt::exit_code() } else { ExitCode::SUCCESS })
}

impl Run<'_> {
    fn send(&self, event: Event) {
        // The supervisor stops listening only when the process is about to end.
        _ = self.events.send(event);
    }

    pub fn note(&self, line: impl ToString) {
        self.send(Event::Note(line.to_string()));
    }

    /// Shows what a long step is busy with.
    pub fn status(&self, status: String) {
        self.send(Event::Status(status));
    }

    pub fn save_on_interrupt(&self, save: Save) {
        self.send(Event::SaveOnInterrupt(save));
    }

    /// Runs a plan whose inputs have been written, and traces it if this is the step for that.
    pub fn plan<'p>(&self, plan: &'p mut Plan) -> anyhow::Result<Vec<View<'p, f32>>> {
        Ok(match &self.trace {
            Some(trace) => plan.run_traced(&[], trace),
            None => plan.run(&[]),
        }?)
    }

    /// Takes steps, each of which gives its loss, until there are enough or the deadline has passed.
    pub fn steps(
        &mut self,
        steps: usize,
        flops_per_step: f64,
        memory: Memory,
        mut step: impl FnMut(&mut Self) -> anyhow::Result<f32>,
    ) -> anyhow::Result<()> {
        self.send(Event::Started { steps, flops_per_step, memory });
        for number in 1..=steps {
            let start = Instant::now();
            let is_last = number == steps || self.deadline.is_some_and(|deadline| start > deadline);
            self.trace = (is_last && self.trace_file.is_some()).then(Trace::new);
            let loss = step(self)?;
            check_loss(loss, number)?;
            self.send(Event::Step { loss, time: start.elapsed() });
            if is_last {
                break;
            }
        }
        if let Some((trace, (path, file))) = self.trace.take().zip(self.trace_file.take()) {
            let mut writer = BufWriter::new(file);
            let written = trace.write_chrome(&mut writer).and_then(|()| writer.flush());
            written.with_context(|| format!("cannot write {path:?}"))?;
            self.note(trace);
        }
        Ok(())
    }

    pub fn finish(&self, accuracy: Option<f64>) -> anyhow::Result<()> {
        self.send(Event::Finished { accuracy, weights_checksum: self.weights.checksum()? });
        Ok(())
    }
}
