//! Timing on a noisy machine: contestants take turns, and only ratios within a round count.

use std::time::{Duration, Instant};

/// A turn repeats its call for about this long.
const TURN: Duration = Duration::from_millis(12);

pub struct Contestant<'a> {
    pub name: String,
    /// Makes this many calls in a row.
    pub run: Box<dyn FnMut(usize) + 'a>,
}

fn process_cpu_time() -> Duration {
    cpu_time::ProcessTime::now().as_duration()
}

/// Waits until the last contestant's threads have stopped spinning.
fn settle() {
    const WINDOW: Duration = Duration::from_millis(5);
    for _ in 0..200 {
        let before = process_cpu_time();
        std::thread::sleep(WINDOW);
        if process_cpu_time() - before < WINDOW / 10 {
            return;
        }
    }
}

/// The seconds that one call took in each round, for each contestant.
pub fn take_turns(contestants: &mut [Contestant<'_>], rounds: usize) -> Vec<Vec<f64>> {
    let mut seconds = vec![Vec::new(); contestants.len()];
    for round in 0..rounds {
        for turn in 0..contestants.len() {
            let index = (round + turn) % contestants.len();
            let mut time = |calls| {
                let start = Instant::now();
                (contestants[index].run)(calls);
                start.elapsed().as_secs_f64() / calls as f64
            };
            settle();
            // Warms the caches and wakes the threads, unless one call dwarfs all that.
            let (mut calls, mut each) = (1, time(1));
            while each * (calls as f64) < TURN.as_secs_f64() / 4.0 {
                calls *= 2;
                each = time(calls);
            }
            let long = each > 8.0 * TURN.as_secs_f64();
            seconds[index].push(if long {
                each
            } else {
                time((TURN.as_secs_f64() / each).ceil() as usize)
            });
        }
    }
    seconds
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// How many times as fast `ours` is as `theirs`.
pub fn speedup(ours: &[f64], theirs: &[f64]) -> f64 {
    median(ours.iter().zip(theirs).map(|(ours, theirs)| theirs / ours))
}
