//! The ops that narrow weights need beside the engine's products.

use std::sync::Mutex;

use unsnag::{
    Byte, Error, Executor, IntegerMatmul, Layout, PackedIntegers, Scratch, View, ViewMut,
};

use super::math::{LANES, fold, vectorised};
use super::parallel::{Pointers, for_each_range};
use crate::Dtype;
use crate::op::{Epilogue, IntegerWeights};
use crate::process::lock_briefly;
use crate::slot::Slot;

const COST_PER_TERM: usize = 2;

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

/// Writes the scale and the zero point that map the elements, and 0, to `u8`. NaN is left out.
pub fn quantization_range(
    x: &[f32],
    out: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let ends = Mutex::new([0.0f32; 2]);
    for_each_range(executor, x.len(), 1, 1, |own| {
        let [least, most] = vectorised!(|| extremes(&x[own]));
        let mut ends = lock_briefly(&ends);
        *ends = [ends[0].min(least), ends[1].max(most)];
    })?;
    let [least, most] = *lock_briefly(&ends);
    let scale = if most == least { 1.0 } else { (most - least) / 255.0 };
    out.copy_from_slice(&[scale, (0.0 - least / scale).clamp(0.0, 255.0).round_ties_even()]);
    Ok(())
}

#[inline(always)]
fn extremes(x: &[f32]) -> [f32; 2] {
    let (mut least, mut most, (vectors, rest)) =
        ([0.0; 2 * LANES], [0.0; 2 * LANES], x.as_chunks::<{ 2 * LANES }>());
    for vector in vectors {
        for (lane, &x) in vector.iter().enumerate() {
            least[lane] = if x < least[lane] { x } else { least[lane] };
            most[lane] = if x > most[lane] { x } else { most[lane] };
        }
    }
    [
        least.iter().chain(rest).copied().fold(0.0, f32::min),
        most.iter().chain(rest).copied().fold(0.0, f32::max),
    ]
}

/// With an epilogue, it gives `f32`.
///
/// # Safety
/// The slots must be as the graph made them. Nothing else may use the output, or write an input.
pub unsafe fn exact_matmul(
    weights: &PackedIntegers,
    epilogue: Option<&Epilogue>,
    inputs: &[Slot],
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    unsafe fn of<B: Byte>(
        (weights, epilogue): (&PackedIntegers, Option<&Epilogue>),
        inputs: &[Slot],
        output: &Slot,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        // SAFETY: the caller promises the slots. The zero points and the scales have no gaps.
        unsafe {
            let sums = IntegerMatmul::new(inputs[0].view::<B>(), weights)
                .zero_points(inputs[1].elements());
            let Some(epilogue) = epilogue else { return sums.run(executor, output.view_mut()?) };
            let mut floats =
                sums.scales(&[1.0], inputs[2].elements()).activation(epilogue.activation);
            if epilogue.has_bias {
                floats = floats.bias(inputs[3].factor());
            }
            if epilogue.has_residual {
                floats = floats.residual(inputs[inputs.len() - 1].factor());
            }
            floats.run(executor, output.view_mut()?)
        }
    }
    let run = if inputs[0].dtype == Dtype::U8 { of::<u8> } else { of::<i8> };
    // SAFETY: the caller promises the slots, and the first two have this type.
    unsafe { run((weights, epilogue), inputs, output, executor) }
}

/// It also checks that no sum can overflow.
pub fn exact_scratch(weights: &PackedIntegers, x: &Layout, out: &Layout) -> Result<Scratch, Error> {
    IntegerMatmul::<u8>::new(x, weights).scales(&[1.0], &[1.0]).bias(out).scratch(out)
}
