//! The soak: random trials from many callers, on pools that come and go, under injected faults.

mod callers;
mod shared_model;
mod usage;
mod weather;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use crate::{interrupt, print, threads};
use callers::Callers;
use weather::Weather;

/// The run is cut into so many spells, each with one weather and one line of output.
const SPELLS: u32 = 12;
/// Threads are counted once in so many polls.
const POLLS_PER_SAMPLE: u32 = 8;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run
    #[arg(long, value_name = "N", default_value_t = 1.0)]
    minutes: f64,
    /// The seed of the first trial; each later one has the next
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Report a stall and give up when one trial has taken this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120.0)]
    stall_after: f64,
    /// Print one JSON object in place of the summary
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let stall_time = threads::seconds("--stall-after", options.stall_after)?;
    let spell_time = Duration::try_from_secs_f64(options.minutes * 60.0 / f64::from(SPELLS));
    let Some(spell_time) = spell_time.ok().filter(|time| !time.is_zero()) else {
        bail!("--minutes must be a positive number, not {}", options.minutes)
    };
    usage::give_back_freed_memory();
    let threads_before = usage::threads()?;
    let mut callers = Callers::start(options.seed, stall_time)?;
    let mut spells = Vec::new();
    for weather in Weather::ALL.into_iter().cycle().take(SPELLS as usize) {
        let (start, _spell, weather) = (Instant::now(), weather.begin()?, weather.name());
        let mut samples = vec![usage::threads()?];
        for poll in 1.. {
            if start.elapsed() >= spell_time || interrupt::is_interrupted() {
                break;
            }
            callers.watch()?;
            samples.extend((poll % POLLS_PER_SAMPLE == 0).then(usage::threads).transpose()?);
        }
        samples.sort_unstable();
        let bytes = callers.resident_bytes()?;
        let (threads, trials) = (samples[samples.len() / 2], callers.trials());
        let usage = format!("{} resident, {threads} threads", HumanBytes(bytes));
        crate::log(format!("{weather:<13}  {trials:>9} trials so far, {usage}"));
        spells.push(json!({"weather": weather, "resident_bytes": bytes, "threads": threads}));
        if interrupt::is_interrupted() {
            break;
        }
    }

    let trials = callers.finish()?;
    wait_for_threads_to_exit(threads_before, stall_time)?;
    let interrupted = interrupt::is_interrupted();
    match (options.json, interrupted) {
        (true, _) => print(json!({"trials": trials, "spells": spells, "interrupted": interrupted})),
        (false, true) => print(format!("interrupted after {trials} trials, all of which passed")),
        (false, false) => print(format!("{trials} trials passed, and every thread has exited")),
    }?;
    Ok(if interrupted { interrupt::exit_code() } else { ExitCode::SUCCESS })
}

fn wait_for_threads_to_exit(before: usize, limit: Duration) -> anyhow::Result<()> {
    let mut waited = Duration::ZERO;
    while let left @ 1.. = usage::threads()?.saturating_sub(before)
        && !interrupt::is_interrupted()
    {
        ensure!(waited < limit, "{left} threads are left, {waited:?} after every pool was dropped");
        std::thread::sleep(interrupt::POLL);
        waited += interrupt::POLL;
    }
    Ok(())
}
