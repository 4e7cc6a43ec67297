//! Reading A: where it lies if its terms are adjacent, and through a packed copy if not.

use super::pass::{Contents, Pass, Setup};
use crate::kernels::axes::{A, Table, count};
use crate::kernels::gemm::driver::macro_kernel::MacroKernel;
use crate::kernels::gemm::pack::{Panel, PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::{Access, Kernel};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{RowsOfA, Run};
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
    pub fn new(setup: Setup<'_>, height: usize, is_reused: bool, arena: &mut Arena<'a>) -> Self {
        let Setup { product, machine, plan } = setup;
        let steps = arena.take(if plan.tiles.kernel == Kernel::Dots { 0 } else { plan.depth });
        if plan.a == Access::InPlace {
            return Self { rows: arena.take(height), steps, packed: None };
        }
        // `matrixmultiply` needs one stride for all the rows.
        let width = if machine.is_portable() { PACKED_ROWS } else { CACHE_LINE / size_of::<T>() };
        let (places, height) =
            (height.div_ceil(PACKED_ROWS), height.min(PACKED_ROWS).next_multiple_of(width));
        let len = PanelFormat::in_scratch::<T>(width, plan.depth).len(height);
        let spacing = if is_reused || places == 1 { len } else { 0 };
        let packed = Packed {
            first: arena.take_elements((places - 1) * spacing + len),
            width,
            strips: StripTable::new(arena, &product.m, A, height, machine.lanes),
            steps: arena.take(plan.depth),
            spacing,
            contents: Contents(None),
        };
        Self { rows: arena.take(height), steps, packed: Some(packed) }
    }

    /// Where the rows of a pass are in A.
    #[inline]
    pub fn rows(&mut self, pass: &Pass<'_, T>) -> &[isize] {
        pass.setup.product.m.tabulate(A, pass.rows.start, &mut self.rows[..pass.rows.len()])
    }

    /// Multiplies the rows of a pass by the panels of B, whose offsets are from `b`.
    ///
    /// # Safety
    /// The pass must be valid, and the panels be its own.
    #[inline]
    pub unsafe fn multiply(&mut self, pass: &Pass<'_, T>, (b, panels): (*const T, &[Panel])) {
        let Setup { product: Product { m, k, .. }, machine, plan } = pass.setup;
        let (a, depth, tiles) = (pass.operands.a, pass.terms.len(), &plan.tiles);
        let steps = k.tabulate(A, pass.terms.start, &mut self.steps[..depth]);
        let Some(packed) = &mut self.packed else {
            let rows = m.tabulate(A, pass.rows.start, &mut self.rows[..pass.rows.len()]);
            let run = Run { a: pass.terms.start as isize, b: 0, len: depth };
            let runs = if k.step(A) == Some(1) { &[run][..] } else { &[] };
            let (a, output) = (RowsOfA { first: a, rows, steps, runs }, pass.output);
            // SAFETY: the caller promises the pass and its panels, and these are its offsets in A.
            return unsafe { MacroKernel { tiles, a, b, panels, b_next: None, output }.run() };
        };

        let format = PanelFormat::in_scratch::<T>(packed.width, depth);
        let packed_steps = count(&mut packed.steps[..depth], 0, format.panel(0, 0).step);
        let panel_rows = |panel| (format.panel(panel, 0).offset..).take(format.width());
        let packed_rows = fill(self.rows, (0..).flat_map(panel_rows));
        let is_packed =
            packed.spacing > 0 && !packed.contents.change_to(a, &pass.rows, &pass.terms);
        for (place, rows) in pieces(0..pass.rows.len(), PACKED_ROWS).enumerate() {
            let dense = packed.first.wrapping_add(place * packed.spacing);
            if !is_packed {
                let own = pass.rows.start + rows.start..pass.rows.start + rows.end;
                let strips = packed.strips.cut(m, A, own, machine.lanes);
                let transfer =
                    Transfer { strided: a.cast_mut(), rows: steps, strips, dense, format };
                // SAFETY: these are rows and terms of a valid pass, and `new` made room for them.
                unsafe { transfer.gather() };
            }
            let (output, rows) = (pass.output.with_rows(rows.clone()), &packed_rows[..rows.len()]);
            let a = RowsOfA { first: dense, rows, steps: packed_steps, runs: &[] };
            // SAFETY: the caller promises the pass and its panels, and these rows are now packed.
            unsafe { MacroKernel { tiles, a, b, panels, b_next: None, output }.run() };
        }
    }
}
