//! Reading A: where it lies if its terms are adjacent, and through a packed copy if not.

use super::pass::{Contents, Pass, Setup};
use crate::kernels::axes::{A, Table, count};
use crate::kernels::gemm::driver::write_c::WriterC;
use crate::kernels::gemm::pack::{Panel, PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::Access;
use crate::kernels::gemm::ukernel::{RowsOfA, Terms};
use crate::kernels::pieces::{fill, pieces};
use crate::kernels::runtime::Arena;
use crate::kernels::simd::{CACHE_LINE, SimdReal};
use crate::kernels::tuning::blocked::PACKED_ROWS;
use crate::kernels::tuning::prefetch::A_BYTES_AHEAD;

pub struct ReaderA<'a, T> {
    rows: Table<'a>,
    steps: Table<'a>,
    ahead: Table<'a>,
    packed: Option<Packed<'a, T>>,
}

/// Room for some rows of A.
struct Packed<'a, T> {
    first: *mut T,
    /// Of the terms if those are adjacent in the copy, and else of the rows.
    strips: StripTable<'a>,
    /// The offsets in A of whichever those are not.
    sources: Table<'a>,
    /// How far apart each [`PACKED_ROWS`] are kept, or 0 if they take turns in one place.
    spacing: usize,
    contents: Contents<T>,
}

impl<'a, T: SimdReal> ReaderA<'a, T> {
    #[inline(always)]
    pub fn new(setup: Setup<'a>, height: usize, is_reused: bool, arena: &mut Arena<'a>) -> Self {
        let Setup { product, machine, plan, a_rows } = setup;
        let (steps, height) = (arena.take(plan.depth), height * product.unit as usize);
        if plan.a == Access::InPlace {
            let with_next_tile = height + plan.tiles.size.rows * product.unit as usize;
            let ahead = arena.take(if plan.reads_across { with_next_tile } else { 0 });
            return Self { rows: arena.take(height), steps, ahead, packed: None };
        }
        let (places, height) = (height.div_ceil(PACKED_ROWS), height.min(PACKED_ROWS));
        let format = Self::format(setup, plan.depth);
        let (len, along, [across, down]) = match plan.packs_terms {
            true => (format.row(0, height), &product.k, [plan.depth, height]),
            false => (format.len(height), a_rows, [height, plan.depth]),
        };
        let spacing = if is_reused || places == 1 { len } else { 0 };
        let packed = Packed {
            first: arena.take_elements((places - 1) * spacing + len),
            strips: StripTable::new(arena, Some((along, A)), across, machine.lanes),
            sources: arena.take(down),
            spacing,
            contents: Contents(None),
        };
        Self { rows: arena.take(height), steps, ahead: &mut [], packed: Some(packed) }
    }

    /// Rows with their terms adjacent, or else panels that hold a cache line of rows for each term.
    #[inline]
    fn format(Setup { plan, machine, .. }: Setup<'_>, depth: usize) -> PanelFormat {
        match plan.packs_terms {
            true => PanelFormat::row_major(WriterC::<T>::stage_step(depth, machine.lanes)),
            false => PanelFormat::in_scratch::<T>(CACHE_LINE / size_of::<T>(), depth),
        }
    }

    /// What to prefetch for each of these adjacent rows, and then for the next pass. Tiles prefetch once for a line's worth
    /// of terms, and here each term has a line of its own. So the rows of a line take one of those terms each.
    #[inline]
    fn ahead(rows: &[isize], step: isize, depth: usize) -> impl Iterator<Item = isize> {
        let at = move |row: isize, term: usize| row.wrapping_add(step.wrapping_mul(term as isize));
        let next_pass = rows.iter().cycle().map(move |&row| at(row, depth));
        let later = rows.iter().copied().chain(next_pass).skip(A_BYTES_AHEAD / size_of::<T>());
        later.enumerate().map(move |(index, row)| at(row, index % (CACHE_LINE / size_of::<T>())))
    }

    /// Multiplies the rows of a pass by the panels of B, and the pointer that their offsets are from.
    ///
    /// # Safety
    /// The pass must be valid, and the panels be its own.
    #[inline]
    pub unsafe fn multiply(&mut self, pass: &Pass<'_, T>, panels: (*const T, &[Panel])) {
        let Setup { product, plan, a_rows, .. } = pass.setup;
        let (first, depth, unit) = (pass.operands.a, pass.terms.len(), product.unit as usize);
        let (start, height) = (pass.rows.start * unit, pass.rows.len() * unit);
        let Some(packed) = &mut self.packed else {
            let rows = a_rows.tabulate(A, start, &mut self.rows[..height]);
            let terms = match product.k.step(A) {
                Some(1) => Terms::Adjacent { first: pass.terms.start as isize, len: depth },
                _ => {
                    Terms::Listed(product.k.tabulate(A, pass.terms.start, &mut self.steps[..depth]))
                }
            };
            let mut kernel =
                pass.kernel(RowsOfA { first, rows, terms }, 0..pass.rows.len(), panels);
            if plan.reads_across {
                kernel.a_ahead =
                    fill(self.ahead, Self::ahead(rows, product.k.even_run(A).0, depth));
            }
            // SAFETY: the caller promises the pass and its panels, and these are its offsets in A.
            return unsafe { kernel.run() };
        };

        let format = Self::format(pass.setup, depth);
        let step = format.panel(0, 0).step;
        let (packed_rows, terms) = if plan.packs_terms {
            (count(self.rows, 0, step), Terms::Adjacent { first: 0, len: depth })
        } else {
            let panel_rows = |panel| (format.panel(panel, 0).offset..).take(format.width());
            let steps = count(&mut self.steps[..depth], 0, step);
            (fill(self.rows, (0..).flat_map(panel_rows)), Terms::Listed(steps))
        };
        let is_packed =
            packed.spacing > 0 && !packed.contents.change_to(first, &pass.rows, &pass.terms);
        for (place, rows) in pieces(0..height, PACKED_ROWS).enumerate() {
            let dense = packed.first.wrapping_add(place * packed.spacing);
            if !is_packed {
                let (own, terms) = (start + rows.start..start + rows.end, pass.terms.clone());
                let (axes, [across, down], unit) = match plan.packs_terms {
                    true => (a_rows, [terms, own], 1),
                    false => (&product.k, [own, terms], unit),
                };
                let rows = axes.tabulate(A, down.start, &mut packed.sources[..down.len()]);
                let (strided, strips) = (first.cast_mut(), packed.strips.cut(across));
                let transfer = Transfer { strided, rows, strips, dense, format, unit };
                // SAFETY: these are rows and terms of a valid pass, and `new` made room for them.
                unsafe { transfer.gather_with(pass.operands.forms[A].widening()) };
            }
            let (own, rows) = (rows.start / unit..rows.end / unit, &packed_rows[..rows.len()]);
            // SAFETY: the caller promises the pass and its panels, and these rows are now packed.
            unsafe { pass.kernel(RowsOfA { first: dense, rows, terms }, own, panels).run() };
        }
    }
}
