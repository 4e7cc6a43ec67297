//! Products with little to reuse, such as elementwise ones and batches of short dot products.
//! Vectors run along one axis of the output, or along the sum, straight from the operands.

use std::ops::Range;

use super::axes::{A, Axes, Axis, B, BIAS, C, Offsets};
use super::crew::Crew;
use super::lanes::Lanes;
use super::orient;
use super::pieces::pieces;
use super::product::{Product, Source};
use super::routines::Routines;
use super::schedule::{MIN_WORK_PER_THREAD, useful_threads};
use crate::kernels::Activation;
use crate::kernels::simd::{MAX_LANES, Routine, Simd};
use crate::tensor::{Error, Real};

/// How many vectors of the output are summed together.
const CHUNK: usize = 16;
/// A chunk cannot be cancelled before its sum ends.
const MAX_TERMS: usize = 1 << 22;
/// What it costs to start a chunk here, and an item of the batch in the blocked engine.
const CHUNK_CYCLES: f32 = 60.0;
const ITEM_CYCLES: f32 = 150.0;

pub struct Direct<'a, T> {
    product: &'a Product<T>,
    /// The axis of the output that chunks lie along.
    along: Axis,
    /// The next axis in an operand that `along` strides over. It is walked first, to use the
    /// rest of those cache lines.
    near: Axes,
    rest: Axes,
    follows_terms: bool,
    chunks: usize,
    cycles: f32,
}

impl<'a, T: Real> Direct<'a, T> {
    /// There is none if tiles would be faster. The product must be oriented.
    #[inline]
    pub fn new(product: &'a Product<T>, routines: &Routines<T>) -> Option<Self> {
        Self::may_suit(product).then(|| Self::cheapest(product, routines))?
    }

    #[inline]
    fn may_suit(product @ Product { batch, m, n, k, .. }: &Product<T>) -> bool {
        let has_no_reuse = k.len() <= 1 && m.len().min(n.len()) == 1;
        product.source == Source::Strided
            && (batch.len() > 1 || has_no_reuse)
            && k.len() / product.parts <= MAX_TERMS
    }

    fn cheapest(product: &'a Product<T>, routines: &Routines<T>) -> Option<Self> {
        let (unit, lanes, terms) = (product.unit(), routines.lanes, product.k.len() as f32);
        let moving = |stride: isize| match stride {
            0 | 1 => 0.8,
            2 if unit == 2 => 4.0,
            _ => (lanes as isize * unit) as f32,
        };
        let runs = product.k.iter().next().filter(|axis| axis.strides[A..=B] == [unit; 2]);
        let following = runs.map_or(f32::MAX, |run| {
            let per_run = 4.0 + run.len.div_ceil(lanes) as f32 * 2.0 * moving(unit);
            lanes as f32 * (3.0 + terms / run.len.max(1) as f32 * per_run)
        });
        let across =
            |axis: &Axis| terms * (1.0 + moving(axis.strides[A]) + moving(axis.strides[B]));
        let cycles = |axis: &Axis| {
            let per_vector = across(axis).min(following) + moving(axis.strides[C]);
            let per_line =
                axis.len.div_ceil(lanes) as f32 * per_vector + CHUNK_CYCLES + 4.0 * terms;
            per_line * (product.outputs() / axis.len) as f32
        };
        let along = *product.kept().min_by(|one, other| cycles(one).total_cmp(&cycles(other)))?;
        let per_item = ITEM_CYCLES + orient::cycles(product, routines);
        if cycles(&along) >= product.batch.len() as f32 * per_item {
            return None;
        }

        let mut rest: Axes =
            product.kept().filter(|axis| axis.strides[C] != along.strides[C]).copied().collect();
        rest.arrange(C);
        let follows_terms = following < across(&along);
        let strided =
            [C, A, B].into_iter().filter(|&it| along.strides[it].unsigned_abs() > unit as usize);
        let near = strided.filter_map(|it| rest.remove(|axis| axis.strides[it] == unit)).collect();
        let chunks = along.len.div_ceil(CHUNK * lanes);
        Some(Self { product, along, near, rest, follows_terms, chunks, cycles: cycles(&along) })
    }

    /// # Safety
    /// The product must be valid, and the CPU able to run the routines.
    pub unsafe fn run(&self, routines: &Routines<T>, crew: &Crew<'_>) -> Result<(), Error> {
        let len = self.near.len() * self.chunks * self.rest.len() * self.product.parts;
        let work = (2.0 * self.cycles) as usize;
        let threads = useful_threads(work, || crew.executor.parallelism());
        let most = 16 * MIN_WORK_PER_THREAD / (work / len).max(1) + 1;
        crew.share_indices(threads, len, most, &|chunks| {
            // SAFETY: the caller's promise, and each chunk is given to one thread.
            unsafe { (routines.direct)(&Chunks { direct: self, chunks }) };
            Ok(())
        })
    }
}

/// It is valid if the product is, and no other thread uses these chunks of C.
pub struct Chunks<'a, T> {
    direct: &'a Direct<'a, T>,
    chunks: Range<usize>,
}

