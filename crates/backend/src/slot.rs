//! Where a kernel finds a tensor.

use unsnag::{Error, Layout, Operand, Stored, Tensor, View, ViewMut, bf16, f16};

use crate::Dtype;

/// Whoever makes one keeps the memory alive, aligned and initialised.
#[derive(Clone)]
pub struct Slot {
    pub first: *mut u8,
    /// In a shared plan, `first` may only count bytes from this one of the addresses that each run is given.
    /// Such a slot must be [resolved](Self::resolved) before any other use.
    pub base: Option<u32>,
    pub dtype: Dtype,
    pub layout: Layout,
}

// SAFETY: it is only an address, and every access is through an unsafe method.
unsafe impl Send for Slot {}
// SAFETY: the callers of those methods promise that no write overlaps another access.
unsafe impl Sync for Slot {}

impl Slot {
    pub fn new(first: *mut u8, dtype: Dtype, layout: Layout) -> Self {
        Self { first, base: None, dtype, layout }
    }

    pub fn of(tensor: &mut Tensor<f32>) -> Self {
        Self::new(tensor.as_mut_slice().as_mut_ptr().cast(), Dtype::F32, tensor.layout().clone())
    }

    pub fn resolved(&self, bases: &[Self]) -> Self {
        let from_base = |base: u32| bases[base as usize].first.wrapping_add(self.first.addr());
        Self::new(self.base.map_or(self.first, from_base), self.dtype, self.layout.clone())
    }

    /// The elements that this layout reaches from the one at `offset`.
    pub fn part(&self, offset: isize, layout: Layout) -> Self {
        let first = self.first.wrapping_offset(offset * self.dtype.bytes() as isize);
        Self { first, layout, ..*self }
    }

    /// # Safety
    /// `T` must have the size of its type, and nothing may write to the slot during `'a`.
    pub unsafe fn view<'a, T: Stored>(&self) -> View<'a, T> {
        debug_assert_eq!((self.dtype.bytes(), self.base), (size_of::<T>(), None));
        // SAFETY: the slot's maker keeps it alive, and the caller promises the size and that nothing writes it.
        unsafe { View::from_raw_parts(self.first.cast(), self.layout.clone()) }
    }

    /// # Safety
    /// It must have floats, and nothing may write to it during `'a`.
    pub unsafe fn factor<'a>(&self) -> Operand<'a, f32> {
        // SAFETY: each arm has the slot's type, and the caller promises the rest.
        unsafe {
            match self.dtype {
                Dtype::Bf16 => self.view::<bf16>().widened(),
                Dtype::F16 => self.view::<f16>().widened(),
                _ => self.view::<f32>().into(),
            }
        }
    }

    /// # Safety
    /// `T` must have the size of its type. It must be no constant, and nothing else may use it during `'a`.
    pub unsafe fn view_mut<'a, T: Stored>(&self) -> Result<ViewMut<'a, T>, Error> {
        debug_assert_eq!((self.dtype.bytes(), self.base), (size_of::<T>(), None));
        // SAFETY: the slot's maker keeps it alive, and the caller promises the size and exclusive access.
        unsafe { ViewMut::from_raw_parts(self.first.cast(), self.layout.clone()) }
    }

    /// The elements in the order of memory. `T` has their size, or is a byte.
    ///
    /// # Safety
    /// Nothing may write to the slot meanwhile, and the layout must have no gaps.
    pub unsafe fn elements<T: Stored>(&self) -> &[T] {
        // SAFETY: the caller promises that the elements are adjacent, and that nothing writes them.
        unsafe { &*self.raw_slice() }
    }

    /// # Safety
    /// As for `view_mut`, and the layout must have no gaps.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn elements_mut<T: Stored>(&self) -> &mut [T] {
        // SAFETY: the caller promises that the elements are adjacent, and exclusive access to them.
        unsafe { &mut *self.raw_slice() }
    }

    fn raw_slice<T>(&self) -> *mut [T] {
        assert!([1, self.dtype.bytes()].contains(&size_of::<T>()) && self.base.is_none());
        let len = self.layout.len() * (self.dtype.bytes() / size_of::<T>());
        std::ptr::slice_from_raw_parts_mut(self.first.cast(), len)
    }
}
