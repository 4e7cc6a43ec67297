//! A matrix that is packed once and multiplied many times.

use std::fmt;
use std::sync::Arc;

use half::f16;

use super::copy::copy_into;
use super::gemm::coded::Panels;
use super::gemm::{self, Form, PanelFormat, Widening};
use super::operand::Operand;
use super::pieces::pieces;
use crate::Serial;
use crate::tensor::{Element, Error, Layout, Tensor, View, ViewMut, refuse};

/// A right-hand factor, such as a layer's weights, copied into the order that the kernel reads.
///
/// It helps most when the other factor has few rows. For weights on the left, pack their transpose
/// and write to a transposed view of the output.
///
/// ```
/// use unsnag::{Matmul, PackedMatrix, Serial, Tensor};
///
/// let weights = PackedMatrix::new(&Tensor::from_fn(&[300, 200], |_| 0.5f32)?)?;
/// let inputs = Tensor::from_fn(&[8, 300], |_| 2.0)?;
/// let mut outputs = Tensor::zeros(&[8, 200])?;
/// Matmul::with_packed(&inputs, &weights).run(&Serial, &mut outputs)?;
/// assert_eq!(outputs.as_slice()[0], 300.0);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedMatrix<T: Element> {
    data: Packed<T>,
    /// The matrix's shape, with row-major strides.
    layout: Layout,
    /// There is none if the elements lie as the layout says.
    pub(super) format: Option<PanelFormat>,
}

/// The elements of a packed matrix or filter.
#[derive(Clone)]
pub(super) enum Packed<T: Element> {
    Plain(Tensor<T>),
    /// The bits of bf16 or f16, in the order of a layout.
    Narrow(Tensor<f16>, &'static Widening),
    Coded(Arc<Panels>),
}

impl<T: Element> Packed<T> {
    pub fn operand(&self, layout: &Layout) -> Operand<'_, T> {
        match self {
            Self::Plain(data) => Operand::packed(data.as_slice(), layout),
            Self::Narrow(data, widening) => {
                Operand::packed(data.as_slice(), layout).in_form(Form::Narrow(widening))
            }
            Self::Coded(panels) => Operand::coded(&**panels, layout),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Plain(data) => size_of_val(data.as_slice()),
            Self::Narrow(data, _) => size_of_val(data.as_slice()),
            Self::Coded(panels) => panels.bytes(),
        }
    }
}

impl PackedMatrix<f32> {
    pub(super) fn of_panels(panels: Panels, shape: [usize; 2]) -> Result<Self, Error> {
        let (layout, format) = (Layout::row_major(&shape)?, Some(panels.format));
        Ok(Self { data: Packed::Coded(panels.into()), layout, format })
    }
}

pub(super) fn matrix_shape(shape: &[usize]) -> Result<[usize; 2], Error> {
    let &[rows, columns] = shape else {
        refuse!(Shape, "only a matrix can be packed, not shape {shape:?}");
    };
    Ok([rows, columns])
}

impl<T: Element> PackedMatrix<T> {
    /// Copies a matrix.
    ///
    /// # Errors
    /// If it does not have two axes, or the memory cannot be had.
    pub fn new<'a>(matrix: impl Into<View<'a, T>>) -> Result<Self, Error> {
        let matrix = matrix.into();
        let (format, len) = Self::storage(matrix.shape())?;
        let mut data = Tensor::zeros(&[len])?;
        pack(&matrix, format, data.as_mut_slice())?;
        Ok(Self { data: Packed::Plain(data), layout: Layout::row_major(matrix.shape())?, format })
    }

    /// The memory that [`new`](Self::new) would keep.
    ///
    /// # Errors
    /// If the shape does not have two axes.
    pub fn bytes_for(shape: &[usize]) -> Result<usize, Error> {
        Ok(Self::storage(shape)?.1.saturating_mul(size_of::<T>()))
    }

    /// A complex matrix is only made dense.
    pub(super) fn format(rows: usize, columns: usize) -> Option<PanelFormat> {
        (!T::IS_COMPLEX && columns > 0).then(|| gemm::panel_format(size_of::<T>(), rows, columns))
    }

    /// The format, and how many elements it takes.
    fn storage(shape: &[usize]) -> Result<(Option<PanelFormat>, usize), Error> {
        let [rows, columns] = matrix_shape(shape)?;
        let (len, format) = (Layout::row_major(shape)?.len(), Self::format(rows, columns));
        Ok((format, Layout::row_major(&[format.map_or(len, |format| format.len(columns))])?.len()))
    }

    /// The shape of the matrix.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The memory that it keeps.
    pub fn bytes(&self) -> usize {
        self.data.bytes()
    }

    pub(super) fn operand(&self) -> Operand<'_, T> {
        self.data.operand(&self.layout)
    }
}

/// Copies a matrix into `to`: as panels, or row-major if there is no format. Its last axis has the
/// columns, and all the others have the terms.
pub(super) fn pack<T: Element>(
    matrix: &View<'_, T>,
    format: Option<PanelFormat>,
    to: &mut [T],
) -> Result<(), Error> {
    let format = format.filter(|_| !matrix.layout().is_empty());
    let (Some(format), [terms @ .., columns]) = (format, matrix.shape()) else {
        return copy_into(&Serial, matrix, ViewMut::new(to, matrix.shape())?);
    };
    let (last, shape) = (terms.len(), [terms, &[format.width()]].concat());
    for (index, own) in pieces(0..*columns, format.width()).enumerate() {
        let panel = ViewMut::new(&mut to[format.row(index, 0)..format.row(index + 1, 0)], &shape)?;
        copy_into(&Serial, matrix.slice(last, own.clone())?, panel.slice(last, 0..own.len())?)?;
    }
    Ok(())
}

impl<T: Element> fmt::Debug for PackedMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedMatrix").field("shape", &self.shape()).finish_non_exhaustive()
    }
}
