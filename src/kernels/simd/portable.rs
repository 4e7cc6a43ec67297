//! Arrays in place of vectors, for packing and writing back on any CPU.

use std::array::from_fn;

use super::vector::{Routine, Simd};
use crate::tensor::Real;

#[derive(Clone, Copy)]
pub struct Portable;

const LANES: usize = 4;

impl<T: Real> Simd<T> for Portable {
    type Vector = [T; LANES];
    const LANES: usize = LANES;
    const REGISTERS: usize = 16;

    unsafe fn enter<R: Routine<T>>(routine: &R) {
        // SAFETY: the caller's promise.
        unsafe { routine.run(Self) }
    }

    fn splat(self, value: T) -> Self::Vector {
        [value; LANES]
    }

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| a[i] + b[i])
    }

    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| a[i] * b[i])
    }

    /// Rounds twice: a fused one would be a slow library call on the CPUs that come here.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    fn exchange(self, a: Self::Vector, b: Self::Vector, block: usize) -> [Self::Vector; 2] {
        [0, block]
            .map(|odd| from_fn(|i| if i & block == 0 { a[i + odd] } else { b[i - block + odd] }))
    }

    unsafe fn load(self, from: *const T) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self::Vector>().read() }
    }

    unsafe fn store(self, to: *mut T, vector: Self::Vector) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self::Vector>().write(vector) }
    }
}
