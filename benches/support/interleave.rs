//! Criterion times one thing after another, and a noisy machine drifts meanwhile. Ratios come from
//! here instead, where the contestants take turns.

use std::time::Duration;

/// Runs the thing under test so many times, and says how long that took.
pub type Timed<'a> = Box<dyn FnMut(u64) -> Duration + 'a>;

/// Long enough for the last contestant's threads to stop spinning.
const SETTLE: Duration = Duration::from_millis(3);

/// The seconds that one run took in each round, for each contestant.
pub fn take_turns(
    contestants: &mut [(&str, Timed<'_>)],
    rounds: usize,
    runs: u64,
) -> Vec<Vec<f64>> {
    let mut seconds = vec![Vec::new(); contestants.len()];
    for _ in 0..rounds {
        for ((_, timed), seconds) in contestants.iter_mut().zip(&mut seconds) {
            std::thread::sleep(SETTLE);
            timed(runs.div_ceil(8));
            seconds.push(timed(runs).as_secs_f64() / runs as f64);
        }
    }
    seconds
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of the ratios within each round.
pub fn median_ratio(above: &[f64], below: &[f64]) -> f64 {
    median(above.iter().zip(below).map(|(above, below)| above / below))
}

pub fn timed<'a>(mut run: impl FnMut() + 'a) -> Timed<'a> {
    Box::new(move |runs| {
        let start = std::time::Instant::now();
        (0..runs).for_each(|_| run());
        start.elapsed()
    })
}

/// False when `cargo test` or a filter asked only for criterion's part.
pub fn is_wanted() -> bool {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    std::env::args().any(|argument| argument == "--bench") && filter.is_none_or(|f| f == "ratios")
}