impl<T: Real> Chunks<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the argument be valid.
    pub unsafe fn run<S: Simd<T>>(chunks: &Chunks<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(chunks) }
    }

    /// `PARTS` is how many real numbers an element is.
    ///
    /// # Safety
    /// The chunks must be valid.
    #[inline(always)]
    unsafe fn compute<S: Simd<T>, const PARTS: usize>(&self, simd: S) {
        let Direct { product, along, near, rest, chunks, .. } = self.direct;
        for index in self.chunks.clone() {
            let (index, nearby) = (index / near.len(), near.locate(index % near.len()));
            let (item, part, terms) = product.part_of(index / chunks);
            let (mut origin, start) = (rest.locate(item), index % chunks * CHUNK * S::LANES);
            for operand in 0..origin.len() {
                origin[operand] += nearby[operand] + start as isize * along.strides[operand];
            }
            origin[C] += (part * product.outputs() * PARTS) as isize;
            let len = (along.len - start).min(CHUNK * S::LANES);
            let mut sums = [Lanes::<T, S, PARTS>::zero(simd); CHUNK];
            let sums = &mut sums[..len.div_ceil(S::LANES)];
            // SAFETY: the argument is valid, and these are `len` of its outputs.
            unsafe {
                match self.direct.follows_terms {
                    true => self.along_terms(origin, len, terms, sums),
                    false => self.across_terms(origin, len, terms, sums),
                }
                self.finish(origin, len, sums);
            }
        }
    }

    /// Adds `len` products of A's and B's elements to `sum`, lane by lane.
    ///
    /// # Safety
    /// Each offset and stride must reach `len` elements of its factor, and `len` be at most `LANES`.
    #[inline(always)]
    unsafe fn add<S: Simd<T>, const PARTS: usize>(
        &self,
        sum: &mut Lanes<T, S, PARTS>,
        [a, b]: [(isize, isize); 2],
        len: usize,
    ) {
        let product = self.direct.product;
        let conjugate = product.complex.unwrap_or_default();
        // SAFETY: the caller passes an offset and a stride that reach `len` elements of each.
        let (a, b) = unsafe {
            (
                Lanes::load(sum.simd, product.a.wrapping_offset(a.0), a.1, len),
                Lanes::load(sum.simd, product.b.wrapping_offset(b.0), b.1, len),
            )
        };
        *sum = a.conjugate_if(conjugate.a).mul_add(b.conjugate_if(conjugate.b), *sum);
    }

    /// # Safety
    /// There must be `len` outputs from `origin`, with these terms.
    #[inline(always)]
    unsafe fn across_terms<S: Simd<T>, const PARTS: usize>(
        &self,
        origin: Offsets,
        len: usize,
        terms: Range<usize>,
        sums: &mut [Lanes<T, S, PARTS>],
    ) {
        let (k, [a_step, b_step, ..]) = (&self.direct.product.k, self.direct.along.strides);
        for (first, Axis { len: run, strides }) in k.runs(terms) {
            for term in 0..run as isize {
                let (a, b) = (
                    origin[A] + first[A] + term * strides[A],
                    origin[B] + first[B] + term * strides[B],
                );
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let at = vector * S::LANES;
                    let (a, b) = (a + at as isize * a_step, b + at as isize * b_step);
                    // SAFETY: these outputs have this term.
                    unsafe { self.add(sum, [(a, a_step), (b, b_step)], S::LANES.min(len - at)) };
                }
            }
        }
    }

    /// # Safety
    /// As for `across_terms`, and each run of terms must be adjacent in both factors.
    #[inline(always)]
    unsafe fn along_terms<S: Simd<T>, const PARTS: usize>(
        &self,
        origin: Offsets,
        len: usize,
        terms: Range<usize>,
        sums: &mut [Lanes<T, S, PARTS>],
    ) {
        let (k, steps, unit) = (&self.direct.product.k, self.direct.along.strides, PARTS as isize);
        for (vector, sum) in sums.iter_mut().enumerate() {
            let mut each = [*sum; MAX_LANES];
            for (first, run) in k.runs(terms.clone()) {
                for (output, each) in (vector * S::LANES..len).zip(&mut each[..S::LANES]) {
                    let a = origin[A] + first[A] + output as isize * steps[A];
                    let b = origin[B] + first[B] + output as isize * steps[B];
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
            *sum = Lanes::totals(&each);
        }
    }

    /// # Safety
    /// There must be `len` outputs from `origin`, which no other thread uses.
    #[inline(always)]
    unsafe fn finish<S: Simd<T>, const PARTS: usize>(
        &self,
        origin: Offsets,
        len: usize,
        sums: &[Lanes<T, S, PARTS>],
    ) {
        let (&Product { c, bias, alpha, beta, activation, .. }, steps) =
            (self.direct.product, self.direct.along.strides);
        for (vector, sum) in sums.iter().enumerate() {
            let (at, simd) = ((vector * S::LANES) as isize, sum.simd);
            let (c, len) =
                (c.wrapping_offset(origin[C] + at * steps[C]), S::LANES.min(len - at as usize));
            let mut value = sum.scale(alpha);
            // SAFETY: these are elements of C and the bias, and C is read only if β is not 0.
            unsafe {
                if beta != [T::ZERO; 2] {
                    value = value.add(Lanes::load(simd, c, steps[C], len).scale(beta));
                }
                if let Some(bias) = bias {
                    let bias = bias.wrapping_offset(origin[BIAS] + at * steps[BIAS]);
                    if let Some(factors) = bias.factors {
                        let factors = Lanes::<T, S, 1>::load(simd, factors, steps[BIAS], len);
                        value.parts[0] = simd.mul(value.parts[0], factors.parts[0]);
                    }
                    value = value.add(Lanes::load(simd, bias.bias, steps[BIAS], len));
                }
                if activation == Activation::Relu {
                    value.parts[0] = simd.max(simd.splat(T::ZERO), value.parts[0]);
                }
                value.store(c, steps[C], len);
            }
        }
    }
}

impl<T: Real> Routine<T> for Chunks<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        // SAFETY: the argument is valid.
        unsafe {
            match self.direct.product.complex {
                None => self.compute::<S, 1>(simd),
                Some(_) => self.compute::<S, 2>(simd),
            }
        }
    }
}
