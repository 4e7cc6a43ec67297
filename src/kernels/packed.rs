//! A matrix that is packed once and multiplied many times.

use std::fmt;

use super::Isa;
use super::contract::copy_on;
use super::gemm::{self, Source};
use crate::executor::Serial;
use crate::tensor::{Element, Error, Layout, Tensor, View, refuse};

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
    data: Tensor<T>,
    /// The matrix's shape, with row-major strides.
    layout: Layout,
    pub(super) source: Source,
}

impl<T: Element> PackedMatrix<T> {
    /// Copies a matrix.
    ///
    /// # Errors
    /// If it does not have two axes, or the memory cannot be had.
    pub fn new<'a>(matrix: impl Into<View<'a, T>>) -> Result<Self, Error> {
        Self::for_isa(matrix.into(), Isa::current())
    }

    /// The memory that [`new`](Self::new) would keep.
    ///
    /// # Errors
    /// If the shape does not have two axes.
    pub fn bytes_for(shape: &[usize]) -> Result<usize, Error> {
        let storage = Layout::row_major(&Self::storage(shape, Isa::current())?)?;
        Ok(storage.len().saturating_mul(size_of::<T>()))
    }

    /// Complex panels depend on the conjugations and on α, so those are packed on each call.
    pub(super) fn source(rows: usize, columns: usize) -> Source {
        if T::IS_COMPLEX || columns == 0 { Source::Strided } else { Source::Panels(rows) }
    }

    /// Panels, rows and columns.
    fn storage(shape: &[usize], isa: Isa) -> Result<[usize; 3], Error> {
        let &[rows, columns] = shape else {
            refuse!(Shape, "only a matrix can be packed, not shape {shape:?}");
        };
        Layout::row_major(shape)?;
        let width = match Self::source(rows, columns) {
            Source::Strided => columns.max(1),
            Source::Panels(_) => gemm::panel_width::<T::RealPart>(isa, columns),
        };
        Ok([columns.div_ceil(width), rows, width])
    }

    /// The result must be used with `isa`.
    pub(super) fn for_isa(matrix: View<'_, T>, isa: Isa) -> Result<Self, Error> {
        let storage @ [_, rows, width] = Self::storage(matrix.shape(), isa)?;
        let (mut data, columns) = (Tensor::zeros(&storage)?, matrix.shape()[1]);
        for (index, start) in (0..columns).step_by(width).enumerate().take_while(|_| rows > 0) {
            let len = width.min(columns - start);
            let mut panel = data.view_mut().index_axis(0, index)?.slice(1, 0..len)?;
            copy_on(isa, &Serial, &matrix.slice(1, start..start + len)?, &mut panel)?;
        }
        Ok(Self {
            data,
            layout: Layout::row_major(matrix.shape())?,
            source: Self::source(rows, columns),
        })
    }

    /// The shape of the matrix.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The storage, with the matrix's shape. Its elements are in place only for `Source::Strided`.
    pub(super) fn view(&self) -> View<'_, T> {
        // SAFETY: the storage has at least as many elements, and is borrowed.
        unsafe { View::from_raw_parts(self.data.as_slice().as_ptr(), self.layout.clone()) }
    }
}

impl<T: Element> fmt::Debug for PackedMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedMatrix").field("shape", &self.shape()).finish_non_exhaustive()
    }
}
