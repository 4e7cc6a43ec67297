//! Weights of 4 or 8 bits, with a scale for each block of terms.

use std::borrow::Cow;
use std::fmt;

use super::first_use;
use crate::kernels::gemm::coded::{self, Arithmetic, Panels};
use crate::kernels::packed::PackedMatrix;
use crate::kernels::runtime::float_modes;
use crate::tensor::{Error, Layout, Tensor, refuse};

/// How many bits a weight has, and how many terms of a column share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockFormat {
    pub(super) bits: usize,
    pub(super) block: usize,
}

impl BlockFormat {
    /// # Errors
    /// Unless `bits` is 4 or 8, and `block` is 16, 32, 64, 128 or 256.
    pub fn new(bits: usize, block: usize) -> Result<Self, Error> {
        if ![4, 8].contains(&bits) {
            refuse!(Unsupported, "weights in blocks have 4 or 8 bits, not {bits}");
        }
        if !block.is_power_of_two() || !(16..=256).contains(&block) {
            refuse!(Unsupported, "a block has 16, 32, 64, 128 or 256 terms, not {block}");
        }
        Ok(Self { bits, block })
    }

    /// Of a weight.
    pub fn bits(self) -> usize {
        self.bits
    }

    /// The terms in a block.
    pub fn block(self) -> usize {
        self.block
    }

    /// How many bytes of data, scales and bytes of zero points a column of so many terms has.
    pub(super) fn column_lens(self, terms: usize) -> [usize; 3] {
        let blocks = terms.div_ceil(self.block);
        [blocks * (self.block * self.bits / 8), blocks, (blocks * self.bits).div_ceil(8)]
    }

    /// The zero point where none is given.
    pub(super) fn middle(self) -> u8 {
        1 << (self.bits - 1)
    }

    /// The number at an index of some that are packed from the low bits up.
    #[inline]
    fn get(self, bytes: &[u8], index: usize) -> u8 {
        bytes[index * self.bits / 8] >> (index * self.bits % 8) & u8::MAX >> (8 - self.bits)
    }
}

/// What a product with a [`QuantizedMatrix`] does to its other factor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// Nothing. The result has the bits that [dequantising](QuantizedMatrix::dequantize) first would give.
    #[default]
    F32,
    /// It quantises each block of each row to 8 bits, which is about twice as fast. This is ONNX
    /// Runtime's `accuracy_level=4`.
    Int8,
}

/// A right-hand factor whose weights are `(integer − zero point) · scale`, in the layout of ONNX Runtime's
/// `MatMulNBits`. [Pack it](PackedMatrix::from_blocks) to multiply by it.
///
/// ```
/// use unsnag::{Activations, BlockFormat, Matmul, PackedMatrix, QuantizedMatrix, Serial, Tensor, ZeroPoints};
///
/// let weights = Tensor::from_fn(&[64, 10], |i| (i / 10 % 16) as f32 - 8.0)?;
/// let quantized = QuantizedMatrix::quantize(&weights, BlockFormat::new(4, 32)?, ZeroPoints::Middle)?;
/// assert_eq!(quantized.dequantize()?, weights);
///
/// let packed = PackedMatrix::from_blocks(&quantized, Activations::F32)?;
/// let (inputs, mut outputs) = (Tensor::from_fn(&[1, 64], |_| 1.0)?, Tensor::zeros(&[1, 10])?);
/// Matmul::with_packed(&inputs, &packed).run(&Serial, &mut outputs)?;
/// assert_eq!(outputs.as_slice(), [-32.0; 10]);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct QuantizedMatrix<'a> {
    pub(super) format: BlockFormat,
    pub(super) shape: [usize; 2],
    pub(super) data: Cow<'a, [u8]>,
    pub(super) scales: Cow<'a, [f32]>,
    pub(super) zero_points: Option<Cow<'a, [u8]>>,
}

