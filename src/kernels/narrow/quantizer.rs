//! Rounds weights to the nearest of a block's levels.

use super::blocks::{BlockFormat, QuantizedMatrix};
use crate::kernels::gemm::BLOCK;
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::float_modes;
use crate::tensor::{Error, Layout, Tensor, View, refuse};

/// Which integer stands for 0 in a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ZeroPoints {
    /// 8 or 128, and none are stored. The weight that is largest in size becomes the integer 0.
    #[default]
    Middle,
    /// Each block has its own, and its levels span its weights and 0.
    Fitted,
}

impl QuantizedMatrix<'static> {
    /// Rounds each weight of a matrix of terms by columns to the nearest level of its block.
    ///
    /// # Errors
    /// If it does not have two axes, a weight is not finite, or the memory cannot be had.
    pub fn quantize<'a>(
        matrix: impl Into<View<'a, f32>>,
        format: BlockFormat,
        zero_points: ZeroPoints,
    ) -> Result<Self, Error> {
        let matrix = matrix.into();
        float_modes::with_default(|| quantize(&matrix, format, zero_points))
    }
}

fn quantize(
    matrix: &View<'_, f32>,
    format: BlockFormat,
    kind: ZeroPoints,
) -> Result<QuantizedMatrix<'static>, Error> {
    let &[terms, columns] = matrix.shape() else {
        refuse!(Shape, "only a matrix can be quantised, not shape {:?}", matrix.shape());
    };
    let lens = format.column_lens(terms);
    let len = |each: usize| Layout::row_major(&[columns, each]).map(|it| [it.len()]);
    let (mut data, mut zeros) =
        (Tensor::<u8>::zeros(&len(lens[0])?)?, Tensor::<u8>::zeros(&len(lens[2])?)?);
    let mut scales = Tensor::zeros(&len(lens[1])?)?;
    let put = |bytes: &mut [u8], index: usize, value: u8| {
        bytes[index * format.bits / 8] |= value << (index * format.bits % 8)
    };
    let (top, mut weights) = (f32::from(u8::MAX >> (8 - format.bits)), [0.0; BLOCK]);
    // Neighbouring columns follow each other, since they may share cache lines.
    for (block, own) in pieces(0..terms, format.block).enumerate().filter(|_| columns > 0) {
        for column in 0..columns {
            for (weight, term) in weights.iter_mut().zip(own.clone()) {
                *weight = matrix.get(&[term, column]).expect("it is within the shape");
                if !weight.is_finite() {
                    refuse!(
                        Unsupported,
                        "cannot quantise {weight}, in row {term} and column {column}"
                    );
                }
            }
            let (scale, zero) = levels(&weights[..own.len()], top, kind);
            scales.as_mut_slice()[column * lens[1] + block] = scale;
            put(&mut zeros.as_mut_slice()[column * lens[2]..], block, zero as u8);
            for (weight, term) in weights.iter().zip(own.clone()) {
                let steps = if scale == 0.0 { 0.0 } else { (weight / scale).round_ties_even() };
                put(
                    &mut data.as_mut_slice()[column * lens[0]..],
                    term,
                    (steps + zero).min(top) as u8,
                );
            }
        }
    }
    let (data, scales) = (data.into_vec().into(), scales.into_vec().into());
    let zero_points = (kind == ZeroPoints::Fitted).then(|| zeros.into_vec().into());
    Ok(QuantizedMatrix { format, shape: [terms, columns], data, scales, zero_points })
}

/// The scale and the zero point, for integers from 0 to `top`.
fn levels(weights: &[f32], top: f32, kind: ZeroPoints) -> (f32, f32) {
    let widen = |(least, most): (f32, f32), &it: &f32| {
        (if it < least { it } else { least }, if it > most { it } else { most })
    };
    let ((least, most), middle) = (weights.iter().fold((0.0, 0.0), widen), (top + 1.0) / 2.0);
    match kind {
        ZeroPoints::Middle => (if most > -least { most } else { least } / -middle, middle),
        ZeroPoints::Fitted => {
            match ((f64::from(most) - f64::from(least)) / f64::from(top)) as f32 {
                0.0 => (0.0, middle),
                scale => (scale, (-least / scale).round_ties_even().min(top)),
            }
        }
    }
}
