//! Exact products of 8-bit integers.

use std::fmt;
use std::marker::PhantomData;

use super::first_use;
use crate::Executor;
use crate::kernels::activation::Activation;
use crate::kernels::gemm::Form;
use crate::kernels::gemm::coded::{Arithmetic, Dots, Integers, Panels};
use crate::kernels::matmul::Matmul;
use crate::kernels::operand::Operand;
use crate::kernels::packed::matrix_shape;
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::Scratch;
use crate::tensor::{CACHE_LINE, Error, Layout, Stored, Tensor, View, ViewMut, refuse};

/// `u8` or `i8`. No other type can implement it.
#[expect(private_bounds)]
pub trait Byte: Stored + Signedness {}

pub(crate) trait Signedness {
    /// Flipping these bits gives a `u8` in the same order.
    const SIGN: u8;
}

impl Byte for u8 {}
impl Byte for i8 {}

impl Signedness for u8 {
    const SIGN: u8 = 0;
}

impl Signedness for i8 {
    const SIGN: u8 = 0x80;
}

fn check_len(name: &str, len: usize, each: &str, wanted: usize) -> Result<(), Error> {
    if len != 1 && len != wanted {
        refuse!(
            Shape,
            "there are {len} {name}, but there must be one, or one for each of the {wanted} {each}"
        );
    }
    Ok(())
}

/// The least of the weights and the zero points once they are flipped, if all are within a small byte of it.
fn least_if_close(matrix: &View<'_, u8>, zero_points: &[u8], sign: u8) -> Option<u8> {
    let widen = |[least, most]: [u8; 2], byte: u8| [least.min(byte ^ sign), most.max(byte ^ sign)];
    let of_zeros = zero_points.iter().copied().fold([u8::MAX, 0], widen);
    let [least, most] = match matrix.as_slice().or_else(|| matrix.t().as_slice()) {
        Some(all) => all.iter().copied().fold(of_zeros, widen),
        None => matrix.iter().fold(of_zeros, widen),
    };
    (most.checked_sub(least)? <= Dots::SMALL_BYTE).then_some(least)
}

/// The right-hand factor of an [`IntegerMatmul`], copied into the order that the kernel reads.
pub struct PackedIntegers {
    panels: Panels,
    layout: Layout,
    /// The largest sum over a column of `|b − zero point|`.
    reach: u64,
}

