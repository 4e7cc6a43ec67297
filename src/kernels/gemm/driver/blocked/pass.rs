//! What the readers and the writer are told of the work at hand.

use std::ops::Range;

use crate::kernels::axes::Axes;
use crate::kernels::gemm::driver::macro_kernel::MacroKernel;
use crate::kernels::gemm::form::Piece;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::Panel;
use crate::kernels::gemm::plan::{Blocked, Machine};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{Output, RowsOfA};
use crate::kernels::simd::SimdReal;

/// The parts of a blocked route.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub product: &'a Product,
    pub machine: &'a Machine,
    pub plan: &'a Blocked,
    /// The rows of A, with one for each part of a complex element.
    pub a_rows: &'a Axes,
}

/// Some terms of the sum, added to a part of a block. It is valid if the operands are, it lies
/// within a block that this thread has claimed, and it is no larger than the workspace was made for.
pub struct Pass<'a, T> {
    pub setup: Setup<'a>,
    /// Of this item of the batch.
    pub operands: &'a Operands<T>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub terms: Range<usize>,
    pub output: Output<'a, T>,
}

impl<'a, T: SimdReal> Pass<'a, T> {
    /// For some of its rows, which count from its first. The panels' offsets are from `b`.
    #[inline]
    pub fn kernel(
        &self,
        a: RowsOfA<'a, T>,
        rows: Range<usize>,
        (b, panels): (*const T, &'a [Panel]),
    ) -> MacroKernel<'a, T> {
        let Setup { product, plan, .. } = self.setup;
        let first = (self.rows.start + rows.start) as isize * product.unit;
        MacroKernel {
            diagonal: plan.is_mirrored.then(|| first - self.columns.start as isize),
            tiles: &plan.tiles,
            a,
            a_ahead: a.rows,
            b,
            panels,
            b_next: None,
            output: self.output.with_rows(rows),
            complex: self.operands.complex(product),
            adds: self.terms.start > 0,
        }
    }

    /// Its part of a coded B.
    #[inline]
    pub fn piece(&self) -> Piece {
        let (columns, terms) = (self.columns.clone(), self.terms.clone());
        Piece { origin: self.operands.b.addr(), columns, terms }
    }
}

/// Which item, rows or columns, and terms of a factor a buffer holds, so that passes can share them.
pub struct Contents<T>(pub Option<(*const T, Range<usize>, Range<usize>)>);

impl<T> Contents<T> {
    /// Says whether these are not what is held, and notes them as held.
    #[inline]
    pub fn change_to(&mut self, item: *const T, kept: &Range<usize>, terms: &Range<usize>) -> bool {
        let wanted = Some((item, kept.clone(), terms.clone()));
        std::mem::replace(&mut self.0, wanted.clone()) != wanted
    }
}
