//! Threads claim blocks of C, and make a pass over each for every run of terms.
//!
//! `docs/engine.md` draws the loop nest.

mod pass;
mod read_a;
mod read_b;
mod tiling;
mod write_c;

use std::ops::Range;

use crate::kernels::axes::C;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::plan::{Blocked, Kernel, Route};
use crate::kernels::gemm::ukernel::{Dots, Output};
use crate::kernels::pieces::{even_piece, pieces};
use crate::kernels::runtime::{Arena, Claims, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::{self, SimdReal};
use crate::tensor::Error;
use pass::{Pass, Setup};
use read_a::ReaderA;
use read_b::ReaderB;
use tiling::{Block, Tiling};
use write_c::WriterC;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    &Route { product, ref machine, .. }: &Route<'_>,
    plan: &Blocked,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let (setup, operands) = (Setup { product, machine, plan }, &operands.seen_by(product));
    let tiling = &Tiling::new(product, plan, || dispatcher.executor.parallelism());
    let claims = Claims::new(tiling.units);
    dispatcher.share(tiling.threads, || claims.is_exhausted(), &|| {
        Arena::with(Purpose::Blocks, Workspace::<T>::bytes(setup, tiling), |mut arena| {
            let mut workspace = Workspace::new(setup, tiling, &mut arena);
            // SAFETY: the caller promises valid operands, and each block is claimed by one thread.
            tiling.blocks(&claims).try_for_each(|block| unsafe {
                workspace.compute(setup, operands, &block, dispatcher)
            })
        })?
    })
}

pub fn scratch<T: SimdReal>(Route { product, machine, .. }: &Route<'_>, plan: &Blocked) -> Scratch {
    let (setup, largest) = (Setup { product, machine, plan }, Tiling::largest(product, plan));
    Scratch::of(Purpose::Blocks, Workspace::<T>::bytes(setup, &largest))
}

/// One thread's scratch for one product.
struct Workspace<'a, T> {
    a: ReaderA<'a, T>,
    b: ReaderB<'a, T>,
    c: WriterC<'a, T>,
}

impl<'a, T: SimdReal> Workspace<'a, T> {
    #[inline]
    fn bytes(setup: Setup<'_>, tiling: &Tiling) -> usize {
        let mut counter = Arena::counting();
        Self::new(setup, tiling, &mut counter);
        counter.used()
    }

    #[inline(always)]
    fn new(setup: Setup<'_>, tiling: &Tiling, arena: &mut Arena<'a>) -> Self {
        let (c, width) = (WriterC::new(setup, tiling, arena), setup.plan.width);
        let a = ReaderA::new(setup, c.height, tiling.width > width, arena);
        Self { a, b: ReaderB::new(setup, tiling.width.min(width), arena), c }
    }

    /// # Safety
    /// The operands must be valid. The setup and the block must be of the workspace's tiling, and no
    /// other thread may use the block's part of C.
    #[inline]
    unsafe fn compute(
        &mut self,
        setup @ Setup { product, machine, plan }: Setup<'_>,
        operands: &Operands<T>,
        block: &Block,
        dispatcher: &Dispatcher<'_>,
    ) -> Result<(), Error> {
        let (item, part, all_terms) = product.part_of(block.item);
        let mut origin = product.batch.locate(item);
        origin[C] += (part * product.outputs()) as isize;
        let operands = &operands.offset(origin);
        let width = even_piece(block.columns.len(), plan.width, plan.tiles.size.width);

        let passes = |rows: Range<usize>, output: Output<'_, T>| {
            // An empty sum still takes one pass, to scale C.
            let passes = all_terms.len().div_ceil(plan.depth.max(1)).max(1);
            for index in 0..passes {
                let start = all_terms.start + index * plan.depth;
                let terms = start..all_terms.end.min(start + plan.depth);
                let epilogue = &output.epilogue.for_pass(index, passes);
                for columns in pieces(block.columns.clone(), width) {
                    dispatcher.check_cancel()?;
                    let strip = |column: usize| machine.strips(column - block.columns.start);
                    let strips = strip(columns.start)..strip(columns.end);
                    let output = Output { epilogue, ..output }.with_strips(strips, machine.lanes);
                    let (rows, terms) = (rows.clone(), terms.clone());
                    let pass = Pass { setup, operands, rows, columns, terms, output };
                    // SAFETY: the pass is within the block, and the plan bounds its terms and columns.
                    unsafe {
                        match plan.tiles.kernel {
                            Kernel::Tile | Kernel::Axpy => {
                                self.a.multiply(&pass, self.b.panels(&pass))
                            }
                            Kernel::Dots => dots(&pass, &mut self.a, &mut self.b),
                        }
                    }
                }
            }
            Ok(())
        };
        // SAFETY: the caller promises the block to this thread, and these are its item's operands.
        unsafe { self.c.write(setup, operands, block, passes) }
    }
}

/// # Safety
/// The pass must be valid, and for the dots kernel.
unsafe fn dots<T: SimdReal>(pass: &Pass<'_, T>, a: &mut ReaderA<'_, T>, b: &mut ReaderB<'_, T>) {
    let Pass { operands, output, terms, .. } = pass;
    // SAFETY: the caller promises a valid pass for dots.
    let (b, b_columns) = unsafe { b.columns(pass) };
    let (a_rows, a, depth) = (a.rows(pass), operands.a.wrapping_add(terms.start), terms.len());
    let (c, c_rows) = (output.c.wrapping_offset(output.strips.strips[0].offset), output.rows);
    let scales = output.epilogue.real_scales();
    // SAFETY: the plan chose dots because A's terms are adjacent, and one strip holds a row.
    unsafe {
        simd::enter(&Dots { a, a_rows, b, b_columns, depth, c, c_rows, scales });
        output.finish();
    }
}
