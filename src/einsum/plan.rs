//! A planned einsum: what it will cost, and running it.

use std::fmt;

use crossbeam_utils::atomic::AtomicCell;
use smallvec::SmallVec;

use super::builder::EinsumBuilder;
use super::network::Network;
use super::order::Tree;
use super::spec::EinsumSpec;
use super::steps::{Place, Step, Steps};
use crate::Executor;
use crate::kernels::{Contract, Operand, Scratch, ScratchSpace, reduce};
use crate::tensor::{Element, Error, Layout, Tensor, View, ViewMut, refuse};

/// An einsum with its order chosen and its memory laid out, to run any number of times.
///
/// It keeps the room for its intermediates from one run to the next. Runs at the same time each
/// have their own.
///
/// ```
/// use unsnag::{Einsum, Serial, Tensor};
///
/// let wide = Tensor::from_fn(&[2, 100], |_| 1.0f32)?;
/// let operands = [wide.view().t(), wide.view(), wide.view().t()];
/// let plan = Einsum::plan("ij,jk,kl->il", &operands)?;
/// assert_eq!(plan.order(), [(1, 2), (0, 1)]);
/// assert_eq!(plan.flops(), 1600);
///
/// let mut out = Tensor::zeros(plan.output_shape())?;
/// plan.run(&Serial, &operands, &mut out)?;
/// assert_eq!(out.as_slice()[0], 200.0);
/// # Ok::<(), unsnag::Error>(())
/// ```
pub struct Einsum<T> {
    network: Network,
    order: Vec<(usize, usize)>,
    steps: Steps,
    output: Layout,
    /// As many as the memory limit has scratch for, if there is a limit.
    most_threads: Option<usize>,
    spare: AtomicCell<Option<Box<Tensor<T>>>>,
    /// Under a limit the plan owns its scratch, and this says for how many threads.
    spare_scratch: AtomicCell<Option<Box<(ScratchSpace, usize)>>>,
}

impl<T: Element> Einsum<T> {
    /// Plans a spec in NumPy's notation, for operands with these layouts.
    ///
    /// # Errors
    /// If the spec is wrong or does not fit the shapes, or a size or a cost is past a limit.
    pub fn plan(spec: &str, layouts: &[impl AsRef<Layout>]) -> Result<Self, Error> {
        Self::builder(spec.parse()?).plan(layouts)
    }

    /// Starts a plan with more choices.
    pub fn builder(spec: EinsumSpec) -> EinsumBuilder<T> {
        EinsumBuilder::new(spec)
    }

    pub(super) fn new(network: Network, mut tree: Tree) -> Result<Self, Error> {
        let output = Layout::row_major(&network.shape(&network.output))?;
        tree.minimise_peak();
        let (order, steps) = (tree.order(), Steps::new::<T>(&network, &tree)?);
        let (spare, spare_scratch) = (None.into(), None.into());
        Ok(Self { network, order, steps, output, most_threads: None, spare, spare_scratch })
    }

    /// One thread must fit.
    pub(super) fn within(self, limit: usize) -> Self {
        let (room, scratch) = (limit - self.peak_bytes(0), self.steps.scratch::<T>(&self.network));
        Self { most_threads: room.checked_div(scratch), ..self }
    }

    /// The products in the order that they are made, as `opt_einsum` writes them: each pair is two
    /// positions in the list of operands, which loses both and gains their product at its end.
    pub fn order(&self) -> &[(usize, usize)] {
        &self.order
    }

    /// A number for each axis of each operand. Axes that run together have the same, those of an
    /// ellipsis too.
    pub fn operand_labels(&self) -> Vec<Vec<usize>> {
        self.network.inputs.iter().map(|labels| widen(labels)).collect()
    }

    /// The same for each axis of the output.
    pub fn output_labels(&self) -> Vec<usize> {
        widen(&self.network.output)
    }

    /// The real multiplications and additions of one run.
    pub fn flops(&self) -> u64 {
        self.steps.flops
    }

