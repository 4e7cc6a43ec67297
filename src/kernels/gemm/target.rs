//! Writing C: in place if vectors fit its rows, and through a dense stage if not.

use std::ops::Range;

use super::arena::Arena;
use super::axes::{Axes, BIAS, C, Offsets, Table, count};
use super::block::Job;
use super::complex;
use super::finish::Bias;
use super::pieces::pieces;
use super::plan::{Access, PACKED_ROWS};
use super::product::Product;
use super::schedule::{Block, Tiling};
use super::strips::StripTable;
use super::sweep::Output;
use super::transfer::{Dense, Transfer};
use crate::kernels::simd::{CACHE_LINE, level2_bytes};
use crate::tensor::Real;

pub struct Target<'a, T> {
    /// The most rows to take at once.
    pub height: usize,
    own: Tables<'a>,
    bias: Option<Tables<'a>>,
    stage: Option<(Dense<T>, Tables<'a>)>,
}

struct Tables<'a> {
    rows: Table<'a>,
    strips: StripTable<'a>,
}

impl<'a, T: Real> Target<'a, T> {
    #[inline(always)]
    pub fn new(job: Job<'_, T>, tiling: &Tiling, arena: &mut Arena<'a>) -> Self {
        let Job { product, plan, routines } = job;
        // An odd number of lines, so that the rows of a tile fall in different sets of the cache.
        let (width, per_line) = (tiling.width, CACHE_LINE / size_of::<T>());
        let stage_step =
            if width > per_line { (width.div_ceil(per_line) | 1) * per_line } else { width };
        let height = tiling.height.min(match plan.c {
            Access::InPlace => usize::MAX,
            // After a single pass B is still packed for the next rows, so they can be few.
            Access::Copied if product.k.len() <= plan.depth => PACKED_ROWS,
            Access::Copied => {
                (level2_bytes() / 4 / (stage_step * size_of::<T>() * PACKED_ROWS)).max(1)
                    * PACKED_ROWS
            }
        });
        let tables = |arena: &mut Arena<'a>, axes: &Axes, operand| Tables {
            rows: arena.take(height),
            strips: StripTable::new(arena, axes, operand, width, routines.lanes),
        };
        Self {
            height,
            own: tables(arena, &product.n, C),
            bias: product.bias.map(|_| tables(arena, &product.n, BIAS)),
            stage: (plan.c == Access::Copied).then(|| {
                (
                    Dense::row_major(arena.take_elements(height * stage_step), stage_step),
                    tables(arena, &Axes::new(), C),
                )
            }),
        }
    }

    /// Gives `passes` some rows of the block at a time, where to sum them, and the real β that is
    /// still to apply. Stops if that returns false.
    ///
    /// # Safety
    /// `c` and `origin` must be those of the block's item, and the block be this thread's.
    #[inline]
    pub unsafe fn write(
        &mut self,
        job: Job<'_, T>,
        c: *mut T,
        origin: Offsets,
        block: &Block,
        mut passes: impl FnMut(Range<usize>, Output<'_, T>, T) -> bool,
    ) -> bool {
        let Job {
            product: &Product { ref m, ref n, beta, activation, bias, .. }, routines, ..
        } = job;
        let (columns, lanes) = (&block.columns, routines.lanes);
        let strips = self.own.strips.cut(n, C, columns.clone(), lanes);
        let mut bias = bias.zip(self.bias.as_mut()).map(|(first, Tables { rows, strips })| {
            (first.wrapping_offset(origin[BIAS]), rows, strips.cut(n, BIAS, columns.clone(), lanes))
        });
        for range in pieces(block.rows.clone(), self.height) {
            let rows = m.tabulate(C, range.start, &mut self.own.rows[..range.len()]);
            let bias = bias.as_mut().map(|(first, table, strips)| Bias {
                first: *first,
                rows: m.tabulate(BIAS, range.start, &mut table[..range.len()]),
                strips: *strips,
            });
            let mut output = Output { c, rows, strips, bias, activation };
            let staging = self.stage.as_mut().map(|(dense, tables)| {
                output.c = dense.first;
                output.rows = count(&mut tables.rows[..range.len()], 0, dense.row_step as isize);
                output.strips = tables.strips.adjacent(0..columns.len(), lanes);
                Transfer { strided: c, rows, strips, dense: *dense }
            });

            // SAFETY: the caller's promise; the stage has room; C is initialised unless β is 0.
            unsafe {
                staging
                    .iter()
                    .filter(|_| beta != [T::ZERO; 2])
                    .for_each(|staging| (routines.gather)(staging));
                if beta[1] != T::ZERO {
                    complex::scale(output.c, output.rows, output.strips, beta);
                }
            }
            if !passes(range, output, complex::real_factor(beta)) {
                return false;
            }
            // SAFETY: as above, and the passes have written the whole stage.
            staging.inspect(|staging| unsafe { (routines.scatter)(staging) });
        }
        true
    }
}
