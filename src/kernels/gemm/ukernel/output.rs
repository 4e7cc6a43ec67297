//! A block of C, and the routine that finishes it while it is still in cache.

use std::ops::Range;

use super::epilogue::{self, Epilogue};
use crate::kernels::gemm::pack::{Spacing, Strips};
use crate::kernels::simd::{self, MAX_LANES, Routine, Simd, SimdReal};
use crate::tensor::Real;

/// Some rows and columns of C, in place or in a stage. It is valid if the strips of C are adjacent
/// and writable, and those of the bias, if the epilogue has one, are readable.
#[derive(Clone, Copy)]
pub struct Output<'a, T> {
    pub c: *mut T,
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
    pub bias: BiasBlock<'a>,
    pub epilogue: &'a Epilogue<T>,
}

/// The same rows and columns in the bias. Empty if there is none.
#[derive(Clone, Copy, Default)]
pub struct BiasBlock<'a> {
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
}

impl<T: SimdReal> Output<'_, T> {
    #[inline]
    pub fn with_rows(mut self, rows: Range<usize>) -> Self {
        self.bias.rows = self.bias.rows.get(rows.clone()).unwrap_or_default();
        Self { rows: &self.rows[rows], ..self }
    }

    #[inline]
    pub fn with_strips(mut self, strips: Range<usize>, lanes: usize) -> Self {
        if self.epilogue.bias.is_some() {
            self.bias.strips = self.bias.strips.part(strips.clone(), lanes);
        }
        Self { strips: self.strips.part(strips, lanes), ..self }
    }

    /// # Safety
    /// It must be valid, and C hold the sums.
    #[inline]
    pub unsafe fn finish(&self) {
        if self.epilogue.finishes() {
            // SAFETY: the caller promises a valid output.
            unsafe { simd::enter(self) };
        }
    }
}

impl BiasBlock<'_> {
    /// # Safety
    /// The strip of this index must be readable from `row`.
    #[inline(always)]
    unsafe fn load<T: Real, S: Simd<T>>(&self, simd: S, row: *const T, index: usize) -> S::Vector {
        let strip = self.strips.strips[index];
        // SAFETY: each arm reads only the strip's elements, which the caller promises.
        unsafe {
            match strip.spacing {
                Spacing::Adjacent => simd.load_first(row.wrapping_offset(strip.offset), strip.len),
                Spacing::Repeated => simd.splat(row.wrapping_offset(strip.offset).read()),
                Spacing::Broken(_) | Spacing::Irregular => {
                    let mut lanes = [T::ZERO; MAX_LANES];
                    let offsets = &self.strips.lanes[index * S::LANES..][..strip.len];
                    for (lane, &offset) in lanes.iter_mut().zip(offsets) {
                        *lane = row.wrapping_offset(offset).read();
                    }
                    simd.load(lanes.as_ptr())
                }
            }
        }
    }
}

impl<T: Real> Routine<T> for Output<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Self { c, rows, strips: Strips { strips, lanes }, bias: block, epilogue } = *self;
        let Epilogue { bias, activation, .. } = *epilogue;
        // Usually C and the bias are both one run. Its whole vectors need no look at their strips.
        let bias_strip = block.strips.strips.first().filter(|_| bias.is_some());
        let is_run = bias_strip.is_none_or(|it| it.spacing == Spacing::Adjacent);
        let whole = match strips {
            [.., last] if is_run && lanes.is_empty() && block.strips.lanes.is_empty() => {
                strips.len() - usize::from(last.len < S::LANES)
            }
            _ => 0,
        };
        for (row, &c_row) in rows.iter().enumerate() {
            let (c, bias) = (c.wrapping_offset(c_row), bias.map(|it| it.offset(block.rows[row])));
            macro_rules! finish {
                ($at:expr, $len:expr, $load:expr) => {{
                    let mut value = [[simd.load_first($at, $len)]];
                    epilogue::finish(
                        simd,
                        &mut value,
                        (bias, activation),
                        #[inline(always)]
                        $load,
                    );
                    simd.store_first($at, $len, value[0][0]);
                }};
            }
            let (first, in_bias) =
                (c.wrapping_offset(strips[0].offset), bias_strip.map_or(0, |it| it.offset));
            for at in (0..whole).map(|index| index * S::LANES) {
                // SAFETY: this whole strip of this row is in a valid output, in C and in the bias.
                unsafe {
                    finish!(first.add(at), S::LANES, |row, _, _| simd
                        .load(row.wrapping_offset(in_bias).add(at)))
                }
            }
            for (index, strip) in strips.iter().enumerate().skip(whole) {
                let at = c.wrapping_offset(strip.offset);
                // SAFETY: this strip of this row is in a valid output, in C and in the bias.
                unsafe { finish!(at, strip.len, |row, _, _| block.load(simd, row, index)) }
            }
        }
    }
}
