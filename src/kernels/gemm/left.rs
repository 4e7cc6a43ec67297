//! Reading A: where it lies if its terms are adjacent, and through a packed copy if not.

use super::arena::{Arena, fill};
use super::axes::{A, Table, count};
use super::block::{Holds, Job, Pass};
use super::complex;
use super::pieces::pieces;
use super::plan::{Access, Kernel, PACKED_ROWS};
use super::product::Product;
use super::strips::StripTable;
use super::sweep::{Panel, Sweep};
use super::tile::Run;
use super::transfer::{Dense, Transfer};
use crate::kernels::simd::{CACHE_LINE, Isa};
use crate::tensor::Real;

pub struct Left<'a, T> {
    rows: Table<'a>,
    steps: Table<'a>,
    packed: Option<Packed<'a, T>>,
}

/// Room for some rows of A, as panels that hold `width` rows side by side for each term.
struct Packed<'a, T> {
    first: *mut T,
    width: usize,
    strips: StripTable<'a>,
    steps: Table<'a>,
    /// How far apart each [`PACKED_ROWS`] are kept, or 0 if they take turns in one place.
    spacing: usize,
    holds: Holds<T>,
}

impl<'a, T: Real> Left<'a, T> {
    #[inline(always)]
    pub fn new(job: Job<'_, T>, height: usize, is_reused: bool, arena: &mut Arena<'a>) -> Self {
        let Job { product, plan, routines } = job;
        let steps = arena.take(if plan.kernel == Kernel::Dots { 0 } else { plan.depth });
        if plan.a == Access::InPlace {
            return Self { rows: arena.take(height), steps, packed: None };
        }
        // `matrixmultiply` needs one stride for all the rows.
        let width =
            if routines.isa == Isa::Portable { PACKED_ROWS } else { CACHE_LINE / size_of::<T>() };
        let (places, height) =
            (height.div_ceil(PACKED_ROWS), height.min(PACKED_ROWS).next_multiple_of(width));
        let len = height / width * Dense::<T>::panel_len(plan.depth, width);
        let spacing = if is_reused || places == 1 { len } else { 0 };
        let packed = Packed {
            first: arena.take_elements((places - 1) * spacing + len),
            spacing,
            holds: Holds(None),
            width,
            strips: StripTable::new(arena, &product.m, A, height, routines.lanes),
            steps: arena.take(plan.depth),
        };
        Self { rows: arena.take(height), steps, packed: Some(packed) }
    }

    /// Where the rows of a pass are in A.
    #[inline]
    pub fn rows(&mut self, pass: &Pass<'_, T>) -> &[isize] {
        pass.job.product.m.tabulate(A, pass.rows.start, &mut self.rows[..pass.rows.len()])
    }

    /// Multiplies the rows of a pass by the panels of B.
    ///
    /// # Safety
    /// The pass must be valid, and the panels be its own.
    #[inline]
    pub unsafe fn sweep(&mut self, pass: &Pass<'_, T>, panels: &[Panel<T>]) {
        let Pass { job: Job { product, plan, routines }, a, output, beta, is_last, .. } = *pass;
        let (Product { m, k, .. }, depth) = (product, pass.terms.len());
        let a_steps = k.tabulate(A, pass.terms.start, &mut self.steps[..depth]);
        let alpha = complex::real_factor(product.alpha);
        let sweep = Sweep {
            plan,
            routines,
            a,
            a_rows: &[],
            a_steps,
            a_runs: &[],
            panels,
            upcoming: None,
            output,
            alpha,
            beta,
            is_last,
        };
        let Some(Packed { first, width, ref mut strips, ref mut steps, spacing, ref mut holds }) =
            self.packed
        else {
            let a_rows = m.tabulate(A, pass.rows.start, &mut self.rows[..pass.rows.len()]);
            let run = Run { a: pass.terms.start as isize, b: 0, len: depth };
            let a_runs = if k.step(A) == Some(1) { &[run][..] } else { &[] };
            // SAFETY: the caller's promise.
            return unsafe { Sweep { a_rows, a_runs, ..sweep }.run() };
        };

        let dense = Dense::panels(first, depth, width, routines.lanes);
        let packed_steps = count(&mut steps[..depth], 0, width as isize);
        let panel_rows =
            |panel| (0..width).map(move |row| (panel * dense.panel_step + row) as isize);
        let packed_rows = fill(self.rows, (0..).flat_map(panel_rows));
        let is_packed = spacing > 0 && !holds.changes_to(a, &pass.rows, &pass.terms);
        for (place, rows) in pieces(0..pass.rows.len(), PACKED_ROWS).enumerate() {
            let first = first.wrapping_add(place * spacing);
            if !is_packed {
                let (start, end) = (pass.rows.start + rows.start, pass.rows.start + rows.end);
                let (strips, dense) =
                    (strips.cut(m, A, start..end, routines.lanes), Dense { first, ..dense });
                // SAFETY: these are rows and terms of A, and there is room for them.
                unsafe {
                    (routines.gather)(&Transfer {
                        strided: a.cast_mut(),
                        rows: a_steps,
                        strips,
                        dense,
                    })
                };
            }
            let (a_rows, output) = (&packed_rows[..rows.len()], output.part(rows));
            // SAFETY: the caller's promise, and the rows are now packed.
            unsafe { Sweep { a: first, a_rows, a_steps: packed_steps, output, ..sweep }.run() };
        }
    }
}
