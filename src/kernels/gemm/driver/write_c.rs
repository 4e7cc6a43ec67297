//! Writing C: in place where a kernel can, and through a dense stage where not.

use std::ops::Range;

use crate::kernels::axes::{Axes, BIAS, C, Table, count};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::{PanelFormat, StripTable, Transfer, padded};
use crate::kernels::gemm::plan::Access;
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{Grid, Output};
use crate::kernels::runtime::Arena;
use crate::kernels::simd::SimdReal;
use crate::tensor::Error;

pub struct WriterC<'a, T> {
    m: &'a Axes,
    unit: usize,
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
    /// Between the rows of a stage, which have whole vectors.
    #[inline]
    pub fn stage_step(width: usize, lanes: usize) -> usize {
        padded(width.next_multiple_of(lanes), size_of::<T>())
    }

    /// For up to `height` of the rows `m`, and `width` of the columns `n`, which count real numbers.
    #[inline(always)]
    pub fn new(
        product: &Product,
        [(m, height), (n, width)]: [(&'a Axes, usize); 2],
        (access, lanes): (Access, usize),
        arena: &mut Arena<'a>,
    ) -> Self {
        let tables = |arena: &mut Arena<'a>, columns| Tables {
            rows: arena.take(height),
            strips: StripTable::new(arena, columns, width, lanes),
        };
        let step = Self::stage_step(width, lanes);
        Self {
            m,
            unit: product.unit as usize,
            own: tables(arena, Some((n, C))),
            bias: product.finishes.then(|| tables(arena, Some((n, BIAS)))),
            stage: (access == Access::Packed)
                .then(|| (arena.take_elements(height * step), step, tables(arena, None))),
        }
    }

    /// Tells `sum` where to sum and finish these rows and columns, and then puts them in their place.
    ///
    /// # Safety
    /// The operands must be valid for them, and no other thread may use them. They must be no more than
    /// `new` was told, and `sum` must write them all.
    #[inline]
    pub unsafe fn write(
        &mut self,
        &Operands { c, ref epilogue, .. }: &Operands<T>,
        [rows, columns]: [Range<usize>; 2],
        sum: impl FnOnce(Output<'_, T>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        fn grid<'a>(
            it: &'a mut Tables<'_>,
            m: &Axes,
            operand: usize,
            [rows, columns]: [Range<usize>; 2],
        ) -> Grid<'a> {
            let rows = m.tabulate(operand, rows.start, &mut it.rows[..rows.len()]);
            Grid { rows, strips: it.strips.cut(columns) }
        }
        let block = [rows.clone(), columns.clone()];
        let own = grid(&mut self.own, self.m, C, block.clone());
        let bias = self.bias.as_mut().filter(|_| epilogue.bias.is_some());
        let bias = bias.map_or_else(Grid::default, |it| grid(it, self.m, BIAS, block));
        let Some((dense, step, ref mut tables)) = self.stage else {
            return sum(Output { c, own, bias, home: None, epilogue });
        };
        let rows = count(&mut tables.rows[..rows.len()], 0, step as isize);
        let stage = Grid { rows, strips: tables.strips.cut(0..columns.len()) };
        sum(Output { c: dense, own: stage, bias, home: Some((c, own)), epilogue })?;
        let (Grid { rows, strips }, format) = (own, PanelFormat::row_major(step));
        // SAFETY: the caller promises this part of C, and that `sum` has filled the stage.
        unsafe { Transfer { strided: c, rows, strips, dense, format, unit: self.unit }.scatter() };
        Ok(())
    }
}
