//! What a training run has done so far, for people and as JSON.

use std::fmt;
use std::time::Duration;

use serde_json::json;
use unsnag::Isa;
use unsnag_backend::Memory;

#[derive(Default)]
pub struct Summary {
    pub threads: usize,
    pub flops_per_step: f64,
    pub memory: Option<Memory>,
    pub first_loss: Option<f32>,
    pub last_loss: Option<f32>,
    pub step_times: Vec<Duration>,
    pub accuracy: Option<f64>,
    pub weights_checksum: Option<u64>,
    pub recoveries: u64,
    pub interrupted: bool,
}

impl Summary {
    pub fn gflops(&self, step: Duration) -> f64 {
        self.flops_per_step / step.as_secs_f64() / 1e9
    }

    fn best_and_median(&self) -> Option<[Duration; 2]> {
        let mut times = self.step_times.clone();
        times.sort();
        Some([*times.first()?, times[times.len() / 2]])
    }

    /// What an interrupted run did not reach is null.
    pub fn to_json(&self) -> serde_json::Value {
        let times = self.best_and_median();
        let milliseconds = |which: usize| times.map(|times| times[which].as_secs_f64() * 1e3);
        json!({
            "isa": Isa::current().to_string(),
            "threads": self.threads,
            "steps": self.step_times.len(),
            "first_loss": self.first_loss,
            "last_loss": self.last_loss,
            "accuracy": self.accuracy,
            "step_ms_best": milliseconds(0),
            "step_ms_median": milliseconds(1),
            "gflops": times.map(|[_, median]| self.gflops(median)),
            "weights_checksum": self.weights_checksum.map(|sum| format!("{sum:016x}")),
            "planned_bytes": self.memory.map(|memory| memory.total()),
            "live_bytes": self.memory.map(|memory| memory.total() - memory.arena + memory.arena_live),
            "recoveries": self.recoveries,
            "interrupted": self.interrupted,
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = if self.interrupted { "Interrupted after" } else { "Finished" };
        let (steps, threads, isa) = (self.step_times.len(), self.threads, Isa::current());
        writeln!(f, "{ending} {steps} steps on {threads} threads ({isa})")?;
        if let (Some(first), Some(last)) = (self.first_loss, self.last_loss) {
            writeln!(f, "  loss        {first:.3} -> {last:.3}")?;
        }
        if let Some(accuracy) = self.accuracy {
            writeln!(f, "  accuracy    {:.1}%", 100.0 * accuracy)?;
        }
        if let Some([best, median]) = self.best_and_median() {
            let gflops = self.gflops(median);
            writeln!(f, "  step        {median:.1?} median, {best:.1?} best; {gflops:.0} GFLOP/s")?;
        }
        if let Some(memory) = self.memory {
            writeln!(f, "  planned     {}", indicatif::HumanBytes(memory.total() as u64))?;
        }
        if let Some(checksum) = self.weights_checksum {
            writeln!(f, "  weights     {checksum:016x}")?;
        }
        write!(f, "  recoveries  {}", self.recoveries)
    }
}
