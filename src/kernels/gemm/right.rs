//! Reading B: packed into this thread's cache, unless that would cost more than it saves.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::arena::{Arena, fill};
use super::axes::{B, Table, count};
use super::block::{Holds, Job, Pass};
use super::complex::Twist;
use super::pieces::pieces;
use super::plan::{Access, Kernel};
use super::product::{Product, Source};
use super::strips::StripTable;
use super::sweep::Panel;
use super::transfer::{Dense, Transfer};
use crate::tensor::Real;

pub struct Right<'a, T> {
    rows: Table<'a>,
    strips: StripTable<'a>,
    panels: &'a mut [MaybeUninit<Panel<T>>],
    packed: *mut T,
    holds: Holds<T>,
}

impl<'a, T: Real> Right<'a, T> {
    #[inline(always)]
    pub fn new(job: Job<'_, T>, width: usize, arena: &mut Arena<'a>) -> Self {
        let Job { product: Product { n, k, .. }, plan, routines } = job;
        // The dense form has `rows` rows, with strips along `len` indices of `axes`.
        let (rows, axes, len) = match (plan.kernel, plan.b) {
            (Kernel::Dots, Access::InPlace) => (n.len(), k, 0),
            (Kernel::Dots, Access::Copied) => {
                (n.len(), k, plan.depth.next_multiple_of(routines.lanes))
            }
            (_, Access::Copied) => (plan.depth, n, width),
            (_, Access::InPlace) => (0, n, 0),
        };
        Self {
            rows: arena.take(rows),
            strips: StripTable::new(arena, axes, B, len, routines.lanes),
            panels: arena.take(width / plan.tile_width),
            packed: arena
                .take_elements(rows * len + width / plan.tile_width * Dense::<T>::panel_len(0, 0)),
            holds: Holds(None),
        }
    }

    /// The panels of a pass.
    ///
    /// # Safety
    /// The pass must be valid, and for tiles.
    #[inline]
    pub unsafe fn panels(&mut self, pass: &Pass<'_, T>) -> &[Panel<T>] {
        let Job { product, plan, routines } = pass.job;
        let (Product { n, k, .. }, columns, terms) = (product, &pass.columns, &pass.terms);
        let (width, lanes) = (plan.tile_width, routines.lanes);
        let panels = pieces(columns.clone(), width);
        let packed = |first| Panel { first, step: width as isize, is_ragged: false };
        if let Source::Panels(rows) = product.source {
            let first =
                |panel: Range<usize>| pass.b.wrapping_add(panel.start * rows + terms.start * width);
            return fill(self.panels, panels.map(first).map(packed));
        }
        if let (Access::InPlace, Some(step)) = (plan.b, k.step(B)) {
            let in_place = |panel: Range<usize>| Panel {
                first: pass
                    .b
                    .wrapping_offset(n.locate(panel.start)[B] + terms.start as isize * step),
                step,
                is_ragged: routines.is_ragged(panel.len()),
            };
            return fill(self.panels, panels.map(in_place));
        }

        let dense = Dense::panels(self.packed, terms.len(), width, lanes);
        if self.holds.changes_to(pass.b, &pass.columns, &pass.terms) {
            let (strided, strips) =
                (pass.b.cast_mut(), self.strips.cut(n, B, columns.clone(), lanes));
            if let Some(conjugate) = product.complex {
                let rows = &mut self.rows[..terms.len() / 2];
                let rows = k.without_fastest().tabulate(B, terms.start / 2, rows);
                let even = Dense { row_step: 2 * width, ..dense };
                let (rows_in_all, columns, alpha) = (terms.len(), columns.len(), product.alpha);
                // SAFETY: these are terms and columns of B, and there is room for them.
                unsafe {
                    (routines.gather)(&Transfer { strided, rows, strips, dense: even });
                    (routines.twist)(&Twist {
                        packed: dense,
                        rows: rows_in_all,
                        columns,
                        conjugate,
                        alpha,
                    });
                }
            } else {
                let rows = k.tabulate(B, terms.start, &mut self.rows[..terms.len()]);
                // SAFETY: as above.
                unsafe { (routines.gather)(&Transfer { strided, rows, strips, dense }) };
            }
        }
        let first = |(index, _)| dense.first.wrapping_add(index * dense.panel_step).cast_const();
        fill(self.panels, panels.enumerate().map(first).map(packed))
    }

    /// The columns of a pass, each with its terms adjacent: a start, and an offset for each.
    ///
    /// # Safety
    /// The pass must be valid, and for dots.
    pub unsafe fn columns(&mut self, pass: &Pass<'_, T>) -> (*const T, &[isize]) {
        let Job { product: Product { n, k, .. }, plan, routines } = pass.job;
        if plan.b == Access::InPlace {
            return (pass.b.wrapping_add(pass.terms.start), n.tabulate(B, 0, self.rows));
        }
        let dense =
            Dense::row_major(self.packed, pass.terms.len().next_multiple_of(routines.lanes));
        if self.holds.changes_to(pass.b, &pass.columns, &pass.terms) {
            let (rows, strips) = (
                n.tabulate(B, 0, self.rows),
                self.strips.cut(k, B, pass.terms.clone(), routines.lanes),
            );
            // SAFETY: these are columns and terms of B, and there is room for them.
            unsafe {
                (routines.gather)(&Transfer { strided: pass.b.cast_mut(), rows, strips, dense })
            };
        }
        (self.packed, count(self.rows, 0, dense.row_step as isize))
    }
}
