//! Matrix products, batched and broadcast as in NumPy.

use super::axes::Axis;
use super::gemm::coded::Panels;
use super::gemm::{self, Form, PanelFormat, Product};
use super::operand::Operand;
use super::options::{Options, option_setters};
use super::packed::PackedMatrix;
use super::runtime::Scratch;
use crate::Executor;
use crate::tensor::{Element, Error, Layout, ViewMut, refuse};

/// `out = activation(α · a · b + β · out + bias)`, written into the caller's memory.
///
/// The last two axes of each factor are a matrix, and any before them are a batch, which
/// broadcasts. A factor with one axis is a row on the left or a column on the right, and the output
/// lacks that axis. All this is as for NumPy's `matmul`.
///
/// ```
/// use unsnag::{Activation, Matmul, Pool, View, ViewMut};
///
/// let pool = Pool::builder().threads(2).build()?;
/// let inputs = View::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let weights = View::new(&[1.0, -1.0, 1.0, -1.0], &[2, 2])?;
/// let mut outputs = [0.0; 4];
/// Matmul::new(inputs, weights)
///     .bias(View::new(&[0.5, 4.0], &[2])?)
///     .activation(Activation::Relu)
///     .run(&pool, ViewMut::new(&mut outputs, &[2, 2])?)?;
/// assert_eq!(outputs, [3.5, 1.0, 7.5, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Matmul<'a, T: Element> {
    pub(super) options: Options<'a, T>,
    pub(super) packed_b: Option<PanelFormat>,
}

impl<'a, T: Element> Matmul<'a, T> {
    /// The plain product: α is 1 and β is 0.
    #[inline]
    pub fn new(a: impl Into<Operand<'a, T>>, b: impl Into<Operand<'a, T>>) -> Self {
        Self { options: Options::new(a.into(), b.into()), packed_b: None }
    }

    /// The same, with a right-hand factor that was packed earlier.
    pub fn with_packed(a: impl Into<Operand<'a, T>>, b: &'a PackedMatrix<T>) -> Self {
        Self { packed_b: b.format, ..Self::new(a, b.operand()) }
    }

    option_setters!('a);

    /// Adds a real tensor with the output's shape and strides, after the bias and before the activation.
    pub fn residual(mut self, residual: impl Into<Operand<'a, T>>) -> Self {
        self.options.residual = Some(residual.into());
        self
    }

    /// The shape that the output must have.
    ///
    /// # Errors
    /// If the factors do not fit each other.
    pub fn output_shape(&self) -> Result<Vec<usize>, Error> {
        let (Options { a, b, .. }, mut shape) = (&self.options, Vec::new());
        output_axes(&a.layout, &b.layout, |len, _| shape.insert(0, len))?;
        Ok(shape)
    }

    /// Computes the product, with the same bits on any executor.
    ///
    /// # Errors
    /// If the shapes do not fit, or a complex product has an activation; the output is then
    /// untouched. Also if the executor cancels, or there is no memory for scratch. In that last case
    /// the call can be made again, since an output that β reads is untouched too.
    #[inline]
    pub fn run<'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<(), Error> {
        self.run_on(&executor, &mut out.into())
    }

    fn run_on(&self, executor: &dyn Executor, out: &mut ViewMut<'_, T>) -> Result<(), Error> {
        let mut product = Product::new::<T>();
        self.describe(&mut product, out.layout())?;
        // SAFETY: `describe` took each axis from the operands, and the output is borrowed exclusively.
        unsafe { self.options.run("matmul", &mut product, out.as_mut_ptr(), executor) }
    }

