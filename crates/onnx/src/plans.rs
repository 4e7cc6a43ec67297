//! The plans that a session keeps.

use std::sync::Arc;

use lru::LruCache;
use unsnag_backend::{SharedPlan, Value};

/// A plan of a text model has about 100 KiB of its own. Compiling one takes far less than a run, so more would gain little.
const MAX_BYTES: usize = 16 << 20;

pub struct Compiled {
    pub plan: SharedPlan,
    pub inputs: Vec<Value>,
}

/// By the outputs that they give, and the rank and the extents of each input. Each has the bytes that it counts for.
pub struct Plans {
    latest: LruCache<Vec<usize>, (Arc<Compiled>, usize)>,
    bytes: usize,
    /// The constants of the leanest plan so far, which are taken to be the model's own and shared by all.
    weights: usize,
}

impl Default for Plans {
    fn default() -> Self {
        Self { latest: LruCache::unbounded(), bytes: 0, weights: usize::MAX }
    }
}

impl Plans {
    pub fn get(&mut self, key: &[usize]) -> Option<Arc<Compiled>> {
        self.latest.get(key).map(|entry| Arc::clone(&entry.0))
    }

    /// Returns those that it pushes out, for the caller to drop once its lock is free. The new one always stays.
    pub fn insert(&mut self, key: Vec<usize>, compiled: Arc<Compiled>) -> Vec<Arc<Compiled>> {
        let memory = compiled.plan.memory();
        self.weights = self.weights.min(memory.constants);
        let bytes = memory.lists + (memory.constants - self.weights);
        let (mut old, mut gone) = (self.latest.put(key, (compiled, bytes)), Vec::new());
        self.bytes += bytes;
        loop {
            if let Some((plan, bytes)) = old {
                self.bytes -= bytes;
                gone.push(plan);
            }
            if self.bytes <= MAX_BYTES || self.latest.len() == 1 {
                return gone;
            }
            old = self.latest.pop_lru().map(|entry| entry.1);
        }
    }
}
