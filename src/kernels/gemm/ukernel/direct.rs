//! The kernel for products with little to reuse. It sums a chunk of outputs straight from the operands.

use std::ops::Range;

use super::elements::Elements;
use super::epilogue::{self, Epilogue};
use crate::kernels::axes::{A, Axes, Axis, B, BIAS, C, Offsets};
use crate::kernels::gemm::pack::Conjugate;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{MAX_LANES, Simd};
use crate::kernels::tuning::direct::CHUNK;
use crate::tensor::Real;

/// Up to `CHUNK` vectors of outputs, `steps` apart in each operand, and some of their terms.
///
/// It is valid if those are readable in A, B and the bias, and writable in C by this thread alone.
/// To follow the terms, each run of them must be adjacent in both factors.
pub struct Chunk<'a, T> {
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    pub conjugate: Conjugate,
    pub epilogue: Epilogue<T>,
    pub steps: Offsets,
    pub len: usize,
    pub k: &'a Axes,
    pub terms: Range<usize>,
    pub follows_terms: bool,
}

impl<T: Real> Chunk<'_, T> {
    /// `PARTS` is how many real numbers an element is.
    ///
    /// # Safety
    /// It must be valid.
    #[inline(always)]
    pub unsafe fn compute<S: Simd<T>, const PARTS: usize>(&self, simd: S) {
        let mut sums = [Elements::<T, S, PARTS>::zero(simd); CHUNK];
        let sums = &mut sums[..self.len.div_ceil(S::LANES)];
        // SAFETY: the caller promises a valid chunk, and there is a sum for each vector of it.
        unsafe {
            match self.follows_terms {
                true => self.along_terms(sums),
                false => self.across_terms(sums),
            }
            self.write_back(sums);
        }
    }

    /// Adds `len` products of A's and B's elements to `sum`, lane by lane.
    ///
    /// # Safety
    /// Each offset and stride must reach `len` elements of its factor, and `len` be at most `LANES`.
    #[inline(always)]
    unsafe fn add<S: Simd<T>, const PARTS: usize>(
        &self,
        sum: &mut Elements<T, S, PARTS>,
        [a, b]: [(isize, isize); 2],
        len: usize,
    ) {
        // SAFETY: the caller passes an offset and a stride that reach `len` elements of each.
        let (a, b) = unsafe {
            (
                Elements::load(sum.simd, self.a.wrapping_offset(a.0), a.1, len),
                Elements::load(sum.simd, self.b.wrapping_offset(b.0), b.1, len),
            )
        };
        *sum = a.conjugate_if(self.conjugate.a).mul_add(b.conjugate_if(self.conjugate.b), *sum);
    }

    /// # Safety
    /// It must be valid, with a sum for each vector of outputs.
    #[inline(always)]
    unsafe fn across_terms<S: Simd<T>, const PARTS: usize>(
        &self,
        sums: &mut [Elements<T, S, PARTS>],
    ) {
        let Self { steps: [a_step, b_step, ..], len, .. } = *self;
        for (first, Axis { len: run, strides }) in self.k.runs(self.terms.clone()) {
            for term in 0..run as isize {
                let (a, b) = (first[A] + term * strides[A], first[B] + term * strides[B]);
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let at = vector * S::LANES;
                    let (a, b) = (a + at as isize * a_step, b + at as isize * b_step);
                    // SAFETY: these outputs of a valid chunk have this term.
                    unsafe { self.add(sum, [(a, a_step), (b, b_step)], S::LANES.min(len - at)) };
                }
            }
        }
    }

    /// # Safety
    /// It must be valid and follow its terms, with a sum for each vector of outputs.
    #[inline(always)]
    unsafe fn along_terms<S: Simd<T>, const PARTS: usize>(
        &self,
        sums: &mut [Elements<T, S, PARTS>],
    ) {
        let (Self { steps, len, .. }, unit) = (self, PARTS as isize);
        for (vector, sum) in sums.iter_mut().enumerate() {
            let mut each = [*sum; MAX_LANES];
            for (first, run) in self.k.runs(self.terms.clone()) {
                for (output, each) in (vector * S::LANES..*len).zip(&mut each[..S::LANES]) {
                    let a = first[A] + output as isize * steps[A];
                    let b = first[B] + output as isize * steps[B];
                    let mut sum = *each;
                    for terms in pieces(0..run.len, S::LANES) {
                        let at = terms.start as isize * unit;
                        // SAFETY: the terms of a run are adjacent in both factors.
                        unsafe {
                            self.add(&mut sum, [(a + at, unit), (b + at, unit)], terms.len())
                        };
                    }
                    *each = sum;
                }
            }
            *sum = Elements::totals(&each);
        }
    }

    /// # Safety
    /// It must be valid, with a sum for each vector of outputs.
    #[inline(always)]
    unsafe fn write_back<S: Simd<T>, const PARTS: usize>(&self, sums: &[Elements<T, S, PARTS>]) {
        let Self { c, steps, epilogue: Epilogue { alpha, beta, bias, activation }, .. } = *self;
        // α and β may be complex, so each is applied to its own operand first.
        let reads_c = self.epilogue.reads_c();
        for (vector, sum) in sums.iter().enumerate() {
            let (at, simd, mut value) = (vector * S::LANES, sum.simd, sum.scale(alpha));
            let (c, len) = (c.wrapping_offset(at as isize * steps[C]), S::LANES.min(self.len - at));
            let bias = bias.map(|bias| bias.offset(at as isize * steps[BIAS]));
            let parts = std::array::from_mut(&mut value.parts);
            // SAFETY: these are `len` elements of C and the bias, and C is read only if β is not 0.
            unsafe {
                if reads_c {
                    let mut old = Elements::<T, S, PARTS>::load(simd, c, steps[C], len).scale(beta);
                    let old = old.parts.as_mut_ptr();
                    let place = |_, part| (old.add(part).cast(), S::LANES);
                    *parts = epilogue::accumulate(simd, *parts, [T::ONE; 2], place);
                }
                epilogue::finish(
                    simd,
                    parts,
                    (bias, activation),
                    #[inline(always)]
                    |first, _, part| {
                        Elements::<T, S, PARTS>::load_part(simd, first.add(part), steps[BIAS], len)
                    },
                );
                value.store(c, steps[C], len);
            }
        }
    }
}