    /// What each thread needs for an output with this layout, also if a matrix `b` is packed later by
    /// [`PackedMatrix::new`], or if it is narrow, by [`PackedMatrix::from_halves`].
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn scratch(&self, out: &Layout) -> Result<Scratch, Error> {
        let own = self.own_scratch(out)?;
        let &[rows, columns] = self.options.b.shape() else { return Ok(own) };
        let mut packed =
            Self { packed_b: PackedMatrix::<T>::format(rows, columns), ..self.clone() };
        let (layout, halves) = (Layout::row_major(&[rows, columns])?, Panels::of_no_halves()?);
        packed.options.b = match self.options.b.form {
            Form::Plain => Operand::from(&layout),
            Form::Narrow(_) => Operand::coded(&halves, &layout),
            Form::Bytes | Form::Coded(_) => return Ok(own),
        };
        Ok(own.max(packed.own_scratch(out)?))
    }

    fn own_scratch(&self, out: &Layout) -> Result<Scratch, Error> {
        let mut product = Product::new::<T>();
        self.describe(&mut product, out).map(|()| self.options.scratch(&mut product))
    }

    /// Checks the call, and gives `product` its axes.
    #[inline(always)]
    fn describe(&self, product: &mut Product, out: &Layout) -> Result<(), Error> {
        let (Options { a, b, .. }, bias) = (&self.options, self.options.check(out.shape())?);
        self.options.check_residual(out)?;
        let (mut unmatched, mut fits) = (out.rank(), true);
        let (terms, strides) = output_axes(&a.layout, &b.layout, |len, [a, b]| {
            fits &= unmatched > 0 && out.shape()[unmatched - 1] == len;
            if fits {
                unmatched -= 1;
                let bias = bias.as_ref().map_or(0, |bias| bias.strides()[unmatched]);
                product.keep(Axis { len, strides: [a, b, out.strides()[unmatched], bias] });
            }
        })?;
        let (a, b, out) = (a.shape(), b.shape(), out.shape());
        if !fits || unmatched > 0 {
            let shape = self.output_shape()?;
            refuse!(Shape, "{a:?} times {b:?} has shape {shape:?}, but the output has {out:?}");
        }
        if !gemm::is_countable(out.iter().copied(), [terms]) {
            refuse!(TooLarge, "{a:?} times {b:?} takes too many multiplications to count");
        }
        product.sum(terms, strides);
        product.packed_b = self.packed_b;
        Ok(())
    }
}

/// Calls `keep` with each axis of the output, last first: its extent, and its stride in each
/// factor. Returns the same for the axis that is summed over.
#[inline]
fn output_axes(
    a: &Layout,
    b: &Layout,
    mut keep: impl FnMut(usize, [isize; 2]),
) -> Result<(usize, [isize; 2]), Error> {
    let (mut a_axes, mut b_axes) = (a.axes().rev(), b.axes().rev());
    let (a, b) = (a.shape(), b.shape());
    let columns = if b.len() > 1 { b_axes.next() } else { None };
    let (Some((a_terms, a_step)), Some((b_terms, b_step))) = (a_axes.next(), b_axes.next()) else {
        refuse!(Shape, "cannot multiply shapes {a:?} and {b:?}: each factor needs an axis");
    };
    if a_terms != b_terms {
        refuse!(
            Shape,
            "cannot multiply shapes {a:?} and {b:?}: the sum has {a_terms} terms in the first but {b_terms} in the second"
        );
    }
    if let Some((len, stride)) = columns {
        keep(len, [0, stride]);
    }
    if let Some((len, stride)) = a_axes.next() {
        keep(len, [stride, 0]);
    }
    for _ in 0..a_axes.len().max(b_axes.len()) {
        match (a_axes.next().unwrap_or((1, 0)), b_axes.next().unwrap_or((1, 0))) {
            ((1, _), (len, stride)) => keep(len, [0, stride]),
            ((len, stride), (1, _)) => keep(len, [stride, 0]),
            ((len, in_a), (other, in_b)) if len == other => keep(len, [in_a, in_b]),
            ((len, _), (other, _)) => {
                refuse!(
                    Shape,
                    "cannot multiply shapes {a:?} and {b:?}: batch extents {len} and {other} differ, and neither is 1"
                )
            }
        }
    }
    Ok((a_terms, [a_step, b_step]))
}
