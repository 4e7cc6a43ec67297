//! Elements that end where an unreadable page starts, with another before their first page.
//! Sanitizers do not see vector and masked accesses, but the processor does.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use region::Protection;

pub struct Guarded<T> {
    elements: NonNull<[T]>,
    _pages: region::Allocation,
}

impl<T: Copy> From<Vec<T>> for Guarded<T> {
    fn from(values: Vec<T>) -> Self {
        let (page, bytes) = (region::page::size(), size_of_val(&values[..]));
        let open = bytes.max(1).next_multiple_of(page);
        let mut pages = region::alloc(open + 2 * page, Protection::NONE).unwrap();
        // SAFETY: all of this is within our own pages. The end of a page is aligned for `T`.
        let first = unsafe {
            let start = pages.as_mut_ptr::<u8>().add(page);
            region::protect(start, open, Protection::READ_WRITE).unwrap();
            let first = NonNull::new_unchecked(start.add(open - bytes)).cast::<T>();
            first.as_ptr().copy_from_nonoverlapping(values.as_ptr(), values.len());
            first
        };
        Self { elements: NonNull::slice_from_raw_parts(first, values.len()), _pages: pages }
    }
}

impl<T: Copy> Clone for Guarded<T> {
    fn clone(&self) -> Self {
        self.to_vec().into()
    }
}

impl<T> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: they were initialised, and we own their pages.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { self.elements.as_mut() }
    }
}
