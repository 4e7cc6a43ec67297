//! What one thread does with a block: a pass over it for each run of terms.

use std::ops::Range;

use super::arena::{Arena, Purpose};
use super::axes::{A, B, C};
use super::dots::Dots;
use super::left::Left;
use super::pieces::{even_piece, pieces};
use super::plan::{Kernel, Plan};
use super::product::Product;
use super::right::Right;
use super::routines::Routines;
use super::schedule::{Block, Tiling};
use super::sweep::Output;
use super::target::Target;
use crate::tensor::{Error, Real};

/// A valid product, its plan, and routines that the CPU can run.
#[derive(Clone, Copy)]
pub struct Job<'a, T: 'static> {
    pub product: &'a Product<T>,
    pub plan: &'a Plan,
    pub routines: &'a Routines<T>,
}

/// Some terms of the sum, added to a part of a block. It is valid if it lies within a block that
/// this thread has claimed, and is no larger than the workspace was made for.
pub struct Pass<'a, T: 'static> {
    pub job: Job<'a, T>,
    /// Of this item of the batch.
    pub a: *const T,
    pub b: *const T,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub terms: Range<usize>,
    pub output: Output<'a, T>,
    pub beta: T,
    pub is_last: bool,
}

/// Which item, rows or columns, and terms of a factor are packed, so that passes can share them.
pub struct Holds<T>(pub Option<(*const T, Range<usize>, Range<usize>)>);

impl<T> Holds<T> {
    /// Says whether these are not what is held, and notes them as held.
    #[inline]
    pub fn changes_to(
        &mut self,
        item: *const T,
        kept: &Range<usize>,
        terms: &Range<usize>,
    ) -> bool {
        let wanted = Some((item, kept.clone(), terms.clone()));
        std::mem::replace(&mut self.0, wanted.clone()) != wanted
    }
}

/// One thread's scratch for one product.
pub struct Workspace<'a, T: 'static> {
    job: Job<'a, T>,
    left: Left<'a, T>,
    right: Right<'a, T>,
    target: Target<'a, T>,
}

impl<'a, T: Real> Workspace<'a, T> {
    #[inline]
    pub fn with(
        job: Job<'_, T>,
        tiling: &Tiling,
        body: impl FnOnce(&mut Workspace<'_, T>),
    ) -> Result<(), Error> {
        Arena::with(Purpose::Blocks, Workspace::bytes(job, tiling), |arena| {
            body(&mut Workspace::new(job, tiling, &mut arena.shorten()))
        })
    }

    #[inline]
    pub fn bytes(job: Job<'_, T>, tiling: &Tiling) -> usize {
        let mut counter = Arena::counting();
        Workspace::new(job, tiling, &mut counter);
        counter.used()
    }

    #[inline(always)]
    fn new(job: Job<'a, T>, tiling: &Tiling, arena: &mut Arena<'a>) -> Self {
        let target = Target::new(job, tiling, arena);
        Self {
            job,
            left: Left::new(job, target.height, tiling.width > job.plan.width, arena),
            right: Right::new(job, tiling.width.min(job.plan.width), arena),
            target,
        }
    }

    /// Returns false if it stopped because `is_cancelled` said so.
    ///
    /// # Safety
    /// The block must be of the workspace's tiling, and no other thread may use its part of C.
    #[inline]
    pub unsafe fn compute(&mut self, block: &Block, is_cancelled: &impl Fn() -> bool) -> bool {
        let Self { job, left, right, target } = self;
        let Job { product, plan, routines } = *job;
        let (item, part, all_terms) = product.part_of(block.item);
        let origin = product.batch.locate(item);
        let (a, b) = (product.a.wrapping_offset(origin[A]), product.b.wrapping_offset(origin[B]));
        let c = product.c.wrapping_offset(origin[C]).wrapping_add(part * product.outputs());

        let passes = |rows: Range<usize>, output: Output<'_, T>, mut beta| {
            // An empty sum still takes one pass, to scale C.
            for terms in
                pieces(all_terms.clone(), plan.depth).chain(all_terms.is_empty().then_some(0..0))
            {
                let is_last = terms.is_empty() || terms.end == all_terms.end;
                let first = block.columns.start;
                for columns in pieces(
                    block.columns.clone(),
                    even_piece(block.columns.len(), plan.width, plan.tile_width),
                ) {
                    if is_cancelled() {
                        return false;
                    }
                    let output = output.columns(
                        routines.strips(columns.start - first)
                            ..routines.strips(columns.end - first),
                        routines.lanes,
                    );
                    let (rows, terms) = (rows.clone(), terms.clone());
                    let pass =
                        Pass { job: *job, a, b, rows, columns, terms, output, beta, is_last };
                    // SAFETY: the pass is within the block, and the plan bounds its terms and columns.
                    unsafe { pass.run(left, right) };
                }
                beta = T::ONE;
            }
            true
        };
        // SAFETY: the caller's promise.
        unsafe { target.write(*job, c, origin, block, passes) }
    }
}

impl<T: Real> Pass<'_, T> {
    /// # Safety
    /// The pass must be valid.
    #[inline]
    unsafe fn run(&self, left: &mut Left<'_, T>, right: &mut Right<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.job.plan.kernel {
                Kernel::Tiles | Kernel::Stream => left.sweep(self, right.panels(self)),
                Kernel::Dots => self.dots(left, right),
            }
        }
    }

    /// # Safety
    /// The pass must be valid.
    unsafe fn dots(&self, left: &mut Left<'_, T>, right: &mut Right<'_, T>) {
        let Self { job: Job { product, routines, .. }, output, beta, .. } = *self;
        // SAFETY: the caller's promise.
        let (b, b_columns) = unsafe { right.columns(self) };
        let dots = Dots {
            a: self.a.wrapping_add(self.terms.start),
            a_rows: left.rows(self),
            b,
            b_columns,
            depth: self.terms.len(),
            c: output.c,
            c_rows: output.rows,
            c_strip: output.strips.strips[0],
            alpha: product.alpha[0],
            beta,
            group: routines.dot_columns,
        };
        // SAFETY: the plan chose dots because A's terms are adjacent, and one strip holds a row.
        unsafe {
            (routines.dots)(&dots);
            if self.is_last {
                output.finish(routines);
            }
        }
    }
}
