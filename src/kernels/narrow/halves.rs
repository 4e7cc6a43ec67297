//! bf16 and f16, which products of `f32` read as they lie.

use half::{bf16, f16};

use super::first_use;
use crate::kernels::axes::{Axes, Axis, B};
use crate::kernels::gemm::coded::{self, Arithmetic, Panels};
use crate::kernels::gemm::{Form, Widening};
use crate::kernels::operand::Operand;
use crate::kernels::packed::{PackedMatrix, matrix_shape};
use crate::tensor::{Error, Stored, Tensor, View};

/// [`bf16`] or [`f16`](struct@f16), of the crate `half`. No other type can implement it.
///
/// Either factor of a product of `f32`, and a convolution's filter, may be stored so. The result has the
/// bits that widening it first would give, but no widened copy is made.
///
/// ```
/// use unsnag::{Matmul, PackedMatrix, Serial, Tensor, bf16};
///
/// let weights = Tensor::from_fn(&[300, 200], |_| bf16::from_f32(0.5))?;
/// let (inputs, mut outputs) = (Tensor::from_fn(&[8, 300], |_| 2.0)?, Tensor::zeros(&[8, 200])?);
/// Matmul::new(&inputs, weights.widened()).run(&Serial, &mut outputs)?;
/// assert_eq!(outputs.as_slice()[0], 300.0);
///
/// // Packed weights stay narrow, and are read fastest.
/// let packed = PackedMatrix::from_halves(&weights)?;
/// Matmul::with_packed(&inputs, &packed).run(&Serial, &mut outputs)?;
/// assert_eq!(outputs.as_slice()[0], 300.0);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[expect(private_bounds)]
pub trait Half: Stored + Routines {}

/// These are compiled here, and not in each crate that names the type.
pub(crate) trait Routines {
    fn widening() -> &'static Widening;
    fn for_matrix() -> Arithmetic;
    /// The passes of a convolution start at any term.
    fn for_filter() -> Arithmetic;
}

macro_rules! halves {
    ($($half:ty: $for_matrix:expr),*) => {$(
        impl Half for $half {}

        impl Routines for $half {
            fn widening() -> &'static Widening {
                static WIDENING: Widening = Widening::of::<$half>();
                &WIDENING
            }

            fn for_matrix() -> Arithmetic {
                $for_matrix
            }

            fn for_filter() -> Arithmetic {
                coded::widening::<$half>()
            }
        }
    )*};
}
halves!(bf16: coded::widening_pairs(), f16: coded::widening::<f16>());

impl<'a, H: Half> Operand<'a, H> {
    /// As [`View::widened`], and also for a layout alone.
    pub fn widened(self) -> Operand<'a, f32> {
        self.in_form(Form::Narrow(H::widening()))
    }
}

impl<'a, H: Half> View<'a, H> {
    /// The same elements as a factor of a product of `f32`. It copies nothing.
    pub fn widened(&self) -> Operand<'a, f32> {
        Operand::from(self).widened()
    }
}

impl<H: Half> Tensor<H> {
    /// See [`View::widened`].
    pub fn widened(&self) -> Operand<'_, f32> {
        self.view().widened()
    }
}

impl PackedMatrix<f32> {
    /// Copies a matrix of bf16 or f16, which stays narrow. It keeps half of what
    /// [`bytes_for`](Self::bytes_for) says for an even number of terms.
    ///
    /// # Errors
    /// If it does not have two axes, or the memory cannot be had.
    pub fn from_halves<'a, H: Half>(matrix: impl Into<View<'a, H>>) -> Result<Self, Error> {
        Self::with_arithmetic(H::for_matrix(), &raw_halves(&matrix.into()))
    }

    /// The same, for products that may round the other factor to bf16 too. They do so on CPUs where that is
    /// faster, and so **their bits depend on the CPU and on the number of rows**.
    ///
    /// # Errors
    /// If it does not have two axes, or the memory cannot be had.
    pub fn for_bf16_arithmetic<'a>(matrix: impl Into<View<'a, bf16>>) -> Result<Self, Error> {
        Self::with_arithmetic(first_use::bf16_arithmetic()?, &raw_halves(&matrix.into()))
    }

    pub(super) fn with_arithmetic(
        arithmetic: Arithmetic,
        matrix: &View<'_, f16>,
    ) -> Result<Self, Error> {
        let shape = matrix_shape(matrix.shape())?;
        Self::of_panels(pack_halves(arithmetic, matrix, 1)?, shape)
    }
}

/// Either type as the same one, for code that only moves their bits.
pub fn raw_halves<'a, H: Half>(view: &View<'a, H>) -> View<'a, f16> {
    // SAFETY: both types are any 16 bits, and the borrow stays the same.
    unsafe { View::from_raw_parts(view.as_ptr().cast(), view.layout().clone()) }
}

/// The last axis has the columns of so many items, and the others have the terms.
pub fn pack_halves(
    arithmetic: Arithmetic,
    matrix: &View<'_, f16>,
    items: usize,
) -> Result<Panels, Error> {
    let mut axes =
        matrix.layout().axes().rev().map(|(len, stride)| Axis { len, strides: [0, stride, 0, 0] });
    let Axis { len, strides } = axes.next().expect("it has columns");
    let (terms, columns, first): (Axes, _, _) = (axes.collect(), len / items, matrix.as_ptr());
    Panels::new(arithmetic, [items, terms.len(), columns], 1, |item, term| {
        let row = terms.locate(term)[B];
        move |column| {
            let offset = row + (item * columns + column) as isize * strides[B];
            // SAFETY: the packer asks only for terms and columns that there are.
            unsafe { *first.offset(offset) }.to_bits().into()
        }
    })
}