impl PackedIntegers {
    /// Copies a matrix of terms by columns, with one zero point or one for each column.
    ///
    /// # Errors
    /// If it does not have two axes, the zero points do not fit, or the memory cannot be had.
    pub fn new<'a, B: Byte>(
        matrix: impl Into<View<'a, B>>,
        zero_points: &[B],
    ) -> Result<Self, Error> {
        let matrix = matrix.into();
        // SAFETY: both types are any byte, and the borrow stays the same.
        let bytes =
            unsafe { View::from_raw_parts(matrix.as_ptr().cast(), matrix.layout().clone()) };
        let (dots, zero_points) = (first_use::dots()?, bytemuck::cast_slice(zero_points));
        // Adding the same to every weight and zero point changes no sum.
        match dots
            .exact_if_small()
            .and_then(|small| Some((small, least_if_close(&bytes, zero_points, B::SIGN)?)))
        {
            Some((small, least)) => {
                Self::with_arithmetic(small, &bytes, zero_points, B::SIGN.wrapping_sub(least))
            }
            None => Self::with_arithmetic(dots.exact(), &bytes, zero_points, B::SIGN),
        }
    }

    /// Adding `shift` to each byte must give unsigned numbers in the order of the weights.
    pub(super) fn with_arithmetic(
        arithmetic: Arithmetic,
        matrix: &View<'_, u8>,
        zero_points: &[u8],
        shift: u8,
    ) -> Result<Self, Error> {
        let shape @ [terms, columns] = matrix_shape(matrix.shape())?;
        check_len("zero points", zero_points.len(), "columns", columns)?;
        let (first, strides) = (matrix.as_ptr(), matrix.layout().strides());
        let zero =
            |column: usize| zero_points.get(column).unwrap_or(&zero_points[0]).wrapping_add(shift);
        let byte = move |term: usize, column: usize| {
            let offset = term as isize * strides[0] + column as isize * strides[1];
            // SAFETY: it is asked only for terms and columns that there are.
            shift.wrapping_add(unsafe { *first.offset(offset) })
        };
        let panels = Panels::new(arithmetic, [1, terms, columns], 1, |_, term| {
            move |column| byte(term, column).into()
        })?;
        // Some terms of every column at a time, which suits either order in memory.
        let (mut sums, mut reaches) =
            (Tensor::<i32>::zeros(&[columns])?, vec![0; if terms > 0 { columns } else { 0 }]);
        for own in pieces(0..terms, CACHE_LINE) {
            for (column, (sum, reach)) in
                sums.as_mut_slice().iter_mut().zip(&mut reaches).enumerate()
            {
                for centred in
                    own.clone().map(|term| i32::from(byte(term, column)) - i32::from(zero(column)))
                {
                    (*sum, *reach) =
                        (sum.wrapping_add(centred), *reach + u64::from(centred.unsigned_abs()));
                }
            }
        }
        let header = |[_, column]: [usize; 2]| {
            (f32::from_bits(sums.as_slice()[column] as u32), zero(column))
        };
        let reach = reaches.into_iter().max().unwrap_or(0);
        Ok(Self {
            panels: panels.with_headers(None, columns, header)?,
            layout: Layout::row_major(&shape)?,
            reach,
        })
    }

    /// The shape of the matrix.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The memory that it keeps.
    pub fn bytes(&self) -> usize {
        self.panels.bytes()
    }
}

impl fmt::Debug for PackedIntegers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedIntegers").field("shape", &self.shape()).finish_non_exhaustive()
    }
}

/// `out = (a − a's zero points) · (b − b's zero points)` for two matrices of 8-bit integers. It is exact in
/// `i32` on every CPU. With [`scales`](Self::scales), the output is `f32`.
///
/// ```
/// use unsnag::{IntegerMatmul, PackedIntegers, Serial, Tensor, View};
///
/// let weights = PackedIntegers::new(View::new(&[127i8, -128, 127, -128], &[2, 2])?, &[0])?;
/// let product = IntegerMatmul::new(View::new(&[255u8, 255], &[1, 2])?, &weights).zero_points(&[5]);
///
/// let mut sums = Tensor::zeros(&[1, 2])?;
/// product.run(&Serial, &mut sums)?;
/// assert_eq!(sums.as_slice(), [63_500, -64_000]);
///
/// let mut floats = Tensor::zeros(&[1, 2])?;
/// product.scales(&[0.5], &[1.0, 0.25]).run(&Serial, &mut floats)?;
/// assert_eq!(floats.as_slice(), [31_750.0, -8_000.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct IntegerMatmul<'a, A, Out = i32> {
    /// All but B, as a product of `f32`. Sums of `i32` pass through it as their bits.
    inner: Matmul<'a, f32>,
    b: &'a PackedIntegers,
    zero_points: &'a [u8],
    scales: Option<[&'a [f32]; 2]>,
    types: PhantomData<(A, Out)>,
}

impl<'a, A: Byte> IntegerMatmul<'a, A> {
    /// With a zero point of 0 for `a`, which is a matrix with any strides.
    pub fn new(a: impl Into<Operand<'a, A>>, b: &'a PackedIntegers) -> Self {
        let a: Operand<'a, f32> = a.into().in_form(Form::Bytes);
        let inner = Matmul { packed_b: Some(b.panels.format), ..Matmul::new(a, &b.layout) };
        Self { inner, b, zero_points: &[0], scales: None, types: PhantomData }
    }

