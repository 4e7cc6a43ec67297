//! Reading B: packed into this thread's cache, unless that would cost more than it saves.

use std::mem::MaybeUninit;

use super::pass::{Contents, Pass, Setup};
use crate::kernels::axes::{B, Table, count};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::{Expand, Panel, PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::{AccessB, Kernel};
use crate::kernels::gemm::product::Product;
use crate::kernels::pieces::{fill, pieces};
use crate::kernels::runtime::Arena;
use crate::kernels::simd::{self, SimdReal};

pub struct ReaderB<'a, T> {
    rows: Table<'a>,
    strips: StripTable<'a>,
    panels: &'a mut [MaybeUninit<Panel>],
    packed: *mut T,
    contents: Contents<T>,
}

impl<'a, T: SimdReal> ReaderB<'a, T> {
    #[inline(always)]
    pub fn new(setup: Setup<'_>, width: usize, arena: &mut Arena<'a>) -> Self {
        let Setup { product: Product { n, k, .. }, machine, plan } = setup;
        let (is_packed, tile) = (plan.b == AccessB::Packed, plan.tiles.size.width);
        // The dense form has `rows` rows, with strips along `len` indices of `axes`.
        let (rows, axes, len, room) = match (plan.tiles.kernel, is_packed) {
            (Kernel::Dots, false) => (n.len(), k, 0, 0),
            (Kernel::Dots, true) => {
                let len = plan.depth.next_multiple_of(machine.lanes);
                (n.len(), k, len, n.len() * len)
            }
            (_, true) => {
                (plan.depth, n, width, PanelFormat::in_scratch::<T>(tile, plan.depth).len(width))
            }
            (_, false) => (0, n, 0, 0),
        };
        Self {
            rows: arena.take(rows),
            strips: StripTable::new(arena, axes, B, len, machine.lanes),
            panels: arena.take(width / tile),
            packed: arena.take_elements(room),
            contents: Contents(None),
        }
    }

    /// The panels of a pass, and the pointer that their offsets are from.
    ///
    /// # Safety
    /// The pass must be valid, and not for the dots kernel.
    #[inline]
    pub unsafe fn panels(&mut self, pass: &Pass<'_, T>) -> (*const T, &[Panel]) {
        let Pass { setup: Setup { product, machine, plan }, ref columns, ref terms, .. } = *pass;
        let (Product { n, k, .. }, Operands { b, conjugate, .. }) = (product, *pass.operands);
        let (width, lanes) = (plan.tiles.size.width, machine.lanes);
        if plan.b != AccessB::Packed {
            let panels = product.panels(terms.start, columns.clone(), [width, lanes]);
            return (b, fill(self.panels, panels));
        }

        let (dense, format) = (self.packed, PanelFormat::in_scratch::<T>(width, terms.len()));
        if self.contents.change_to(b, columns, terms) {
            let (strided, strips) = (b.cast_mut(), self.strips.cut(n, B, columns.clone(), lanes));
            if product.is_complex() {
                let table = &mut self.rows[..terms.len() / 2];
                let rows = k.without_fastest().tabulate(B, terms.start / 2, table);
                let even =
                    Transfer { strided, rows, strips, dense, format: format.every_other_term() };
                let (rows, columns, alpha) =
                    (terms.len(), columns.len(), pass.operands.epilogue.alpha);
                // SAFETY: these are terms and columns of a valid pass, and `new` made room for them.
                // The first routine gathers the even rows, which the second reads.
                unsafe {
                    even.gather();
                    simd::enter(&Expand { dense, format, rows, columns, conjugate, alpha });
                }
            } else {
                let rows = k.tabulate(B, terms.start, &mut self.rows[..terms.len()]);
                // SAFETY: these are terms and columns of a valid pass, and `new` made room for them.
                unsafe { Transfer { strided, rows, strips, dense, format }.gather() };
            }
        }
        let panels = pieces(columns.clone(), width).enumerate();
        (dense, fill(self.panels, panels.map(|(index, _)| format.panel(index, 0))))
    }

    /// The columns of a pass, each with its terms adjacent: a start, and an offset for each.
    ///
    /// # Safety
    /// The pass must be valid, and for the dots kernel.
    pub unsafe fn columns(&mut self, pass: &Pass<'_, T>) -> (*const T, &[isize]) {
        let Setup { product: Product { n, k, .. }, machine, plan } = pass.setup;
        let (b, terms) = (pass.operands.b, &pass.terms);
        if plan.b != AccessB::Packed {
            return (b.wrapping_add(terms.start), n.tabulate(B, 0, self.rows));
        }
        let (dense, step) = (self.packed, terms.len().next_multiple_of(machine.lanes));
        if self.contents.change_to(b, &pass.columns, terms) {
            let (rows, format) = (n.tabulate(B, 0, self.rows), PanelFormat::row_major(step));
            let strips = self.strips.cut(k, B, terms.clone(), machine.lanes);
            // SAFETY: these are columns and terms of a valid pass, and `new` made room for them.
            unsafe { Transfer { strided: b.cast_mut(), rows, strips, dense, format }.gather() };
        }
        (dense, count(self.rows, 0, step as isize))
    }
}
