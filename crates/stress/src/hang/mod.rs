//! Tries each known cause of hangs on each pool, in a child process, and prints a table.

mod faults;
pub mod futex;
mod pools;

use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::{interrupt, print, threads};
use faults::Fault;
use pools::Kind;

/// A child that has not ended by then is killed. Its own watchdog is much quicker.
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// Call it a hang after this long without progress
    #[arg(long, value_name = "SECONDS", default_value_t = 3.0)]
    stall_after: f64,
    /// Run only this fault, in this process, on the pool given by --pool
    #[arg(long, value_enum, requires = "pool")]
    fault: Option<Fault>,
    /// The pool for --fault
    #[arg(long, value_enum, requires = "fault")]
    pool: Option<Kind>,
}

/// The value is a child's exit code.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Finishes = 0,
    Crashes = 1,
    Hangs = 3,
    /// The fault could not be injected, so nothing was shown.
    Untested = 4,
}

impl Outcome {
    fn name(self) -> &'static str {
        match self {
            Self::Finishes => "finishes",
            Self::Crashes => "crashes",
            Self::Hangs => "HANGS",
            Self::Untested => "untested",
        }
    }
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let stall_time = threads::seconds("--stall-after", options.stall_after)?;
    if let (Some(fault), Some(kind)) = (options.fault, options.pool) {
        let Some(outcome) = faults::run(fault, kind, stall_time)? else {
            return Ok(interrupt::exit_code());
        };
        print(outcome.name())?;
        return Ok(ExitCode::from(outcome as u8));
    }

    let row = |fault: &str, injected: &str, [classic, rayon, patched, ours]: [&str; 4]| {
        let pools = format!("{classic:<8} | {rayon:<10} | {patched:<14} | {ours:<8}");
        print(format!("| {fault:<48} | {injected:<8} | {pools} |"))
    };
    row("Fault", "Injected", ["classic", "rayon-core", "our rayon-core", "unsnag"])?;
    print(format!("|{}|", [50, 10, 10, 12, 16, 10].map(|width| "-".repeat(width)).join("|")))?;
    let (mut failures, count) = (0, Fault::value_variants().len());
    for (done, &fault) in Fault::value_variants().iter().enumerate() {
        let Some(outcomes) = run_children(fault, stall_time)? else {
            crate::log(format!(
                "Interrupted after {done} of {count} faults; unsnag failed {failures}"
            ));
            return Ok(interrupt::exit_code());
        };
        let injected = if fault.is_injected() { "yes" } else { "no" };
        row(fault.description(), injected, outcomes.map(Outcome::name))?;
        let fails =
            |it| it != Outcome::Finishes && (it != Outcome::Untested || futex::IS_AVAILABLE);
        let [.., patched, ours] = outcomes;
        failures += usize::from(fails(ours) || fails(patched) && !fault.needs_more_threads());
    }
    ensure!(failures == 0, "unsnag failed {failures} of the faults");
    Ok(ExitCode::SUCCESS)
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has usually ended already.
        _ = (self.0.kill(), self.0.wait());
    }
}

fn flag_value(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// The outcome on each pool, or None after ^C. They run side by side, since they mostly sleep.
fn run_children(fault: Fault, stall_time: Duration) -> anyhow::Result<Option<[Outcome; 4]>> {
    let mut children = Vec::new();
    for kind in [Kind::Classic, Kind::Rayon, Kind::Patched, Kind::Unsnag] {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["hang", "--fault", &flag_value(fault), "--pool", &flag_value(kind)]);
        command.args(["--stall-after", &stall_time.as_secs_f64().to_string()]);
        let child =
            command.stdout(Stdio::null()).spawn().context("cannot start a child process")?;
        children.push(Running(child));
    }
    let (start, patience) = (Instant::now(), stall_time.saturating_add(DEADLINE));
    let mut outcomes = [Outcome::Hangs; 4];
    for (Running(child), outcome) in children.iter_mut().zip(&mut outcomes) {
        while start.elapsed() < patience && !interrupt::is_interrupted() {
            if let Some(status) = child.try_wait()? {
                let mut known = [Outcome::Finishes, Outcome::Hangs, Outcome::Untested].into_iter();
                let reported = known.find(|&it| status.code() == Some(it as i32));
                *outcome = reported.unwrap_or(Outcome::Crashes);
                break;
            }
            std::thread::sleep(interrupt::POLL);
        }
    }
    Ok((!interrupt::is_interrupted()).then_some(outcomes))
}
