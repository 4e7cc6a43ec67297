//! A block of C, and the routine that finishes it while it is still in cache.

use std::ops::Range;

use super::complex::add_imaginary;
use super::epilogue::{self, Bias, Epilogue};
use crate::kernels::activation::{Activation, LongActivation};
use crate::kernels::gemm::pack::{Spacing, Strips};
use crate::kernels::simd::{self, MAX_LANES, Routine, Simd, SimdReal};
use crate::tensor::Real;

/// Where some rows and columns are summed: in C, or in a stage. It is valid if its strips are adjacent and
/// writable. Those of the bias, if the epilogue has one, must be readable, and so must its home, unless β is 0.
/// A residual must be readable beside C itself.
#[derive(Clone, Copy)]
pub struct Output<'a, T> {
    pub c: *mut T,
    pub own: Grid<'a>,
    /// Empty if there is none.
    pub bias: Grid<'a>,
    /// C itself, if this is a stage. The kernel then leaves α and β to [`finish`](Self::finish).
    pub home: Option<(*const T, Grid<'a>)>,
    pub epilogue: &'a Epilogue<T>,
}

/// Some rows and columns of one operand.
#[derive(Clone, Copy, Default)]
pub struct Grid<'a> {
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
}

impl<'a, T: SimdReal> Output<'a, T> {
    #[inline]
    fn map(self, part: impl Fn(Grid<'a>) -> Grid<'a>) -> Self {
        let bias = if self.epilogue.bias.is_some() { part(self.bias) } else { self.bias };
        Self { own: part(self.own), bias, home: self.home.map(|(c, it)| (c, part(it))), ..self }
    }

    #[inline]
    pub fn with_rows(self, rows: Range<usize>) -> Self {
        self.map(|grid| Grid { rows: &grid.rows[rows.clone()], ..grid })
    }

    #[inline]
    pub fn with_strips(self, strips: Range<usize>, lanes: usize) -> Self {
        self.map(|grid| Grid { strips: grid.strips.part(strips.clone(), lanes), ..grid })
    }

    /// α and β, for the kernel that ends the sums.
    #[inline]
    pub fn scales(&self) -> [T; 2] {
        if self.home.is_some() { [T::ONE, T::ZERO] } else { self.epilogue.real_scales() }
    }

    #[inline]
    pub fn needs_finish(&self) -> bool {
        self.epilogue.finishes() || self.home.is_some() && self.epilogue.scales()
    }

    /// # Safety
    /// It must be valid, and hold the sums.
    #[inline]
    pub unsafe fn finish(&self) {
        // SAFETY: the caller promises a valid output.
        unsafe {
            if self.home.is_some() && self.epilogue.scales() {
                simd::enter(&Scale(self));
            }
            if self.epilogue.finishes() {
                simd::enter(self);
            }
        }
    }
}

impl Grid<'_> {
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

/// Applies α and β in a stage. They may be complex, and C may lie in any way.
struct Scale<'a, T>(&'a Output<'a, T>);

impl<T: Real> Routine<T> for Scale<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Output { c, own, home, epilogue, .. } = *self.0;
        let (Epilogue { alpha, beta, .. }, (old, home)) = (*epilogue, home.expect("it is a stage"));
        for (&row, &old_row) in own.rows.iter().zip(home.rows) {
            for (index, strip) in own.strips.strips.iter().enumerate() {
                let at = c.wrapping_offset(row + strip.offset);
                // SAFETY: this strip of this row is in a valid output, and holds its sums.
                let sum = unsafe { simd.load_first(at, strip.len) };
                // A real factor scales each part alone, so that an infinity in one leaves the other.
                let mut value = simd.mul(sum, simd.splat(alpha[0]));
                if alpha[1] != T::ZERO {
                    value = add_imaginary(simd, value, alpha[1], sum);
                }
                if epilogue.reads_c() {
                    // SAFETY: a valid output has this strip of this row in C, since β is not 0.
                    let old = unsafe { home.load(simd, old.wrapping_offset(old_row), index) };
                    value = simd.mul_add(simd.splat(beta[0]), old, value);
                    if beta[1] != T::ZERO {
                        value = add_imaginary(simd, value, beta[1], old);
                    }
                }
                // SAFETY: this strip of this row is in a valid output.
                unsafe { simd.store_first(at, strip.len, value) };
            }
        }
    }
}

