//! The kernel for groups of one column that lie side by side, as the channels of a depthwise
//! convolution do. Each lane of a vector is one group.
//!
//! Its loads set the pace. So a tile is some outputs of one or two neighbouring lines, and it loads each input
//! once for all the windows that hold it.

/// The compiler does not always unroll long loops, and the sums would then leave their registers.
macro_rules! unrolled {
    (for $name:ident in outputs $body:block) => { unrolled!($name, WIDTH, $body 0 1 2 3 4 5 6 7) };
    (for $name:ident in positions $body:block) => {
        unrolled!($name, MAX_POSITIONS, $body 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    ($name:ident, $len:ident, $body:block $($index:literal)*) => {
        const { assert!([$($index),*].len() == $len) };
        $({
            const $name: usize = $index;
            $body
        })*
    };
}

mod sweep;
mod write;

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::epilogue::Epilogue;
use crate::kernels::axes::{A, B, Offsets};
use crate::kernels::pieces::{fill, pieces};
use crate::kernels::simd::{CACHE_LINE, Routine, Simd, SimdReal, enter};
use crate::kernels::slide::{Slide, Span, inside};
use crate::kernels::tuning::depthwise::MAX_TAPS;
use crate::tensor::Real;
use sweep::{Factors, Sweep, positions};
use write::{Groups, Outputs};

/// The most outputs along a tile.
pub const WIDTH: usize = 8;

/// How many lines of outputs a tile has. Their sums take half of the registers.
pub const fn lines_that_fit(registers: usize) -> usize {
    if registers >= 4 * WIDTH { 2 } else { 1 }
}

type Sums<V> = [[V; WIDTH]; 2];

/// Up to [`lines_that_fit`] of outputs, each with `groups` adjacent elements.
///
/// It is valid if as many are readable in A at each position of each of `lines`, and in B at each tap of
/// those, and are writable by this thread alone at each output in C. That must be initialised unless β is 0.
/// The bias has as many, or one that repeats. A line has at most [`MAX_TAPS`].
pub struct Depthwise<'a, T> {
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    pub epilogue: &'a Epilogue<T>,
    pub along: &'a Slide,
    /// In the order of summation.
    pub lines: &'a [InputLine],
    /// From the first line of outputs to the second, in C and the bias, if there is one.
    pub down: Option<Offsets>,
    pub groups: usize,
    pub bias_repeats: bool,
}

/// Where a line starts in A, and where its taps do in B for each line of outputs that reads it.
#[derive(Clone, Copy)]
pub struct InputLine {
    pub a: isize,
    pub b: [Option<isize>; 2],
}

impl<T: SimdReal> Depthwise<'_, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        let Span { taps, stride, dilation, .. } = self.along.span;
        // SAFETY: the caller promises that it is valid, and each arm suits its taps and stride.
        unsafe {
            match (taps, stride, dilation) {
                (3, 1, 1) => enter(&Tiles::<T, 3, 1, true>(self)),
                (3, 2, 1) => enter(&Tiles::<T, 3, 2, true>(self)),
                (5, 1, 1) => enter(&Tiles::<T, 5, 1, true>(self)),
                (5, 2, 1) => enter(&Tiles::<T, 5, 2, true>(self)),
                (7, 1, 1) => enter(&Tiles::<T, 7, 1, true>(self)),
                (4.., 1, 1) => enter(&Tiles::<T, 4, 1, false>(self)),
                _ => enter(&Tiles::<T, 1, 1, false>(self)),
            }
        }
    }
}

/// Adds each line in sweeps of `TAPS`. If `IS_ONE`, that is all of them. Otherwise any that are left take a
/// sweep each.
///
/// It is valid if the whole is, and has this stride and no dilation, unless `TAPS` and `STRIDE` are 1. If
/// `IS_ONE`, it must have just these taps.
struct Tiles<'a, T, const TAPS: usize, const STRIDE: usize, const IS_ONE: bool>(
    &'a Depthwise<'a, T>,
);

/// Some outputs of each line.
struct Tile<'a, T> {
    outputs: Outputs<'a, T>,
    /// Those of `TAPS`, and those of one.
    sweeps: (&'a [Sweep], &'a [Sweep]),
    /// Between the positions of a sweep, in A.
    gap: isize,
}

