//! A contraction as the engine's operands.

mod pairing;
mod unary;

use std::fmt::Debug;

use smallvec::SmallVec;

use super::gemm::Product;
use super::options::{Options, option_setters};
use super::runtime::Scratch;
use crate::Executor;
use crate::kernels::operand::Operand;
use crate::tensor::{Element, Error, Layout, MAX_RANK, ViewMut, refuse};
use pairing::Pairing;
pub use unary::reduce;

/// `out = activation(α · Σ a · b + β · out + bias)` for tensors of any rank, written into the
/// caller's memory.
///
/// Axes with one label run together, and labels that the output lacks are summed over. So a label
/// in both factors and the output is a batch axis, and one twice in a factor takes its diagonal. An
/// extent of 1 broadcasts. No operand is ever copied whole, whatever its strides.
///
/// ```
/// use unsnag::{Contract, Serial, Tensor};
///
/// let queries = Tensor::from_fn(&[10, 4, 8], |_| 1.0f32)?; // position, head, depth
/// let keys = Tensor::from_fn(&[12, 4, 8], |_| 2.0)?;
/// let mut scores = Tensor::zeros(&[4, 10, 12])?;
/// Contract::new(&queries, "qhd".chars(), &keys, "khd".chars(), "hqk".chars())?
///     .alpha(0.25)
///     .run(&Serial, &mut scores)?;
/// assert_eq!(scores.as_slice()[0], 4.0);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Contract<'a, T: Element> {
    pairing: Pairing,
    options: Options<'a, T>,
}

impl<'a, T: Element> Contract<'a, T> {
    /// The plain contraction, with a label of any type for each axis: α is 1 and β is 0.
    ///
    /// # Errors
    /// If the labels do not fit the shapes or each other, or the work cannot be counted in 61 bits.
    pub fn new<L: PartialEq + Debug>(
        a: impl Into<Operand<'a, T>>,
        a_labels: impl IntoIterator<Item = L>,
        b: impl Into<Operand<'a, T>>,
        b_labels: impl IntoIterator<Item = L>,
        output_labels: impl IntoIterator<Item = L>,
    ) -> Result<Self, Error> {
        let (a, b) = (a.into(), b.into());
        let (a_labels, b_labels) = (collect(a_labels)?, collect(b_labels)?);
        let factors = [(&a.layout, &a_labels[..]), (&b.layout, &b_labels[..])];
        let pairing = Pairing::new(factors, &collect(output_labels)?)?;
        Ok(Self { pairing, options: Options::new(a, b) })
    }

    /// Sums over pairs of an axis of `a` and an axis of `b`, as Eigen's `contract` and NumPy's
    /// `tensordot` do. The output has the other axes of `a`, and then those of `b`.
    ///
    /// # Errors
    /// If an axis does not exist or is named twice, or the extents of a pair differ.
    ///
    /// ```
    /// use unsnag::{Contract, Serial, Tensor};
    ///
    /// let ones = Tensor::from_fn(&[3, 4, 5], |_| 1.0f32)?;
    /// let mut gram = Tensor::zeros(&[4, 4])?;
    /// Contract::over(&ones, &ones, &[(0, 0), (2, 2)])?.run(&Serial, &mut gram)?;
    /// assert_eq!(gram.as_slice(), [15.0; 16]);
    /// # Ok::<(), unsnag::Error>(())
    /// ```
    pub fn over(
        a: impl Into<Operand<'a, T>>,
        b: impl Into<Operand<'a, T>>,
        pairs: &[(usize, usize)],
    ) -> Result<Self, Error> {
        let (a, b) = (a.into(), b.into());
        let (a_shape, b_shape, rank) = (a.shape(), b.shape(), a.shape().len());
        let mut b_labels: SmallVec<[usize; 8]> = (rank..rank + b_shape.len()).collect();
        for &(in_a, in_b) in pairs {
            let mistake = match (a_shape.get(in_a), b_shape.get(in_b)) {
                (None, _) | (_, None) => "names an axis that does not exist".into(),
                _ if b_labels[in_b] < rank || b_labels.contains(&in_a) => {
                    "names an axis again".into()
                }
                (Some(one), Some(other)) if one != other => {
                    format!("has extents {one} and {other}")
                }
                _ => {
                    b_labels[in_b] = in_a;
                    continue;
                }
            };
            refuse!(
                Shape,
                "cannot contract shapes {a_shape:?} and {b_shape:?}: the pair ({in_a}, {in_b}) {mistake}"
            );
        }
        let from_a = (0..rank).filter(|axis| !b_labels.contains(axis));
        let output = from_a.chain(b_labels.iter().copied().filter(|&label| label >= rank));
        Self::new(a, 0..rank, b, b_labels.iter().copied(), output)
    }

    option_setters!('a);

    /// The shape that the output must have.
    pub fn output_shape(&self) -> Vec<usize> {
        self.pairing.shape().collect()
    }

    /// Computes the contraction, with the same bits on any executor.
    ///
    /// # Errors
    /// If the output or the bias has the wrong shape, or a complex product has an activation; the
    /// output is then untouched. Also if the executor cancels, or there is no memory for scratch.
    pub fn run<'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<(), Error> {
        self.run_on(&executor, &mut out.into())
    }

    /// What each thread needs for an output with this layout.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn scratch(&self, out: &Layout) -> Result<Scratch, Error> {
        let mut product = Product::new::<T>();
        self.describe(&mut product, out).map(|()| self.options.scratch(&mut product))
    }

    fn run_on(&self, executor: &dyn Executor, out: &mut ViewMut<'_, T>) -> Result<(), Error> {
        let mut product = Product::new::<T>();
        self.describe(&mut product, out.layout())?;
        // SAFETY: `describe` took each axis from the operands, and the output is borrowed exclusively.
        unsafe { self.options.run("contract", &mut product, out.as_mut_ptr(), executor) }
    }

    /// Checks the call, and gives `product` its axes.
    fn describe(&self, product: &mut Product, out: &Layout) -> Result<(), Error> {
        self.pairing.check_output(out.shape())?;
        self.pairing.add_axes(product, out, self.options.check(out.shape())?.as_ref());
        Ok(())
    }
}

fn collect<L>(labels: impl IntoIterator<Item = L>) -> Result<SmallVec<[L; 8]>, Error> {
    let labels: SmallVec<_> = labels.into_iter().take(MAX_RANK + 1).collect();
    if labels.len() > MAX_RANK {
        refuse!(TooLarge, "a tensor has more labels than the limit of {MAX_RANK} axes");
    }
    Ok(labels)
}

/// The scratch that each thread needs for a plain contraction, or for [`reduce`] if there is no `b`.
pub fn scratch<T: Element>(
    a: (&Layout, &[u32]),
    b: Option<(&Layout, &[u32])>,
    out: (&Layout, &[u32]),
) -> Result<Scratch, Error> {
    let Some(b) = b else { return unary::scratch::<T>(a, out) };
    Contract::<T>::new(a.0, a.1, b.0, b.1, out.1)?.scratch(out.0)
}
