//! A closure or a result on its way between threads, which take turns by an atomic of their own.

use crate::sync::UnsafeCell;

pub struct Handoff<T>(UnsafeCell<Option<T>>);

// SAFETY: `replace`, the only access, moves the value, and its caller promises exclusive use.
unsafe impl<T: Send> Sync for Handoff<T> {}

impl<T> Handoff<T> {
    #[inline]
    pub fn new(value: Option<T>) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// Every other thread's use must be ordered before or after this one.
    #[inline]
    pub unsafe fn replace(&self, value: Option<T>) -> Option<T> {
        // SAFETY: the caller promises that no other use is concurrent.
        self.0.with_mut(|old| unsafe { old.replace(value) })
    }
}
