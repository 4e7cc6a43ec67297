//! The ops that narrow weights need beside the engine's products.

use unsnag::{
    Error, Executor, Half, IntegerMatmul, Layout, PackedIntegers, Scratch, View, ViewMut,
};

use super::math::{fold, vectorised};
use super::parallel::{Pointers, for_each_range};
use crate::op::IntegerWeights;

const COST_PER_TERM: usize = 2;

pub fn widen<H: Half>(from: View<'_, H>, to: &mut [f32], convert: impl Fn(H) -> f32) {
    let from = from.as_slice().expect("a whole constant is row-major");
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = convert(from));
}

/// How many elements hold a quantised row, without its scale.
pub fn row_len(terms: usize) -> usize {
    terms.div_ceil(size_of::<f32>())
}

pub fn quantize_rows(
    x: &[f32],
    terms: usize,
    out: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (len, rows) = (row_len(terms), out.len() / (1 + row_len(terms)));
    let first = &Pointers([out.as_mut_ptr()]);
    for_each_range(executor, rows, 1, COST_PER_TERM * terms.max(1), |own| {
        vectorised!(|| {
            for row in own {
                let first = { first }.0[0];
                // SAFETY: each row is given to one thread, and `out` has a scale for it and then its terms.
                unsafe {
                    let bytes =
                        std::slice::from_raw_parts_mut(first.add(rows + row * len).cast(), terms);
                    first.add(row).write(quantize(&x[row * terms..][..terms], bytes));
                }
            }
        })
    })
}

/// Returns the scale. A row that is not finite gets NaN.
#[inline(always)]
fn quantize(row: &[f32], out: &mut [i8]) -> f32 {
    /// Adding it leaves a small number rounded to the nearest even, in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // As bits, a NaN is larger than any number.
    let largest = fold(row, 0.0, |a, b| f32::from_bits(a.abs().to_bits().max(b.abs().to_bits())));
    let scale =
        if largest.is_finite() { (largest / 127.0).max(f32::MIN_POSITIVE) } else { f32::NAN };
    let inverse = 1.0 / scale;
    for (out, value) in out.iter_mut().zip(row) {
        *out = (value * inverse + ROUNDER).to_bits() as i8;
    }
    scale
}

pub fn integer_matmul(
    quantized: &[f32],
    (weights, scales): &IntegerWeights,
    out: ViewMut<'_, f32>,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let ((row_scales, rows), layout) =
        (quantized.split_at(out.shape()[0]), rows_for(weights, out.layout())?);
    let rows =
        View::<i8>::strided(bytemuck::cast_slice(rows), 0, layout.shape(), layout.strides())?;
    IntegerMatmul::new(rows, weights).scales(row_scales, scales).run(executor, out)
}

/// It also checks that the weights and their scales suit the output.
pub fn integer_scratch((weights, scales): &IntegerWeights, out: &Layout) -> Result<Scratch, Error> {
    IntegerMatmul::<i8>::new(&rows_for(weights, out)?, weights).scales(&[1.0], scales).scratch(out)
}

fn rows_for(weights: &PackedIntegers, out: &Layout) -> Result<Layout, Error> {
    let terms = weights.shape()[0];
    Layout::strided(&[out.shape()[0], terms], &[(row_len(terms) * size_of::<f32>()) as isize, 1])
}