    /// The most memory that a run on so many threads holds beside its operands and its output:
    /// the intermediates, and each thread's scratch. It is for the planned strides, operands that are not
    /// narrow, and a row-major output.
    pub fn peak_bytes(&self, threads: usize) -> usize {
        let threads = self.most_threads.map_or(threads, |most| most.min(threads));
        let scratch = self.steps.scratch::<T>(&self.network).saturating_mul(threads);
        scratch.saturating_add(self.steps.workspace * size_of::<T>())
    }

    /// The shape that the output must have.
    pub fn output_shape(&self) -> &[usize] {
        self.output.shape()
    }

    /// Computes the einsum, with the same bits on any executor. The operands must have the planned
    /// shapes. Other strides give the right result too, perhaps more slowly.
    ///
    /// # Errors
    /// If a shape is not as planned; the output is then untouched. Also if the executor cancels,
    /// or there is no memory for intermediates or scratch.
    pub fn run<'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        operands: &[View<'_, T>],
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<(), Error> {
        self.run_scaled(executor, operands, [T::ONE, T::ZERO], out)
    }

    /// Writes `alpha` times the einsum, plus `beta` times what the output held. With a `beta` of 0,
    /// the output is not read.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_scaled<'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        operands: &[View<'_, T>],
        scales: [T; 2],
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<(), Error> {
        self.run_mixed(executor, operands, scales, out)
    }

    /// The same for [`Operand`]s, of which any may be [widened](View::widened).
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    ///
    /// ```
    /// use unsnag::{Einsum, Serial, Tensor, f16};
    ///
    /// let (weights, inputs) = (Tensor::from_fn(&[3, 4], |_| f16::ONE)?, Tensor::from_fn(&[4], |_| 2.0f32)?);
    /// let (operands, mut out) = ([weights.widened(), (&inputs).into()], Tensor::zeros(&[3])?);
    /// Einsum::plan("ij,j", &operands)?.run_mixed(&Serial, &operands, [1.0, 0.0], &mut out)?;
    /// assert_eq!(out.as_slice(), [8.0; 3]);
    /// # Ok::<(), unsnag::Error>(())
    /// ```
    pub fn run_mixed<'a, 'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        operands: &[impl Clone + Into<Operand<'a, T>>],
        [alpha, beta]: [T; 2],
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<(), Error> {
        let operands: &SmallVec<[Operand<'a, T>; 4]> =
            &operands.iter().cloned().map(Into::into).collect();
        let out = out.into();
        self.check(operands, out.shape())?;
        let mut workspace = match self.steps.workspace {
            0 => None,
            len => Some(self.spare.take().map_or_else(|| Tensor::zeros(&[len]).map(Box::new), Ok)?),
        };
        let room = workspace.as_mut().map_or(&mut [][..], |workspace| workspace.as_mut_slice());
        let run =
            |executor: &dyn Executor| self.run_in(executor, operands, room, [alpha, beta], out);
        let outcome = match self.most_threads {
            Some(most) => self.with_own_scratch(&executor, most, run),
            None => run(&executor),
        };
        if workspace.is_some() {
            self.spare.store(workspace);
        }
        outcome
    }

    fn with_own_scratch(
        &self,
        executor: &dyn Executor,
        most_threads: usize,
        run: impl FnOnce(&dyn Executor) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let threads = executor.parallelism().min(most_threads);
        let mut space = match self.spare_scratch.take().filter(|space| space.1 == threads) {
            Some(space) => space,
            None => Box::new((ScratchSpace::new(Scratch::default(), threads)?, threads)),
        };
        let outcome = space.0.lend(executor, run);
        self.spare_scratch.store(Some(space));
        outcome
    }

    fn check(&self, operands: &[Operand<'_, T>], out: &[usize]) -> Result<(), Error> {
        let planned = &self.network.layouts;
        let (given, wanted) = (operands.len(), planned.len());
        if given != wanted {
            refuse!(Spec, "the plan is for {wanted} operands, but {given} were given");
        }
        for (index, (operand, planned)) in operands.iter().zip(planned).enumerate() {
            let (shape, planned) = (operand.shape(), planned.shape());
            if shape != planned {
                refuse!(
                    Shape,
                    "operand {index} has shape {shape:?}, but the plan is for {planned:?}"
                );
            }
        }
        let wanted = self.output_shape();
        if out != wanted {
            refuse!(Shape, "the result has shape {wanted:?}, but the output has {out:?}");
        }
        Ok(())
    }

    fn run_in(
        &self,
        executor: &dyn Executor,
        operands: &[Operand<'_, T>],
        workspace: &mut [T],
        scales: [T; 2],
        mut out: ViewMut<'_, T>,
    ) -> Result<(), Error> {
        let (last, earlier) = self.steps.steps.split_last().expect("the root is a step");
        let plain = [T::ONE, T::ZERO];
        // What a step reads lies before or after what it writes.
        let run = |step: &Step,
                   scales: [T; 2],
                   out: &mut ViewMut<'_, T>,
                   before: &[T],
                   (start, after): (usize, &[T])| {
            let read = |place| {
                let (layout, labels) = self.steps.describe(&self.network, place);
                let view = match place {
                    Place::Operand(operand) => operands[operand].clone(),
                    Place::Step(source) => {
                        let offset = earlier[source].offset;
                        let data = offset
                            .checked_sub(start)
                            .map_or_else(|| &before[offset.min(before.len())..], |at| &after[at..]);
                        View::new(&data[..layout.len()], layout.shape())?.into()
                    }
                };
                Ok::<_, Error>((view, labels))
            };
            let (a, a_labels) = read(step.a)?;
            let one = [T::ONE];
            let (b, b_labels) = match step.b.map(read).transpose()? {
                Some(b) => b,
                None if scales == plain => {
                    return reduce(executor, (a, a_labels), (out, &step.labels));
                }
                None => (View::new(&one, &[])?.into(), &[][..]),
            };
            let product = Contract::new(a, a_labels, b, b_labels, &step.labels)?;
            product.alpha(scales[0]).beta(scales[1]).run(executor, out)
        };
        for step in earlier {
            let (before, rest) = workspace.split_at_mut(step.offset);
            let (own, after) = rest.split_at_mut(step.layout.len());
            let after = (step.offset + own.len(), &*after);
            run(step, plain, &mut ViewMut::new(own, step.layout.shape())?, before, after)?;
        }
        if out.shape().len() != last.labels.len() {
            out = out.reshape(last.layout.shape())?;
        }
        run(last, scales, &mut out, &[], (0, workspace))
    }
}

fn widen(labels: &[u32]) -> Vec<usize> {
    labels.iter().map(|&label| label as usize).collect()
}

/// One line of totals, and one for each step.
impl<T: Element> fmt::Display for Einsum<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { network, steps, .. } = self;
        let (held, scratch) = (self.peak_bytes(0), steps.scratch::<T>(network));
        write!(f, "{} flops, {held} bytes of intermediates, ", steps.flops)?;
        write!(f, "{scratch} bytes of scratch a thread")?;
        let name = |place| {
            let labels: Vec<_> =
                steps.describe(network, place).1.iter().map(|&it| network.short_name(it)).collect();
            let is_letter = |label: &String| label.parse().is_ok_and(char::is_alphabetic);
            let labels = labels.join(if labels.iter().all(is_letter) { "" } else { " " });
            match place {
                Place::Operand(operand) => format!("x{operand}[{labels}]"),
                Place::Step(step) if step + 1 == steps.steps.len() => format!("out[{labels}]"),
                Place::Step(step) => format!("t{step}[{labels}]"),
            }
        };
        for (index, Step { a, b, layout, flops, .. }) in steps.steps.iter().enumerate() {
            let times = b.map(|b| format!(" * {}", name(b))).unwrap_or_default();
            let (result, a, shape) = (name(Place::Step(index)), name(*a), layout.shape());
            write!(f, "\n  {result} = {a}{times}  (shape {shape:?}, {flops} flops)")?;
        }
        Ok(())
    }
}

impl<T: Element> fmt::Debug for Einsum<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Einsum");
        fields.field("order", &self.order).field("flops", &self.flops()).finish_non_exhaustive()
    }
}