impl<'a> QuantizedMatrix<'a> {
    /// Borrows a matrix whose `shape` is its terms and its columns.
    ///
    /// Each list has one column after another. A column has whole blocks of `data`, of which the last may
    /// be partly unused, and a scale for each. Its zero points fill whole bytes, and are 8 or 128 if there are
    /// none. Of two 4-bit numbers, the first is in the low bits.
    ///
    /// # Errors
    /// If a list does not have the length that the shape needs, or a scale is not finite.
    pub fn new(
        format: BlockFormat,
        shape @ [terms, columns]: [usize; 2],
        data: &'a [u8],
        scales: &'a [f32],
        zero_points: Option<&'a [u8]>,
    ) -> Result<Self, Error> {
        Layout::row_major(&shape)?;
        let given = [Some(data.len()), Some(scales.len()), zero_points.map(<[u8]>::len)];
        let names = ["bytes of data", "scales", "bytes of zero points"];
        for ((given, each), name) in given.into_iter().zip(format.column_lens(terms)).zip(names) {
            if let Some(given) = given.filter(|&given| Some(given) != each.checked_mul(columns)) {
                let BlockFormat { bits, block } = format;
                refuse!(
                    Shape,
                    "{terms} terms of {bits} bits in blocks of {block} need {each} {name} for each of {columns} columns, but there are {given}"
                );
            }
        }
        if let Some((index, scale)) = scales.iter().enumerate().find(|it| !it.1.is_finite()) {
            refuse!(Unsupported, "scale {index} of the quantised weights is {scale}");
        }
        let zero_points = zero_points.map(Cow::from);
        Ok(Self { format, shape, data: data.into(), scales: scales.into(), zero_points })
    }

    /// Its bits and blocks.
    pub fn format(&self) -> BlockFormat {
        self.format
    }

    /// Its terms and its columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// As [`new`](Self::new) takes it.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// As [`new`](Self::new) takes them.
    pub fn scales(&self) -> &[f32] {
        &self.scales
    }

    /// As [`new`](Self::new) takes them.
    pub fn zero_points(&self) -> Option<&[u8]> {
        self.zero_points.as_deref()
    }

    /// The weights, each rounded once.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn dequantize(&self) -> Result<Tensor<f32>, Error> {
        let weight = |index: usize| {
            let (term, column) = (index / self.shape[1], index % self.shape[1]);
            let (scale, zero) = self.header([term / self.format.block, column]);
            (f32::from(self.integers(term)(column)) - f32::from(zero)) * scale
        };
        float_modes::with_default(|| Tensor::from_fn(&self.shape, weight))
    }

    /// Those of a term, by column.
    fn integers(&self, term: usize) -> impl Fn(usize) -> u8 {
        let [step, ..] = self.format.column_lens(self.shape[0]);
        move |column| self.format.get(&self.data[column * step..], term)
    }

    fn header(&self, [block, column]: [usize; 2]) -> (f32, u8) {
        let (format, [_, blocks, step]) = (self.format, self.format.column_lens(self.shape[0]));
        let zero = self
            .zero_points()
            .map_or(format.middle(), |all| format.get(&all[column * step..], block));
        (self.scales[column * blocks + block], zero)
    }

    pub(super) fn pack(&self, arithmetic: Arithmetic) -> Result<PackedMatrix<f32>, Error> {
        let ([terms, columns], block) = (self.shape, self.format.block);
        let panels = Panels::new(
            arithmetic,
            [1, terms.next_multiple_of(block), columns],
            block,
            |_, term| {
                let integers = self.integers(term);
                // Unused terms are zeros, so that no scale can make them infinite.
                move |column| {
                    u32::from(if term < terms {
                        integers(column)
                    } else {
                        self.header([term / block, column]).1
                    })
                }
            },
        )?;
        PackedMatrix::of_panels(
            panels.with_headers(Some(block), columns, |at| self.header(at))?,
            self.shape,
        )
    }
}

impl fmt::Debug for QuantizedMatrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QuantizedMatrix");
        fields.field("format", &self.format).field("shape", &self.shape).finish_non_exhaustive()
    }
}

impl PackedMatrix<f32> {
    /// Copies quantised weights, which stay narrow.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn from_blocks(
        matrix: &QuantizedMatrix<'_>,
        activations: Activations,
    ) -> Result<Self, Error> {
        matrix.pack(match activations {
            Activations::F32 => coded::dequantizing(matrix.format.bits),
            Activations::Int8 => first_use::dots()?.scaled(matrix.format.bits),
        })
    }
}
