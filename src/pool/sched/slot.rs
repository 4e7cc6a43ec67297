//! One value that threads hand to each other without a lock.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::AcqRel;

use crate::sync::AtomicPtr;

pub struct Slot<T> {
    boxed: AtomicPtr<T>,
    owns: PhantomData<T>,
}

// SAFETY: `exchange`, the only access, moves values in and out and lends none.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { boxed: AtomicPtr::default(), owns: PhantomData }
    }
}

impl<T> Slot<T> {
    pub fn exchange(&self, value: Option<T>) -> Option<T> {
        let new = value.map_or(ptr::null_mut(), |value| Box::into_raw(Box::new(value)));
        // Pairs with itself: each exchange acquires what came before the earlier ones.
        let old = self.boxed.swap(new, AcqRel);
        // SAFETY: the pointer came from `Box::into_raw`, and the swap gave it to us alone.
        (!old.is_null()).then(|| *unsafe { Box::from_raw(old) })
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.exchange(None);
    }
}
