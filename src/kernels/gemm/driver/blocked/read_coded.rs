//! Reading both factors for the kernel of a coded B, which takes prepared rows of A.

use super::pass::{Contents, Pass, Setup};
use crate::kernels::axes::{A, B};
use crate::kernels::gemm::form::{Prepared, Row};
use crate::kernels::gemm::pack::{PanelFormat, StripTable, Transfer, padded};
use crate::kernels::gemm::plan::Access;
use crate::kernels::runtime::Arena;
use crate::kernels::simd::SimdReal;

pub struct ReaderCoded<'a, T> {
    rows: *mut u8,
    step: usize,
    contents: Contents<T>,
    /// Room for one row, if its terms must be made adjacent first.
    gathered: Option<(*mut T, StripTable<'a>)>,
}

impl<'a, T: SimdReal> ReaderCoded<'a, T> {
    pub fn new(setup: Setup<'a>, height: usize, arena: &mut Arena<'a>) -> Self {
        let Setup { product, machine, plan, .. } = setup;
        let step = padded(product.code.expect("B is coded").row_bytes(plan.depth), 1);
        let gathered = (plan.a == Access::Packed).then(|| {
            let strips = StripTable::new(arena, Some((&product.k, A)), plan.depth, machine.lanes);
            (arena.take_elements(plan.depth.next_multiple_of(machine.lanes)), strips)
        });
        Self { rows: arena.take_elements(height * step), step, contents: Contents(None), gathered }
    }

    /// # Safety
    /// The pass must be valid.
    pub unsafe fn multiply(&mut self, pass: &Pass<'_, T>) {
        let Pass { setup: Setup { product, .. }, operands, rows, terms, output, .. } = pass;
        let coded = operands.forms[B].coded().expect("B is coded");
        if self.contents.change_to(operands.a, rows, terms) {
            let (step, start) = (product.k.even_run(A).0, product.k.locate(terms.start)[A]);
            for (place, index) in rows.clone().enumerate() {
                let at = |offset: isize| {
                    operands.offset([product.m.locate(index)[A] + offset, 0, 0, 0]).a
                };
                let mut row = Row { index, first: at(start).cast(), step, terms: terms.len() };
                if let &mut Some((dense, ref mut strips)) = &mut self.gathered {
                    let (strided, strips) = (at(0).cast_mut(), strips.cut(terms.clone()));
                    let format = PanelFormat::row_major(0);
                    let transfer = Transfer { strided, rows: &[0], strips, dense, format, unit: 1 };
                    // SAFETY: these are terms of a row of a valid pass, and `new` made room for them.
                    unsafe { transfer.gather_with(operands.forms[A].widening()) };
                    (row.first, row.step) = (dense.cast(), 1);
                }
                // SAFETY: this is a row of a valid pass, and `new` made room for it.
                unsafe { coded.prepare(&row, self.rows.add(place * self.step)) };
            }
        }
        let a = Prepared { first: self.rows, step: self.step };
        // SAFETY: the pass is valid, its rows are prepared, and only a product of `f32` has a coded B.
        unsafe {
            coded.multiply(a, &pass.piece(), &*std::ptr::from_ref(output).cast());
            output.finish();
        }
    }
}
