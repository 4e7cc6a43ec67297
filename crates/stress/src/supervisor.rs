//! Runs a workload on a thread of its own, and watches it: for progress, a stall, or ^C.

use std::io::Write;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use unsnag_backend::{Device, Memory};

use crate::interrupt;
use crate::summary::Summary;
use crate::threads::Threads;

pub enum Event {
    /// A line for the user.
    Note(String),
    Started {
        steps: usize,
        flops_per_step: f64,
        memory: Memory,
    },
    Step {
        loss: f32,
        time: Duration,
    },
    Finished {
        accuracy: Option<f64>,
        weights_checksum: u64,
    },
    Failed(anyhow::Error),
}

pub enum Format {
    Text,
    Json,
}

pub fn supervise(
    mut threads: Threads,
    format: Format,
    workload: impl FnOnce(&Device, &Sender<Event>) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<ExitCode> {
    let (device, (sender, events)) = (threads.device()?, mpsc::channel());
    let work =
        move || workload(&device, &sender).map_err(|error| sender.send(Event::Failed(error)));
    std::thread::Builder::new()
        .name("the caller".into())
        .spawn(work)
        .context("cannot start a thread")?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}  {eta} left")?;
    let bar =
        ProgressBar::hidden().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let mut summary = Summary { threads: threads.count(), ..Summary::default() };
    while summary.weights_checksum.is_none() && !summary.interrupted {
        match events.try_recv() {
            Ok(Event::Note(note)) => bar.suspend(|| crate::tell(note)),
            Ok(Event::Started { steps, flops_per_step, memory }) => {
                (summary.flops_per_step, summary.memory) = (flops_per_step, Some(memory));
                bar.set_length(steps as u64);
                bar.reset_eta();
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            Ok(Event::Step { loss, time }) => {
                summary.first_loss.get_or_insert(loss);
                summary.last_loss = Some(loss);
                summary.step_times.push(time);
                bar.set_message(format!("loss {loss:.3}  {:.0} GFLOP/s", summary.gflops(time)));
                bar.inc(1);
            }
            Ok(Event::Finished { accuracy, weights_checksum }) => {
                (summary.accuracy, summary.weights_checksum) = (accuracy, Some(weights_checksum));
            }
            Ok(Event::Failed(error)) => return Err(error),
            Err(TryRecvError::Disconnected) => bail!("the workload ended without a result"),
            Err(TryRecvError::Empty) => {
                threads.check_progress()?;
                std::thread::sleep(interrupt::POLL);
            }
        }
        summary.interrupted = interrupt::is_interrupted();
    }
    bar.finish_and_clear();

    summary.recoveries = threads.recoveries();
    match format {
        Format::Text => writeln!(std::io::stdout(), "{summary}"),
        Format::Json => writeln!(std::io::stdout(), "{}", summary.to_json()),
    }
    .context("cannot write the summary")?;
    Ok(if summary.interrupted { interrupt::exit_code() } else { ExitCode::SUCCESS })
}
