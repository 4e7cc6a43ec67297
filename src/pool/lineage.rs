//! A pool's state in this process. A forked child has none of its parent's threads, and their
//! state stands as they left it, so the child starts afresh with the same settings.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::builder::Settings;
use super::shared::Shared;
use crate::sync;

pub struct Lineage {
    shared: Arc<Shared>,
    heir: OnceBox<Lineage>,
}

impl Lineage {
    pub fn new(settings: Settings) -> Self {
        sync::count_forks();
        Self { shared: Arc::new(Shared::new(settings)), heir: OnceBox::new() }
    }

    #[inline]
    pub fn current(&self) -> &Arc<Shared> {
        if self.shared.is_inherited() { self.inherit() } else { &self.shared }
    }

    #[cold]
    fn inherit(&self) -> &Arc<Shared> {
        self.heir.get_or_init(|| Box::new(Self::new(self.shared.settings.clone()))).current()
    }
}

impl Drop for Lineage {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            // A thread of the parent may have been in the middle of changing it.
            std::mem::forget(Arc::clone(&self.shared));
        }
    }
}