impl<T: Real> Routine<T> for Output<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Self {
            c,
            own: Grid { rows, strips: Strips { strips, lanes } },
            bias: block,
            home,
            epilogue,
        } = *self;
        let Epilogue { bias, residual, activation, .. } = *epilogue;
        let (real_c, in_c) = home.unwrap_or((c, self.own));
        // Usually C and the bias are both one run. Its whole vectors need no look at their strips.
        let bias_strip = block.strips.strips.first().filter(|_| bias.is_some());
        let is_run = bias_strip.is_none_or(|it| it.spacing == Spacing::Adjacent)
            && (residual.is_none() || home.is_none());
        let whole = match strips {
            [.., last] if is_run && lanes.is_empty() && block.strips.lanes.is_empty() => {
                strips.len() - usize::from(last.len < S::LANES)
            }
            _ => 0,
        };
        for (row, &c_row) in rows.iter().enumerate() {
            let (c, bias) = (c.wrapping_offset(c_row), bias.map(|it| it.offset(block.rows[row])));
            let residual = residual.map(|it| it.beside(real_c.wrapping_offset(in_c.rows[row])));
            let (start, in_bias) = (strips[0].offset, bias_strip.map_or(0, |it| it.offset));
            let first = c.wrapping_offset(start);
            let run = Vectors { first, len: whole };
            let (own_bias, addends) =
                (bias.map(|it| it.offset(in_bias)), residual.map(|it| it.wrapping_offset(start)));
            // SAFETY: these whole strips of this row are in a valid output, in C, the bias and the residual.
            unsafe { run.finish(simd, own_bias, addends, activation) };
            if activation.is_long() {
                // SAFETY: those strips were just stored, and follow each other.
                unsafe { LongActivation::apply(simd, activation, first, whole * S::LANES) };
            }
            for (index, strip) in strips.iter().enumerate().skip(whole) {
                let at = c.wrapping_offset(strip.offset);
                // SAFETY: this strip of this row is in a valid output, in C, the bias and the residual.
                unsafe {
                    let mut value = [[simd.load_first(at, strip.len)]];
                    let mut addends = None;
                    if let Some(row) = residual {
                        addends = Some([[in_c.load(simd, row, index)]]);
                    }
                    epilogue::finish(
                        simd,
                        &mut value,
                        (bias, activation),
                        addends,
                        #[inline(always)]
                        |row, _, _| block.load(simd, row, index),
                    );
                    simd.store_first(at, strip.len, value[0][0]);
                    if activation.is_long() {
                        LongActivation::apply(simd, activation, at, strip.len);
                    }
                }
            }
        }
    }
}

/// Adjacent whole vectors of C.
#[derive(Clone, Copy)]
struct Vectors<T> {
    first: *mut T,
    len: usize,
}

impl<T: Real> Vectors<T> {
    /// # Safety
    /// They must hold their sums, and as many be readable from the bias and the residual.
    #[inline(always)]
    unsafe fn finish<S: Simd<T>>(
        self,
        simd: S,
        bias: Option<Bias<T>>,
        residual: Option<*const T>,
        activation: Activation,
    ) {
        // The usual layers each get a loop with no test in it.
        macro_rules! with_known_parts {
            ($activation:expr) => {
                match (bias, residual) {
                    (Some(Bias { addends, factors: None }), None) => {
                        self.each(simd, Some(Bias { addends, factors: None }), None, $activation)
                    }
                    (Some(Bias { addends, factors: None }), Some(residual)) => self.each(
                        simd,
                        Some(Bias { addends, factors: None }),
                        Some(residual),
                        $activation,
                    ),
                    _ => self.each(simd, bias, residual, activation),
                }
            };
        }
        // SAFETY: the caller promises all that each arm reads and writes.
        unsafe {
            match activation {
                Activation::Relu => with_known_parts!(Activation::Relu),
                _ if activation == Activation::Identity || activation.is_long() => {
                    with_known_parts!(Activation::Identity)
                }
                _ => self.each(simd, bias, residual, activation),
            }
        }
    }

    /// # Safety
    /// As for `finish`.
    #[inline(always)]
    unsafe fn each<S: Simd<T>>(
        self,
        simd: S,
        bias: Option<Bias<T>>,
        residual: Option<*const T>,
        activation: Activation,
    ) {
        for at in (0..self.len).map(|index| index * S::LANES) {
            // SAFETY: the caller promises this vector of C, of the bias and of the residual.
            unsafe {
                let (mut value, mut addends) = ([[simd.load(self.first.add(at))]], None);
                if let Some(first) = residual {
                    addends = Some([[simd.load(first.add(at))]]);
                }
                epilogue::finish(
                    simd,
                    &mut value,
                    (bias, activation),
                    addends,
                    #[inline(always)]
                    |first, _, _| simd.load(first.add(at)),
                );
                simd.store(self.first.add(at), value[0][0]);
            }
        }
    }
}
