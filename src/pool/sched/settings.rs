//! A pool's settings, once the builder has checked them.

use std::sync::Arc;
use std::time::Duration;

use super::panic::Payload;
use crate::sync;

pub type Hook = Arc<dyn Fn(usize) + Send + Sync>;
pub type PanicHook = Arc<dyn Fn(Payload) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Settings {
    pub threads: usize,
    /// How many of them a kernel should plan for.
    pub kernel_threads: usize,
    pub max_spares: usize,
    pub name: String,
    pub stack_size: usize,
    /// Sorted, with no repeats.
    pub cpus: Option<Vec<usize>>,
    /// Whether the program or a variable gave the count of threads, and not the CPUs.
    pub is_count_given: bool,
    pub idle_time: Duration,
    pub stall_time: Duration,
    pub on_start: Option<Hook>,
    pub on_exit: Option<Hook>,
    /// Whether the pool has the same workers for life, and only they run its jobs. The rest is for
    /// such a pool alone.
    pub is_fixed: bool,
    pub is_breadth_first: bool,
    pub on_panic: Option<PanicHook>,
}

impl Settings {
    /// The defaults that both kinds of pool share.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            stack_size: 8 << 20,
            idle_time: Duration::from_secs(2),
            stall_time: Duration::from_secs(10),
            ..Self::default()
        }
    }

    pub fn max_workers(&self) -> usize {
        self.threads + self.max_spares
    }

    /// Moves a thread of the pool to its CPUs. It starts on those of whichever thread started it.
    pub fn set_affinity(&self) {
        match &self.cpus {
            // If CPUs have been taken from the process since the pool was built, it uses the rest.
            Some(cpus) => _ = sync::pin_this_thread(cpus),
            None => sync::spread_this_thread(self.kernel_threads, self.is_count_given),
        }
    }
}
