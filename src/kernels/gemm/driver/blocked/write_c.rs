//! Writing C: in place if vectors fit its rows, and through a dense stage if not.

use std::ops::Range;

use super::pass::Setup;
use super::tiling::{Block, Tiling};
use crate::kernels::axes::{Axes, BIAS, C, Table, count};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::{PanelFormat, Stage, StripTable, Transfer, scale_block};
use crate::kernels::gemm::plan::Access;
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{BiasBlock, Output};
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::Arena;
use crate::kernels::simd::{CACHE_LINE, SimdReal};
use crate::kernels::tuning::blocked::{LEVEL2_OVER_STAGE, PACKED_ROWS};
use crate::tensor::Error;

pub struct WriterC<'a, T> {
    /// The most rows to take at once.
    pub height: usize,
    own: Tables<'a>,
    bias: Option<Tables<'a>>,
    /// With the step between its rows.
    stage: Option<(*mut T, usize, Tables<'a>)>,
}

struct Tables<'a> {
    rows: Table<'a>,
    strips: StripTable<'a>,
}

impl<'a, T: SimdReal> WriterC<'a, T> {
    #[inline(always)]
    pub fn new(setup: Setup<'_>, tiling: &Tiling, arena: &mut Arena<'a>) -> Self {
        let Setup { product, machine, plan } = setup;
        // An odd number of lines, so that the rows of a tile fall in different sets of the cache.
        let (width, per_line) = (tiling.width, CACHE_LINE / size_of::<T>());
        let step = if width > per_line { (width.div_ceil(per_line) | 1) * per_line } else { width };
        let height = tiling.height.min(match plan.c {
            Access::InPlace => usize::MAX,
            // After a single pass B is still packed for the next rows, so they can be few.
            Access::Packed if product.k.len() <= plan.depth => PACKED_ROWS,
            Access::Packed => {
                let room = machine.level2_bytes / LEVEL2_OVER_STAGE;
                (room / (step * size_of::<T>() * PACKED_ROWS)).max(1) * PACKED_ROWS
            }
        });
        let tables = |arena: &mut Arena<'a>, axes: &Axes, operand| Tables {
            rows: arena.take(height),
            strips: StripTable::new(arena, axes, operand, width, machine.lanes),
        };
        Self {
            height,
            own: tables(arena, &product.n, C),
            bias: product.finishes.then(|| tables(arena, &product.n, BIAS)),
            stage: (plan.c == Access::Packed).then(|| {
                (arena.take_elements(height * step), step, tables(arena, &Axes::new(), C))
            }),
        }
    }

    /// Gives `passes` some rows of the block at a time, and where to sum them. A β that is not real
    /// has been applied by then.
    ///
    /// # Safety
    /// The operands must be valid and those of the block's item, and the block be this thread's.
    #[inline]
    pub unsafe fn write(
        &mut self,
        Setup { product: Product { m, n, .. }, machine, .. }: Setup<'_>,
        &Operands { c, ref epilogue, .. }: &Operands<T>,
        block: &Block,
        mut passes: impl FnMut(Range<usize>, Output<'_, T>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (columns, lanes) = (&block.columns, machine.lanes);
        let strips = self.own.strips.cut(n, C, columns.clone(), lanes);
        let bias = self.bias.as_mut().filter(|_| epilogue.bias.is_some());
        let mut bias =
            bias.map(|it| (&mut it.rows, it.strips.cut(n, BIAS, columns.clone(), lanes)));
        for range in pieces(block.rows.clone(), self.height) {
            let rows = m.tabulate(C, range.start, &mut self.own.rows[..range.len()]);
            let bias = bias.as_mut().map_or_else(BiasBlock::default, |(table, strips)| BiasBlock {
                rows: m.tabulate(BIAS, range.start, &mut table[..range.len()]),
                strips: *strips,
            });
            let mut output = Output { c, rows, strips, bias, epilogue };
            let mut stage = Stage::None;
            if let Some((dense, step, ref mut tables)) = self.stage {
                output.c = dense;
                output.rows = count(&mut tables.rows[..range.len()], 0, step as isize);
                output.strips = tables.strips.adjacent(0..columns.len(), lanes);
                let format = PanelFormat::row_major(step);
                stage = Stage::Block(Transfer { strided: c, rows, strips, dense, format });
            }
            // SAFETY: the caller promises this part of C, which is initialised unless β is 0, and
            // `new` made room for it in the stage.
            unsafe {
                stage.around(epilogue.reads_c(), || {
                    if epilogue.beta[1] != T::ZERO {
                        scale_block(output.c, output.rows, output.strips, epilogue.beta);
                    }
                    passes(range, output)
                })?;
            }
        }
        Ok(())
    }
}
