//! Reading a factor that is stored as bf16 or f16.

use std::marker::PhantomData;

use super::transfer::Transfer;
use crate::kernels::axes::{A, Axes, C};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{self, Load, Routine, Simd, SimdReal};

/// The routines for one type. The engine calls them through this table, so that it is compiled once, and
/// a program that widens nothing links none of them.
pub struct Widening {
    gather: unsafe fn(&Transfer<'_, f32>),
    copy: unsafe fn(*const f32, *mut f32, &Axes),
}

impl Widening {
    pub const fn of<E: Load<f32>>() -> Self {
        unsafe fn gather<E: Load<f32>>(transfer: &Transfer<'_, f32>) {
            // SAFETY: the caller promises a valid transfer.
            unsafe { transfer.widen::<E>() }
        }
        unsafe fn copy<E: Load<f32>>(from: *const f32, to: *mut f32, axes: &Axes) {
            // SAFETY: the caller promises a valid copy.
            unsafe { simd::enter(&Copying::<E> { from, to, axes, stored: PhantomData }) }
        }
        Self { gather: gather::<E>, copy: copy::<E> }
    }

    /// Copies on this thread, along the first axis.
    ///
    /// # Safety
    /// `T` must be `f32`. `from` must be readable at the axes' offsets in A, which count elements of
    /// this type, and `to` writable at those in C.
    pub unsafe fn copy<T>(&self, from: *const T, to: *mut T, axes: &Axes) {
        // SAFETY: the caller promises all that.
        unsafe { (self.copy)(from.cast(), to.cast(), axes) }
    }
}

impl<T: SimdReal> Transfer<'_, T> {
    /// Copies to the dense form, from elements of the widening's type if there is one.
    ///
    /// # Safety
    /// The transfer must be valid for those. With a widening, `T` must be `f32`.
    #[inline]
    pub unsafe fn gather_with(&self, widening: Option<&Widening>) {
        // SAFETY: the caller promises a valid transfer, and that the cast changes nothing.
        unsafe {
            match widening {
                Some(widening) => (widening.gather)(&*std::ptr::from_ref(self).cast()),
                None => self.gather(),
            }
        }
    }
}

struct Copying<'a, E> {
    from: *const f32,
    to: *mut f32,
    axes: &'a Axes,
    stored: PhantomData<E>,
}

impl<E: Load<f32>> Routine<f32> for Copying<'_, E> {
    #[inline(always)]
    unsafe fn run<S: Simd<f32>>(&self, simd: S) {
        for (origin, run) in self.axes.runs(0..self.axes.len()) {
            let [from_step, to_step] = [run.strides[A], run.strides[C]];
            for own in pieces(0..run.len, if [from_step, to_step] == [1; 2] { S::LANES } else { 1 })
            {
                let from = self
                    .from
                    .cast::<E>()
                    .wrapping_offset(origin[A] + own.start as isize * from_step);
                let to = self.to.wrapping_offset(origin[C] + own.start as isize * to_step);
                // SAFETY: the caller promises these elements, which are adjacent if there are several.
                unsafe {
                    match own.len() {
                        1 => to.write(from.read().widen()),
                        len => simd.store_first(to, len, E::load_first(simd, from, len)),
                    }
                }
            }
        }
    }
}
