//! Elements that end where an unreadable page starts, with another before their first page.
//! Sanitizers do not see vector and masked accesses, but the processor does.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use region::Protection;

pub struct Guarded<T> {
    elements: NonNull<[T]>,
    _pages: region::Allocation,
}

impl<T: Pod> Guarded<T> {
    pub fn zeros(len: usize) -> Self {
        let (page, bytes) = (region::page::size(), len.checked_mul(size_of::<T>()).unwrap());
        let open = bytes.max(1).next_multiple_of(page);
        let mut pages = region::alloc(open + 2 * page, Protection::NONE).unwrap();
        let start = pages.as_mut_ptr::<u8>().wrapping_add(page);
        // SAFETY: these are the middle of the pages just allocated, which nothing refers to yet.
        unsafe { region::protect(start, open, Protection::READ_WRITE).unwrap() };
        let first = NonNull::new(start.wrapping_add(open - bytes).cast::<T>()).unwrap();
        assert!(first.is_aligned());
        Self { elements: NonNull::slice_from_raw_parts(first, len), _pages: pages }
    }
}

impl<T> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `zeros` opened their pages and checked their alignment, and `self` owns the
        // pages. New pages hold zeros, which are valid for a `Pod`.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `zeros` made them valid and writable, and `&mut self` excludes other borrows.
        unsafe { self.elements.as_mut() }
    }
}