impl<T: Real, const TAPS: usize, const STRIDE: usize, const IS_ONE: bool> Routine<T>
    for Tiles<'_, T, TAPS, STRIDE, IS_ONE>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let &Depthwise { along, groups, down, .. } = self.0;
        assert!(down.is_none() || lines_that_fit(S::REGISTERS) == 2, "only one line fits");
        let mut room = [MaybeUninit::uninit(); MAX_TAPS];
        for outputs in pieces(0..along.span.outputs, WIDTH) {
            let (tile, rest) = (self.tile(outputs, &mut room), groups % S::LANES);
            // SAFETY: the caller promises the whole, which has these outputs and groups.
            unsafe {
                for first in (0..groups - rest).step_by(S::LANES) {
                    Self::compute(simd, &tile, first, S::LANES);
                }
                if rest > 0 {
                    Self::compute(simd, &tile, groups - rest, rest);
                }
                tile.outputs.apply_long_activation(simd);
            }
        }
    }
}

impl<T: Real, const TAPS: usize, const STRIDE: usize, const IS_ONE: bool>
    Tiles<'_, T, TAPS, STRIDE, IS_ONE>
{
    #[inline(always)]
    fn tile<'a>(
        &'a self,
        outputs: Range<usize>,
        room: &'a mut [MaybeUninit<Sweep>],
    ) -> Tile<'a, T> {
        let Slide { span, strides } = *self.0.along;
        // With one tap, a sweep has just one position for each output.
        let step = if TAPS == 1 { span.stride } else { 1 };
        let sweep = |(tap, taps): (usize, usize)| {
            let first = span.position(outputs.start, tap);
            let own = inside(first, step, positions(outputs.len(), taps, STRIDE), span.len);
            let (a, b) = (strides[A].wrapping_mul(first), strides[B].wrapping_mul(tap as isize));
            Sweep { a, b, wanted: (1 << own.end) - (1 << own.start) }
        };
        let (long, taps) = if IS_ONE { (1, TAPS) } else { (span.taps / TAPS, span.taps) };
        let singles = (long * TAPS..taps).map(|tap| (tap, 1));
        let all = (0..long).map(|index| (index * TAPS, TAPS)).chain(singles);
        let sweeps = fill(room, all.map(sweep)).split_at(long);
        Tile {
            outputs: Outputs::new(self.0, outputs),
            sweeps,
            gap: strides[A].wrapping_mul(step as isize),
        }
    }

    /// # Safety
    /// The whole must be valid, and have this tile and `len` groups from `first`, which fit a vector.
    #[inline(always)]
    unsafe fn compute<S: Simd<T>>(simd: S, tile: &Tile<'_, T>, first: usize, len: usize) {
        // What the compiler kept from the last vector would crowd the registers.
        let &Tile { ref outputs, sweeps: (long, singles), gap } = black_box(tile);
        let (&Depthwise { a, b, along, lines, groups, .. }, line) =
            (outputs.whole, CACHE_LINE / size_of::<T>());
        // The hardware does not foresee loads that go from line to line. After the last groups come the next tile's first.
        let ahead = match first + line < groups {
            true => line as isize,
            false => gap
                .wrapping_mul((WIDTH * STRIDE) as isize)
                .wrapping_sub(groups.saturating_sub(line) as isize),
        };
        let (a, b) = (a.wrapping_add(first), b.wrapping_add(first));
        let factors = Factors { simd, a, b, len, gap, tap_step: along.strides[B], ahead };
        let mut sums = [[simd.splat(T::ZERO); WIDTH]; 2];
        // SAFETY: the caller promises these groups of these outputs, and so at each sweep of each line.
        unsafe {
            for line in lines {
                for sweep in if IS_ONE { &long[..1] } else { long } {
                    factors.add::<TAPS, STRIDE>(&mut sums, line, sweep);
                }
                if const { !IS_ONE && TAPS > 1 } {
                    for sweep in singles {
                        factors.add::<1, STRIDE>(&mut sums, line, sweep);
                    }
                }
            }
            black_box(tile).outputs.write(Groups { simd, first, len }, sums)
        }
    }
}