    /// Makes each output `sum as f32 · (row's scale · column's scale)`. Each list has one scale, or one for
    /// each row or column.
    pub fn scales(self, rows: &'a [f32], columns: &'a [f32]) -> IntegerMatmul<'a, A, f32> {
        let Self { inner, b, zero_points, .. } = self;
        IntegerMatmul { inner, b, zero_points, scales: Some([rows, columns]), types: PhantomData }
    }
}

impl<'a, A: Byte> IntegerMatmul<'a, A, f32> {
    /// Adds a tensor that broadcasts to the output, after the scales.
    pub fn bias(self, bias: impl Into<Operand<'a, f32>>) -> Self {
        Self { inner: self.inner.bias(bias), ..self }
    }

    /// Adds a tensor with the output's shape and strides, after the bias.
    pub fn residual(self, residual: impl Into<Operand<'a, f32>>) -> Self {
        Self { inner: self.inner.residual(residual), ..self }
    }

    /// Applies a function to each element, last of all.
    pub fn activation(self, activation: Activation) -> Self {
        Self { inner: self.inner.activation(activation), ..self }
    }
}

impl<'a, A: Byte, Out: Stored> IntegerMatmul<'a, A, Out> {
    /// Those of `a`: one, or one for each row.
    pub fn zero_points(self, zero_points: &'a [A]) -> Self {
        Self { zero_points: bytemuck::cast_slice(zero_points), ..self }
    }

    /// Computes the product, with the same bits on any executor.
    ///
    /// # Errors
    /// If the shapes, the zero points or the scales do not fit, or some `a` could make a sum overflow, which
    /// takes more than 33,025 terms. The output is then untouched. Also if the executor cancels, or there is no memory for scratch.
    pub fn run<'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        out: impl Into<ViewMut<'o, Out>>,
    ) -> Result<(), Error> {
        const { assert!(size_of::<Out>() == size_of::<f32>()) };
        let mut out = out.into();
        // SAFETY: both types are any 32 bits, and `out` is borrowed exclusively while this view lives.
        let bits =
            unsafe { ViewMut::from_raw_parts(out.as_mut_ptr().cast(), out.layout().clone()) }?;
        self.with_matmul(|matmul| matmul.run(executor, bits))
    }

    /// What each thread needs for an output with this layout.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn scratch(&self, out: &Layout) -> Result<Scratch, Error> {
        self.with_matmul(|matmul| matmul.scratch(out))
    }

    /// Checks what a product of `f32` does not.
    fn with_matmul<R>(
        &self,
        body: impl FnOnce(Matmul<'_, f32>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let Self { b: PackedIntegers { panels, layout, reach }, zero_points, scales, .. } = *self;
        let (&[rows, terms], columns) = (self.inner.options.a.shape(), layout.shape()[1]) else {
            refuse!(
                Shape,
                "a product of integers takes a matrix, not shape {:?}",
                self.inner.options.a.shape()
            );
        };
        check_len("zero points", zero_points.len(), "rows", rows)?;
        if let Some([of_rows, of_columns]) = scales {
            check_len("scales of rows", of_rows.len(), "rows", rows)?;
            check_len("scales of columns", of_columns.len(), "columns", columns)?;
        }
        let farthest =
            zero_points.iter().map(|zero| zero ^ A::SIGN).map(|zero| zero.max(!zero)).max();
        let most = reach.saturating_mul(farthest.unwrap_or(0).into());
        if most > i32::MAX as u64 {
            refuse!(
                TooLarge,
                "a sum of these {terms} terms could reach {most}, which overflows i32; cut it into parts"
            );
        }
        let integers = Integers { panels, terms, flip: A::SIGN ^ 0x80, zero_points, scales };
        let mut matmul = self.inner.clone();
        matmul.options.b = Operand::coded(&integers, layout);
        body(matmul)
    }
}
