//! Takes the sums of a tile through the epilogue to C.

use std::hint::black_box;
use std::ops::Range;

use super::{Depthwise, Sums, WIDTH, lines_that_fit};
use crate::kernels::activation::LongActivation;
use crate::kernels::axes::{BIAS, C};
use crate::kernels::gemm::ukernel::epilogue::{self, Epilogue};
use crate::kernels::simd::{Simd, opaque_pointer};
use crate::tensor::Real;

/// Some outputs of each line. It is valid if the whole is and has those, and they fit a tile.
pub struct Outputs<'a, T> {
    pub whole: &'a Depthwise<'a, T>,
    /// The first of them in C and in the bias, and how many a line has.
    c: *mut T,
    in_bias: isize,
    len: usize,
    /// Whether there is no α and no β, and they all have the same bias.
    are_alike: bool,
}

/// `len` groups from `first`, which fit a vector.
#[derive(Clone, Copy)]
pub struct Groups<S> {
    pub simd: S,
    pub first: usize,
    pub len: usize,
}

impl<'a, T: Real> Outputs<'a, T> {
    #[inline(always)]
    pub fn new(whole: &'a Depthwise<'a, T>, outputs: Range<usize>) -> Self {
        let &Depthwise { c, epilogue, along, down, .. } = whole;
        let [.., in_c, in_bias] = along.strides.map(|it| it.wrapping_mul(outputs.start as isize));
        let are_alike =
            !epilogue.scales() && along.strides[BIAS] == 0 && down.is_none_or(|it| it[BIAS] == 0);
        Self { whole, c: c.wrapping_offset(in_c), in_bias, len: outputs.len(), are_alike }
    }

    /// # Safety
    /// It must be valid, and the whole have these groups.
    #[inline(always)]
    pub unsafe fn write<S: Simd<T>>(&self, groups: Groups<S>, sums: Sums<S::Vector>) {
        let (Groups { simd, first, len }, &Depthwise { epilogue, down, .. }) = (groups, self.whole);
        let c = self.c.wrapping_add(first);
        // SAFETY: it does not add, so it reads nothing.
        let mut totals = unsafe {
            epilogue::add_to_totals::<T, S, 2, WIDTH, 1>(simd, sums, None, false, |_, _| (c, 0))
        };
        if !self.are_alike {
            // A copy, so that the usual case stays in registers.
            let totals = black_box(totals);
            for ([line, index], [in_c, in_bias]) in self.places() {
                let (mut total, place) =
                    ([[totals[line][index]]], |_, _| (c.wrapping_offset(in_c), len));
                // SAFETY: the caller promises these groups of this output, in C and the bias.
                unsafe {
                    epilogue::scale(simd, &mut total, epilogue.real_scales(), place);
                    self.finish(groups, &mut total, self.in_bias.wrapping_add(in_bias));
                    epilogue::store(simd, &total, place);
                }
            }
            return;
        }
        // SAFETY: the caller promises these groups of these outputs, which all have the same bias.
        unsafe {
            self.finish(groups, &mut totals, 0);
            self.store(groups, &totals[0], c);
            if let Some(down) = down
                && lines_that_fit(S::REGISTERS) == 2
            {
                self.store(groups, &totals[1], c.wrapping_offset(down[C]));
            }
        }
    }

    /// # Safety
    /// The bias, if there is one, must have these groups at this offset.
    #[inline(always)]
    unsafe fn finish<S: Simd<T>, const LINES: usize, const OUTPUTS: usize>(
        &self,
        Groups { simd, first, len }: Groups<S>,
        totals: &mut [[S::Vector; OUTPUTS]; LINES],
        offset: isize,
    ) {
        let &Depthwise { epilogue, bias_repeats, .. } = self.whole;
        let parts = (epilogue.bias.map(|it| it.offset(offset)), epilogue.activation);
        // SAFETY: the caller promises the element that repeats, or else these groups.
        unsafe {
            match bias_repeats {
                true => epilogue::finish(
                    simd,
                    totals,
                    parts,
                    None,
                    #[inline(always)]
                    |start, _, _| simd.splat(start.read()),
                ),
                false => epilogue::finish(
                    simd,
                    totals,
                    parts,
                    None,
                    #[inline(always)]
                    |start, _, _| simd.load_first(start.add(first), len),
                ),
            }
        }
    }

    /// # Safety
    /// As for `write`, and `to` must be these groups of the first output of one line.
    #[inline(always)]
    unsafe fn store<S: Simd<T>>(
        &self,
        groups: Groups<S>,
        totals: &[S::Vector; WIDTH],
        mut to: *mut T,
    ) {
        let (step, outputs) = (self.whole.along.strides[C], self.len);
        unrolled!(for OUTPUT in outputs {
            if OUTPUT == outputs {
                return;
            }
            if OUTPUT != 0 {
                to = opaque_pointer(to.wrapping_offset(step)).cast_mut();
            }
            // SAFETY: the caller promises this output.
            unsafe { groups.simd.store_first(to, groups.len, totals[OUTPUT]) };
        });
    }

    /// # Safety
    /// It must be valid, and all its groups be written.
    #[inline(always)]
    pub unsafe fn apply_long_activation<S: Simd<T>>(&self, simd: S) {
        let &Depthwise { epilogue: &Epilogue { activation, .. }, groups, .. } = self.whole;
        if activation.is_long() {
            for (_, [in_c, _]) in self.places() {
                // SAFETY: the caller promises the groups of this output.
                unsafe {
                    LongActivation::apply(simd, activation, self.c.wrapping_offset(in_c), groups)
                };
            }
        }
    }

    /// Where each is among the sums, and how far it is from the first in C and in the bias.
    #[inline(always)]
    fn places(&self) -> impl Iterator<Item = ([usize; 2], [isize; 2])> {
        let (&Depthwise { along, down, .. }, len) = (self.whole, self.len);
        [[0; 4]].into_iter().chain(down).enumerate().flat_map(move |(line, start)| {
            (0..len).map(move |index| {
                let at = |it: usize| {
                    start[it].wrapping_add(along.strides[it].wrapping_mul(index as isize))
                };
                ([line, index], [at(C), at(BIAS)])
            })
        })
    }
}
