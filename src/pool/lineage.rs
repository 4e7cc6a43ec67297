//! A pool's state in this process. A forked child has none of its parent's threads, and their
//! state stands as they left it, so the child starts afresh with the same settings.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::builder::Settings;
use super::shared::Shared;
use crate::sync;

pub struct Lineage {
    shared: Arc<Shared>,
    /// The count in the process that `shared` belongs to.
    forks: usize,
    heir: OnceBox<Lineage>,
}

impl Lineage {
    pub fn new(settings: Settings) -> Self {
        sync::count_forks();
        Self { shared: Arc::new(Shared::new(settings)), forks: sync::forks(), heir: OnceBox::new() }
    }

    #[inline]
    pub fn current(&self) -> &Arc<Shared> {
        if self.forks == sync::forks() { &self.shared } else { self.inherit() }
    }

    #[cold]
    fn inherit(&self) -> &Arc<Shared> {
        self.heir.get_or_init(|| Box::new(Self::new(self.shared.settings.clone()))).current()
    }
}

impl Drop for Lineage {
    fn drop(&mut self) {
        if self.forks != sync::forks() {
            // A thread of the parent may have been in the middle of changing it.
            std::mem::forget(Arc::clone(&self.shared));
        }
    }
}
