//! How a cell of B meets the words of A. Floats pass as their bits.

use std::marker::PhantomData;

use bytemuck::cast;

use crate::kernels::gemm::pack::Cells;
use crate::kernels::simd::dots::Dot;
use crate::kernels::simd::{Isa, Load, Routine, Simd};

/// The scales of one block of a strip, and its zero points negated.
pub type Header<S> = [<S as Simd<f32>>::Vector; 2];

pub trait Step: 'static {
    const ISA: Isa;
    const CELLS: Cells;
    /// Whether [`part`](Self::part) reads its header.
    const HAS_HEADER: bool = false;
    /// How many terms may be added before the sums must be [widened](Self::widen).
    const MAX_TERMS: usize = usize::MAX;

    /// Runs `routine`, compiled with the step's instructions. The methods below are only for such a routine.
    ///
    /// # Safety
    /// The CPU must have them, and the routine must be valid.
    unsafe fn enter<R: Routine<f32>>(routine: &R);

    /// The terms for one instruction, from the cells of a strip.
    ///
    /// # Safety
    /// Those must be readable.
    unsafe fn part<S: Simd<f32>>(
        simd: S,
        cells: *const u8,
        part: usize,
        header: Header<S>,
    ) -> S::Vector;

    /// # Safety
    /// The CPU must have the step's instructions.
    #[inline(always)]
    unsafe fn add<S: Simd<f32>>(simd: S, sums: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        simd.mul_add(a, b, sums)
    }

    /// # Safety
    /// The CPU must have the step's instructions.
    #[inline(always)]
    unsafe fn widen<S: Simd<f32>>(sums: S::Vector) -> S::Vector {
        sums
    }
}

/// # Safety
/// A vector must be readable.
#[inline(always)]
unsafe fn unpack<K: Step, S: Simd<f32>>(simd: S, cells: *const u8, part: usize) -> S::Words {
    // SAFETY: the caller promises a vector.
    let words = cast(unsafe { simd.load(cells.cast()) });
    let shifted = simd.shift_right(words, (part * K::CELLS.bits) as i32);
    simd.and(shifted, simd.splat_word(K::CELLS.mask()))
}

/// Each cell is one float of type `E`.
pub struct Widened<I, E>(PhantomData<(I, E)>);

impl<I: Simd<f32> + 'static, E: Load<f32>> Step for Widened<I, E> {
    const ISA: Isa = I::ISA;
    const CELLS: Cells = Cells { bits: 8 * size_of::<E>(), terms: 1, slots: 1, is_signed: false };

    unsafe fn enter<R: Routine<f32>>(routine: &R) {
        // SAFETY: the caller promises the CPU and a valid routine.
        unsafe { I::enter(routine) }
    }

    #[inline(always)]
    unsafe fn part<S: Simd<f32>>(simd: S, cells: *const u8, _: usize, _: Header<S>) -> S::Vector {
        // SAFETY: the caller promises a cell for each lane.
        unsafe { E::load(simd, cells.cast()) }
    }
}

/// Each cell is two terms of bf16, which take half the instructions to widen that single ones do.
pub struct Paired<I>(PhantomData<I>);

impl<I: Simd<f32> + 'static> Step for Paired<I> {
    const ISA: Isa = I::ISA;
    const CELLS: Cells = Cells { bits: 16, terms: 2, slots: 1, is_signed: false };

    unsafe fn enter<R: Routine<f32>>(routine: &R) {
        // SAFETY: the caller promises the CPU and a valid routine.
        unsafe { I::enter(routine) }
    }

    #[inline(always)]
    unsafe fn part<S: Simd<f32>>(
        simd: S,
        cells: *const u8,
        part: usize,
        _: Header<S>,
    ) -> S::Vector {
        // SAFETY: the caller promises a cell for each lane.
        let words = cast(unsafe { simd.load(cells.cast()) });
        cast(if part == 0 {
            simd.shift_left(words, 16)
        } else {
            simd.and(words, simd.splat_word(0xffff_0000))
        })
    }
}

/// Integers, which their block's zero point and scale make into floats.
pub struct Dequantized<I, const BITS: usize>(PhantomData<I>);

impl<I: Simd<f32> + 'static, const BITS: usize> Step for Dequantized<I, BITS> {
    const ISA: Isa = I::ISA;
    const CELLS: Cells = Cells { bits: BITS, terms: 32 / BITS, slots: 1, is_signed: false };
    const HAS_HEADER: bool = true;

    unsafe fn enter<R: Routine<f32>>(routine: &R) {
        // SAFETY: the caller promises the CPU and a valid routine.
        unsafe { I::enter(routine) }
    }

    #[inline(always)]
    unsafe fn part<S: Simd<f32>>(
        simd: S,
        cells: *const u8,
        part: usize,
        [scales, zeros]: Header<S>,
    ) -> S::Vector {
        // SAFETY: the caller promises a cell for each lane.
        let terms = cast(simd.to_floats(unsafe { unpack::<Self, S>(simd, cells, part) }));
        simd.mul(simd.add(terms, zeros), scales)
    }
}

/// Terms that the instruction `D` multiplies as they are.
pub struct Dotted<D, const BITS: usize>(PhantomData<D>);

impl<D: Dot, const BITS: usize> Step for Dotted<D, BITS> {
    const ISA: Isa = D::ISA;
    const CELLS: Cells = Cells {
        bits: BITS,
        terms: 32 / BITS,
        slots: D::TERMS,
        is_signed: D::IS_SIGNED && BITS == 8,
    };
    const MAX_TERMS: usize = D::MAX_TERMS;

    unsafe fn enter<R: Routine<f32>>(routine: &R) {
        // SAFETY: the caller promises the CPU and a valid routine.
        unsafe { D::enter(routine) }
    }

    #[inline(always)]
    unsafe fn part<S: Simd<f32>>(
        simd: S,
        cells: *const u8,
        part: usize,
        _: Header<S>,
    ) -> S::Vector {
        // SAFETY: the caller promises a cell for each lane.
        cast(unsafe { unpack::<Self, S>(simd, cells, part) })
    }

    #[inline(always)]
    unsafe fn add<S: Simd<f32>>(_: S, sums: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: the caller promises the instruction.
        unsafe { D::add(sums, a, b) }
    }

    #[inline(always)]
    unsafe fn widen<S: Simd<f32>>(sums: S::Vector) -> S::Vector {
        // SAFETY: the caller promises the instruction.
        unsafe { D::widen(sums) }
    }
}
