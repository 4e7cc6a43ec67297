//! A Gram matrix is symmetric, bit for bit, so tiles leave out what lies below its diagonal.

use crate::kernels::axes::{Axes, Axis, C};
use crate::kernels::copy::Permute;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::product::Product;
use crate::kernels::runtime::Dispatcher;
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::blocked::MIRRORED_ROWS;
use crate::tensor::Error;

/// Copies what is above the diagonal to below it.
///
/// # Safety
/// The operands must be valid for the product, which must be square, with even rows and adjacent columns.
pub unsafe fn mirror<T: SimdReal>(
    product @ Product { batch, m, .. }: &Product,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let (unit, step, bands) = (product.unit, m.even_run(C).0, m.len().div_ceil(MIRRORED_ROWS));
    let threads = dispatcher.threads_for(product.outputs());
    dispatcher.in_order(threads, batch.len() * bands, 1, &|indices| {
        let c = operands.offset(batch.locate(indices.start / bands)).c;
        let at = |row: usize, column: usize| {
            c.wrapping_offset(row as isize * step + column as isize * unit)
        };
        // The longest bands come first.
        let first = (bands - 1 - indices.start % bands) * MIRRORED_ROWS;
        let rows = first..m.len().min(first + MIRRORED_ROWS);
        let mut axes: Axes =
            [Axis::copying(first, step, unit), Axis::copying(rows.len(), unit, step)]
                .into_iter()
                .collect();
        axes.spell_out(unit, [1, 0, 1, 0]);
        // SAFETY: this thread alone writes these rows, and only below the diagonal. It reads only above.
        unsafe {
            if first > 0 {
                Permute::new(at(0, first), at(first, 0), &axes).run();
            }
            for (row, column) in rows.flat_map(|row| (first..row).map(move |column| (row, column)))
            {
                (0..unit)
                    .for_each(|part| *at(row, column).offset(part) = *at(column, row).offset(part));
            }
        }
        Ok(())
    })
}
