//! Reading A: where it lies if its terms are adjacent, and through a packed copy if not.

use super::pass::{Contents, Pass, Setup};
use crate::kernels::axes::{A, Table, count};
use crate::kernels::gemm::pack::{Panel, PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::Access;
use crate::kernels::gemm::ukernel::{RowsOfA, Terms};
use crate::kernels::pieces::{fill, pieces};
use crate::kernels::runtime::Arena;
use crate::kernels::simd::{CACHE_LINE, SimdReal};
use crate::kernels::tuning::blocked::PACKED_ROWS;

pub struct ReaderA<'a, T> {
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
    contents: Contents<T>,
}

impl<'a, T: SimdReal> ReaderA<'a, T> {
    #[inline(always)]
    pub fn new(setup: Setup<'a>, height: usize, is_reused: bool, arena: &mut Arena<'a>) -> Self {
        let Setup { product, machine, plan, a_rows } = setup;
        let (steps, height) = (arena.take(plan.depth), height * product.unit as usize);
        if plan.a == Access::InPlace {
            return Self { rows: arena.take(height), steps, packed: None };
        }
        let width = CACHE_LINE / size_of::<T>();
        let (places, height) =
            (height.div_ceil(PACKED_ROWS), height.min(PACKED_ROWS).next_multiple_of(width));
        let len = PanelFormat::in_scratch::<T>(width, plan.depth).len(height);
        let spacing = if is_reused || places == 1 { len } else { 0 };
        let packed = Packed {
            first: arena.take_elements((places - 1) * spacing + len),
            width,
            strips: StripTable::new(arena, Some((a_rows, A)), height, machine.lanes),
            steps: arena.take(plan.depth),
            spacing,
            contents: Contents(None),
        };
        Self { rows: arena.take(height), steps, packed: Some(packed) }
    }

    /// Multiplies the rows of a pass by the panels of B, and the pointer that their offsets are from.
    ///
    /// # Safety
    /// The pass must be valid, and the panels be its own.
    #[inline]
    pub unsafe fn multiply(&mut self, pass: &Pass<'_, T>, panels: (*const T, &[Panel])) {
        let Setup { product, a_rows, .. } = pass.setup;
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
            // SAFETY: the caller promises the pass and its panels, and these are its offsets in A.
            return unsafe {
                pass.kernel(RowsOfA { first, rows, terms }, 0..pass.rows.len(), panels).run()
            };
        };

        let steps = product.k.tabulate(A, pass.terms.start, &mut self.steps[..depth]);
        let format = PanelFormat::in_scratch::<T>(packed.width, depth);
        let packed_steps = count(&mut packed.steps[..depth], 0, format.panel(0, 0).step);
        let panel_rows = |panel| (format.panel(panel, 0).offset..).take(format.width());
        let packed_rows = fill(self.rows, (0..).flat_map(panel_rows));
        let is_packed =
            packed.spacing > 0 && !packed.contents.change_to(first, &pass.rows, &pass.terms);
        for (place, rows) in pieces(0..height, PACKED_ROWS).enumerate() {
            let dense = packed.first.wrapping_add(place * packed.spacing);
            if !is_packed {
                let (strided, strips) =
                    (first.cast_mut(), packed.strips.cut(start + rows.start..start + rows.end));
                let transfer = Transfer { strided, rows: steps, strips, dense, format, unit };
                // SAFETY: these are rows and terms of a valid pass, and `new` made room for them.
                unsafe { transfer.gather_with(pass.operands.forms[A].widening()) };
            }
            let own = rows.start / unit..rows.end / unit;
            let (rows, terms) = (&packed_rows[..rows.len()], Terms::Listed(packed_steps));
            // SAFETY: the caller promises the pass and its panels, and these rows are now packed.
            unsafe { pass.kernel(RowsOfA { first: dense, rows, terms }, own, panels).run() };
        }
    }
}
