//! Runs a workload on a thread of its own, and watches it: for progress, a stall, or ^C.

use std::sync::mpsc::{self, Sender, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::bail;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use unsnag_backend::Memory;

use crate::interrupt;
use crate::summary::Summary;
use crate::threads::{Threads, spawn};

/// Where there is no terminal for a bar, progress is a line this often.
const LOG_EVERY: Duration = Duration::from_secs(10);

pub type Save = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

/// What the workload tells its supervisor. A `Note` is a line for the user, and a `Status` replaces the last.
pub enum Event {
    Note(String),
    Status(String),
    SaveOnInterrupt(Save),
    Started { steps: usize, flops_per_step: f64, memory: Memory },
    Step { loss: f32, time: Duration },
    Finished { accuracy: Option<f64>, weights_checksum: u64 },
    Failed(anyhow::Error),
}

/// Returns when the workload ends, or at ^C.
pub fn supervise(
    mut threads: Threads,
    workload: impl FnOnce(&Sender<Event>) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<Summary> {
    let (sender, events) = mpsc::channel();
    let work = move || workload(&sender).map_err(|error| sender.send(Event::Failed(error)));
    spawn("the caller", work)?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}  {eta} left  {prefix}")?;
    let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
    let mut summary = Summary { threads: threads.pool.threads(), ..Summary::default() };
    let (mut logged, mut save) = (Instant::now(), None);
    while summary.weights_checksum.is_none() && !summary.interrupted {
        match events.try_recv() {
            Ok(Event::Note(note)) => bar.suspend(|| crate::log(note)),
            Ok(Event::Status(status)) => {
                if bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.set_prefix(status);
            }
            Ok(Event::SaveOnInterrupt(own)) => save = Some(own),
            Ok(Event::Started { steps, flops_per_step, memory }) => {
                (summary.flops_per_step, summary.memory) = (flops_per_step, Some(memory));
                bar.set_length(steps as u64);
                bar.reset_eta();
                if bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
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
                if bar.is_hidden() && logged.elapsed() >= LOG_EVERY {
                    let (steps, all) = (bar.position(), bar.length().unwrap_or(0));
                    crate::log(
                        format!("{steps}/{all} steps  {}  {}", bar.message(), bar.prefix())
                            .trim_end(),
                    );
                    logged = Instant::now();
                }
                std::thread::sleep(interrupt::POLL);
            }
        }
        summary.interrupted = interrupt::is_interrupted();
    }
    bar.finish_and_clear();
    save.filter(|_| summary.interrupted).map_or(Ok(()), save_unless_interrupted)?;
    summary.recoveries = threads.pool.report().recoveries().total();
    Ok(summary)
}

/// It may have to wait for the plan that is running.
fn save_unless_interrupted(save: Save) -> anyhow::Result<()> {
    interrupt::forget();
    crate::log("saving the checkpoint; ^C again leaves it as it was");
    let saving = spawn("saving", save)?;
    while !saving.is_finished() {
        if interrupt::is_interrupted() {
            return Ok(());
        }
        std::thread::sleep(interrupt::POLL);
    }
    saving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
