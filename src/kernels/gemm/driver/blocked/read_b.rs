//! Reading B: packed into this thread's cache, unless that would cost more than it saves.

use std::mem::MaybeUninit;

use super::pass::{Contents, Pass, Setup};
use crate::kernels::axes::{B, Table};
use crate::kernels::gemm::pack::{Panel, PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::AccessB;
use crate::kernels::pieces::{fill, pieces};
use crate::kernels::runtime::Arena;
use crate::kernels::simd::SimdReal;

pub struct ReaderB<'a, T> {
    rows: Table<'a>,
    strips: StripTable<'a>,
    panels: &'a mut [MaybeUninit<Panel>],
    packed: *mut T,
    contents: Contents<T>,
}

impl<'a, T: SimdReal> ReaderB<'a, T> {
    #[inline(always)]
    pub fn new(setup: Setup<'a>, width: usize, arena: &mut Arena<'a>) -> Self {
        let (Setup { product, machine, plan, .. }, tile) = (setup, setup.plan.tiles.size.width);
        let (depth, packed) = if plan.b == AccessB::Packed { (plan.depth, width) } else { (0, 0) };
        Self {
            rows: arena.take(depth),
            strips: StripTable::new(arena, Some((&product.n, B)), packed, machine.lanes),
            panels: arena.take(width / tile),
            packed: arena.take_elements(PanelFormat::in_scratch::<T>(tile, depth).len(packed)),
            contents: Contents(None),
        }
    }

    /// The panels of a pass, and the pointer that their offsets are from.
    ///
    /// # Safety
    /// The pass must be valid.
    #[inline]
    pub unsafe fn panels(&mut self, pass: &Pass<'_, T>) -> (*const T, &[Panel]) {
        let Pass { setup: Setup { product, machine, plan, .. }, ref columns, ref terms, .. } =
            *pass;
        let (b, width) = (pass.operands.b, plan.tiles.size.width);
        if plan.b != AccessB::Packed {
            let panels = product.panels(terms.start, columns.clone(), [width, machine.lanes]);
            return (b, fill(self.panels, panels));
        }
        let (dense, format) = (self.packed, PanelFormat::in_scratch::<T>(width, terms.len()));
        let (is_new, form) = (self.contents.change_to(b, columns, terms), pass.operands.forms[B]);
        if let Some(coded) = form.coded().filter(|_| is_new) {
            // SAFETY: the pass is valid, and `new` made room for it. Only a product of `f32` has a coded B.
            unsafe { coded.decode(&pass.piece(), dense.cast(), format) };
        } else if is_new {
            let rows = product.k.tabulate(B, terms.start, &mut self.rows[..terms.len()]);
            let (strips, unit) = (self.strips.cut(columns.clone()), product.unit as usize);
            let transfer = Transfer { strided: b.cast_mut(), rows, strips, dense, format, unit };
            // SAFETY: these are terms and columns of a valid pass, and `new` made room for them.
            unsafe { transfer.gather_with(form.widening()) };
        }
        let panels = pieces(columns.clone(), width).enumerate();
        (dense, fill(self.panels, panels.map(|(index, _)| format.panel(index, 0))))
    }
}
