//! A pool's state in this process. A forked child has none of its parent's threads, and their
//! state stands as they left it, so the child starts afresh with the same settings.

use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::sched::{Registry, Settings, ThreadMains};
use crate::sync;

pub struct PerProcess {
    registry: Arc<Registry>,
    in_child: OnceBox<PerProcess>,
}

impl PerProcess {
    pub fn new(settings: Settings, mains: ThreadMains) -> Self {
        sync::count_forks();
        Self { registry: Arc::new(Registry::new(settings, mains)), in_child: OnceBox::new() }
    }

    #[inline]
    pub fn current(&self) -> &Arc<Registry> {
        if self.registry.is_inherited() { self.start_afresh() } else { &self.registry }
    }

    #[cold]
    fn start_afresh(&self) -> &Arc<Registry> {
        let Registry { settings, mains, .. } = &*self.registry;
        self.in_child.get_or_init(|| Box::new(Self::new(settings.clone(), mains.clone()))).current()
    }
}

impl Drop for PerProcess {
    fn drop(&mut self) {
        if self.registry.is_inherited() {
            // A thread of the parent may have been in the middle of changing it.
            std::mem::forget(Arc::clone(&self.registry));
        }
    }
}
