//! Reading a narrow A whose rows are even and whose terms are adjacent. Those stay so as its
//! rows are widened, which spares transposing them.

use super::pass::{Pass, Setup};
use crate::kernels::axes::{A, Axis, count};
use crate::kernels::gemm::pack::{Panel, padded};
use crate::kernels::gemm::ukernel::{RowsOfA, Terms};
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::Arena;
use crate::kernels::simd::SimdReal;

/// Room for the rows of one tile, which are used while they are in the nearest cache.
pub struct WidenerA<'a, T> {
    dense: *mut T,
    rows: &'a [isize],
}

impl<'a, T: SimdReal> WidenerA<'a, T> {
    pub fn new(Setup { plan, .. }: Setup<'a>, arena: &mut Arena<'a>) -> Self {
        let (step, height) = (padded(plan.depth, size_of::<T>()), plan.tiles.size.rows);
        Self {
            dense: arena.take_elements(height * step),
            rows: count(arena.take(height), 0, step as isize),
        }
    }

    /// # Safety
    /// The pass must be valid, and the panels be its own.
    pub unsafe fn multiply(&self, pass: &Pass<'_, T>, panels: (*const T, &[Panel])) {
        let Pass { setup: Setup { product, .. }, operands, rows, terms, .. } = pass;
        let widening = operands.forms[A].widening().expect("A is narrow");
        let (step, dense_step) = (product.m.even_run(A).0, self.rows[1]);
        for own in pieces(0..rows.len(), self.rows.len()) {
            let first = (rows.start + own.start) as isize * step + terms.start as isize;
            let axes =
                [Axis::copying(terms.len(), 1, 1), Axis::copying(own.len(), step, dense_step)];
            // SAFETY: these are the terms of some rows of a valid pass, and `new` made room for them.
            unsafe {
                widening.copy(
                    operands.offset([first, 0, 0, 0]).a,
                    self.dense,
                    &axes.into_iter().collect(),
                )
            };
            let terms = Terms::Adjacent { first: 0, len: terms.len() };
            let a = RowsOfA { first: self.dense, rows: &self.rows[..own.len()], terms };
            // SAFETY: the caller promises the pass and its panels, and these rows are now widened.
            unsafe { pass.kernel(a, own, panels).run() };
        }
    }
}
