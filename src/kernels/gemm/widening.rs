//! Reading a factor that is stored as bf16 or f16.

use std::marker::PhantomData;

use super::pack::Transfer;
use super::ukernel::{Across, Along};
use crate::kernels::axes::{A, Axes, C};
use crate::kernels::simd::{self, Load, Routine, Simd, SimdReal};

/// The routines for one type. The engine calls them through this table, so that it is compiled once, and
/// a program that widens nothing links none of them.
pub struct Widening {
    gather: unsafe fn(&Transfer<'_, f32>),
    across: unsafe fn(&Across<'_, f32>),
    along: unsafe fn(&Along<'_, f32>),
    copy: unsafe fn(*const f32, *mut f32, &Axes),
}

impl Widening {
    pub const fn of<E: Load<f32>>() -> Self {
        // SAFETY: whoever calls one of these promises what its routine needs.
        unsafe {
            Self {
                gather: |transfer| transfer.widen::<E>(),
                across: |across| across.run_widening::<E>(),
                along: |along| along.run_widening::<E>(),
                copy: |from, to, axes| {
                    simd::enter(&Copying::<E> { from, to, axes, stored: PhantomData })
                },
            }
        }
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

macro_rules! with_any_widening {
    ($($routine:ident: $plain:ident, $with:ident, $field:ident;)*) => {$(
        impl<T: SimdReal> $routine<'_, T> {
            /// Runs it on a factor of the widening's type, if there is one.
            ///
            /// # Safety
            /// It must be valid for that type, as its routine for widening says. `T` must then be `f32`.
            #[inline]
            pub unsafe fn $with(&self, widening: Option<&Widening>) {
                // SAFETY: the caller promises that it is valid, and that the cast changes nothing.
                unsafe {
                    match widening {
                        Some(widening) => (widening.$field)(&*std::ptr::from_ref(self).cast()),
                        None => self.$plain(),
                    }
                }
            }
        }
    )*};
}

with_any_widening! {
    Transfer: gather, gather_with, gather;
    Across: run, run_with, across;
    Along: run, run_with, along;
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
            let (from, to) = (
                self.from.cast::<E>().wrapping_offset(origin[A]),
                self.to.wrapping_offset(origin[C]),
            );
            let is_adjacent = [run.strides[A], run.strides[C]] == [1; 2];
            let whole = if is_adjacent { run.len / S::LANES * S::LANES } else { 0 };
            // SAFETY: the caller promises the elements of this run, and vectors take only adjacent ones.
            unsafe {
                for at in (0..whole).step_by(S::LANES) {
                    simd.store(to.add(at), E::load(simd, from.add(at)));
                }
                for at in whole as isize..run.len as isize {
                    to.offset(at * run.strides[C])
                        .write(from.offset(at * run.strides[A]).read().widen());
                }
            }
        }
    }
}
