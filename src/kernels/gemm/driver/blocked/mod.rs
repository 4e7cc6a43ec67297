//! Threads claim blocks of C, and make a pass over each for every run of terms.
//!
//! `docs/engine.md` draws the loop nest.

mod mirror;
mod pass;
mod read_a;
mod read_b;
mod read_coded;
mod tiling;
mod widen_a;

use std::ops::Range;

use super::write_c::WriterC;
use crate::kernels::axes::Axes;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::plan::{Access, AccessB, Blocked, Route};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{Epilogue, Output};
use crate::kernels::pieces::{even_piece, pieces};
use crate::kernels::runtime::{Arena, Claims, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::blocked::{LEVEL2_OVER_STAGE, PACKED_ROWS};
use crate::tensor::Error;
use pass::{Pass, Setup};
use read_a::ReaderA;
use read_b::ReaderB;
use read_coded::ReaderCoded;
use tiling::{Block, Tiling};
use widen_a::WidenerA;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    &Route { product, ref machine, .. }: &Route<'_>,
    plan: &Blocked,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let setup = Setup { product, machine, plan, a_rows: &rows_of_a(product) };
    let operands = &operands.seen_by(product);
    let tiling = &Tiling::new(product, plan, || dispatcher.executor.parallelism());
    let claims = Claims::new(tiling.units);
    dispatcher.share(tiling.threads, || claims.is_exhausted(), &|| {
        Arena::with(Purpose::Blocks, Workspace::<T>::bytes(setup, tiling), |arena| {
            let mut workspace = Workspace::new(setup, tiling, &mut { arena });
            // SAFETY: the caller promises valid operands, and each block is claimed by one thread.
            tiling.blocks(&claims).try_for_each(|block| unsafe {
                workspace.compute(setup, operands, &block, dispatcher)
            })
        })?
    })?;
    // SAFETY: the caller promises valid operands, and the plan mirrors only where C lies as it must.
    if plan.is_mirrored { unsafe { mirror::mirror(product, operands, dispatcher) } } else { Ok(()) }
}

pub fn scratch<T: SimdReal>(Route { product, machine, .. }: &Route<'_>, plan: &Blocked) -> Scratch {
    let setup = Setup { product, machine, plan, a_rows: &rows_of_a(product) };
    Scratch::of(Purpose::Blocks, Workspace::<T>::bytes(setup, &Tiling::largest(product, plan)))
}

#[inline]
fn rows_of_a(product: &Product) -> Axes {
    let mut rows = product.m.clone();
    rows.spell_out(product.unit, [1, 0, 0, 0]);
    rows
}

/// One thread's scratch for one product.
struct Workspace<'a, T> {
    /// The most rows to take at once.
    height: usize,
    factors: Readers<'a, T>,
    c: WriterC<'a, T>,
}

enum Readers<'a, T> {
    Tiles(ReaderA<'a, T>, ReaderB<'a, T>),
    Widened(WidenerA<'a, T>, ReaderB<'a, T>),
    Coded(ReaderCoded<'a, T>),
}

impl<'a, T: SimdReal> Workspace<'a, T> {
    #[inline]
    fn bytes(setup: Setup<'a>, tiling: &Tiling) -> usize {
        let mut counter = Arena::counting();
        Self::new(setup, tiling, &mut counter);
        counter.used()
    }

    #[inline(always)]
    fn new(
        setup: Setup<'a>,
        &Tiling { height, width, .. }: &Tiling,
        arena: &mut Arena<'a>,
    ) -> Self {
        let Setup { product, machine, plan, .. } = setup;
        let height = height.min(match plan.c {
            Access::InPlace => usize::MAX,
            // After a single pass B is still packed for the next rows, so they can be few.
            Access::Packed if product.k.len() <= plan.depth => PACKED_ROWS,
            Access::Packed => {
                let row = WriterC::<T>::stage_step(width, machine.lanes) * size_of::<T>();
                (machine.level2_bytes / LEVEL2_OVER_STAGE / (row * PACKED_ROWS)).max(1)
                    * PACKED_ROWS
            }
        });
        let block = [(&product.m, height), (&product.n, width)];
        // Only products of `f32` have narrow factors, so the others need no code for them.
        let is_single = size_of::<T>() == size_of::<f32>();
        let factors = if is_single && plan.b == AccessB::Coded {
            Readers::Coded(ReaderCoded::new(setup, height, arena))
        } else {
            let b = ReaderB::new(setup, width.min(plan.width), arena);
            match is_single && plan.widens_rows {
                true => Readers::Widened(WidenerA::new(setup, arena), b),
                false => Readers::Tiles(ReaderA::new(setup, height, width > plan.width, arena), b),
            }
        };
        Self { height, factors, c: WriterC::new(product, block, (plan.c, machine.lanes), arena) }
    }

    /// # Safety
    /// The operands must be valid. The setup and the block must be of the workspace's tiling, and no
    /// other thread may use the block's part of C.
    #[inline]
    unsafe fn compute(
        &mut self,
        setup @ Setup { product, machine, plan, .. }: Setup<'_>,
        operands: &Operands<T>,
        block: &Block,
        dispatcher: &Dispatcher<'_>,
    ) -> Result<(), Error> {
        let (operands, all) = (&operands.offset(product.batch.locate(block.item)), product.k.len());
        let width = even_piece(block.columns.len(), plan.width, plan.tiles.size.width);
        let (unit, Range { start, end }) = (product.unit as usize, block.rows.clone());
        let rows = start..if plan.is_mirrored { end.min(block.columns.end / unit) } else { end };
        let mut passes = |rows: &Range<usize>, output: Output<'_, T>| {
            // An empty sum still takes one pass, to scale C.
            for start in (0..all.max(1)).step_by(plan.depth.max(1)) {
                let terms = start..all.min(start + plan.depth);
                let epilogue = if terms.end == all { output.epilogue } else { &Epilogue::PLAIN };
                for columns in pieces(block.columns.clone(), width) {
                    if plan.is_mirrored && columns.end <= rows.start * unit {
                        continue;
                    }
                    dispatcher.check_cancel()?;
                    let strip = |column: usize| machine.strips(column - block.columns.start);
                    let strips = strip(columns.start)..strip(columns.end);
                    let output = Output { epilogue, ..output }.with_strips(strips, machine.lanes);
                    let (rows, terms) = (rows.clone(), terms.clone());
                    let pass = Pass { setup, operands, rows, columns, terms, output };
                    // SAFETY: the pass is within the block, and the plan bounds its terms and columns.
                    unsafe {
                        match &mut self.factors {
                            Readers::Tiles(a, b) => a.multiply(&pass, b.panels(&pass)),
                            Readers::Widened(a, b) => a.multiply(&pass, b.panels(&pass)),
                            Readers::Coded(reader) => reader.multiply(&pass),
                        }
                    }
                }
            }
            Ok(())
        };
        pieces(rows, self.height).try_for_each(|rows| {
            let own = [rows.clone(), block.columns.clone()];
            // SAFETY: the caller promises the block to this thread, and these are its item's operands.
            unsafe { self.c.write(operands, own, |output| passes(&rows, output)) }
        })
    }
}
