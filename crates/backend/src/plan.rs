//! Running a compiled graph, wave by wave.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;

use unsnag::{ScratchSpace, Tensor, View, ViewMut};

use crate::error::{bad_shape, misuse};
use crate::memory::{Memory, Reservation};
use crate::parameter_lock::{Purpose, UnderLock, check_cancel};
use crate::slot::Slot;
use crate::wave::{self, Scheduled, waves};
use crate::{ArrayView, Device, Dtype, Error, Parameter, Trace, Value, kernels};

/// A compiled graph, with the memory for its inputs, its outputs and everything between.
///
/// Its ops are ordered into waves. Those of a wave run side by side, and each is itself parallel.
/// [`Graph`](crate::Graph) has an example.
pub struct Plan {
    /// It knows packed weights by their addresses, so it is dropped before they are.
    pub(crate) _reservation: Reservation,
    pub(crate) device: Device,
    pub(crate) graph: usize,
    /// Slots point into this, the constants and the parameters. Compiling keeps each output of a
    /// wave apart from everything else that the wave uses.
    pub(crate) _arena: Tensor<f32>,
    pub(crate) _constants: Vec<crate::Constant>,
    pub(crate) scratch: ScratchSpace,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) updated: Vec<Parameter>,
    pub(crate) feeds: HashMap<Value, Feed>,
    pub(crate) outputs: Vec<Slot>,
    /// The exposed gradients. Each is row-major, overlaps no other, and is complete before any update.
    pub(crate) gradients: Vec<(Parameter, Slot)>,
    /// By wave, and within one the long ops first, so that the short ones fill in at the end.
    pub(crate) steps: Vec<Scheduled>,
    /// The first step of the first wave that updates a parameter, or the number of steps.
    pub(crate) first_update: usize,
    pub(crate) memory: Memory,
}

pub(crate) struct Feed {
    pub name: String,
    pub slot: Slot,
    /// Since the last run.
    pub is_filled: bool,
}

impl Feed {
    pub fn check(&self, given: &ArrayView<'_>) -> Result<(), Error> {
        let (Self { name, slot: Slot { dtype, layout, .. }, .. }, shape) = (self, given.shape());
        if layout.shape() != shape {
            bad_shape!("input {name:?} has shape {:?}, but was given {shape:?}", layout.shape());
        }
        if *dtype != given.dtype().widened() {
            misuse!("input {name:?} is {dtype}, but was given {}", given.dtype());
        }
        Ok(())
    }
}

impl Plan {
    /// What it needs.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// The plan's own memory for an input, to fill in place of giving a copy to the next run. It
    /// holds leftovers of the last run, so write every element.
    ///
    /// # Errors
    /// If the plan's outputs need no such input of `f32`.
    ///
    /// ```
    /// let mut graph = unsnag_backend::Graph::new();
    /// let x = graph.input("x", &[1000])?;
    /// let total = graph.sum(x, &[0])?;
    ///
    /// let mut plan = unsnag_backend::Device::builder().build()?.compile(&graph, &[total])?;
    /// plan.input_mut(x)?.fill(2.0);
    /// assert_eq!(plan.run(&[])?[0].get(&[]), Some(2000.0));
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn input_mut(&mut self, input: Value) -> Result<ViewMut<'_, f32>, Error> {
        let feed = self.feeds.get_mut(&input).filter(|feed| feed.slot.dtype == Dtype::F32);
        let Some(feed) = feed else { misuse!("the plan has no such input of f32") };
        feed.is_filled = true;
        // SAFETY: it has floats, an input's slot is in the arena, and the view borrows the plan mutably.
        Ok(unsafe { feed.slot.view_mut() }?)
    }

    /// Runs once, and lends the outputs in the order that `compile` was given. Inputs that the
    /// outputs do not need are ignored.
    ///
    /// # Errors
    /// If an input is missing, has the wrong shape or type or is none of the graph's, if an output is not `f32`,
    /// if an index is out of range, or if the run is
    /// [cancelled](unsnag::with_cancel). No parameter has then changed: once the first update has
    /// begun, the step runs to its end.
    pub fn run(&mut self, inputs: &[(Value, View<'_, f32>)]) -> Result<Vec<View<'_, f32>>, Error> {
        self.run_floats(inputs, None, |_| Ok(()))
    }

    /// The same for inputs and outputs of any type, and with a trace if one is given.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_arrays(
        &mut self,
        inputs: &[(Value, ArrayView<'_>)],
        trace: Option<&Trace>,
    ) -> Result<Vec<ArrayView<'_>>, Error> {
        self.run_with::<_, Error>(inputs, trace, |_| Ok(()))?;
        // Compiling copies any output that is a parameter, and the views borrow the plan.
        Ok(self
            .outputs
            .iter()
            .map(|slot| ArrayView { slot: slot.clone(), borrow: PhantomData })
            .collect())
    }

    /// The same, and adds to `trace` when each op ran, and on which threads.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_traced(
        &mut self,
        inputs: &[(Value, View<'_, f32>)],
        trace: &Trace,
    ) -> Result<Vec<View<'_, f32>>, Error> {
        self.run_floats(inputs, Some(trace), |_| Ok(()))
    }

    /// As [`run`](Self::run), and calls `revise` between the backward pass and the updates. It can
    /// read and replace each [exposed](crate::Optimizer::expose_gradients) gradient in the plan's own
    /// memory, row-major, in the order that the updates were added to the graph.
    ///
    /// ```
    /// use unsnag::Tensor;
    /// use unsnag_backend::{Device, Error, Graph, Optimizer};
    ///
    /// let device = Device::builder().build()?;
    /// let weights = device.parameter("weights", Tensor::from_vec(vec![3.0, 0.25], &[2])?)?;
    /// let mut graph = Graph::new();
    /// let w = graph.parameter(&weights);
    /// let loss = graph.matmul(w, w)?;
    /// let step = graph.minimize(loss, Optimizer::sgd(1.0).expose_gradients())?;
    ///
    /// device.compile(&graph, &[step])?.run_with_gradients(&[], |gradients| {
    ///     for (_parameter, gradient) in gradients {
    ///         gradient.iter_mut().for_each(|slope| *slope = slope.clamp(-1.0, 1.0));
    ///     }
    ///     Ok::<(), Error>(())
    /// })?;
    /// assert_eq!(weights.to_tensor()?.as_slice(), [2.0, -0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `run`, and if no gradient is exposed. If `revise` fails or panics, no parameter changes.
    /// It runs in the middle of the step, so it must not use the device. Such a call is an error on its
    /// own thread and in its parallel calls on our pools. On any other thread a call waits for the
    /// step's end, but fails once `revise` has run for a minute, or five seconds if it is on a [`Parameter`].
    pub fn run_with_gradients<E: From<Error>>(
        &mut self,
        inputs: &[(Value, View<'_, f32>)],
        revise: impl FnOnce(&mut [(&Parameter, &mut [f32])]) -> Result<(), E>,
    ) -> Result<Vec<View<'_, f32>>, E> {
        if self.gradients.is_empty() {
            let cause = "the plan exposes no gradient; its optimizer needs `expose_gradients`";
            return Err(Error::Misuse(cause.into()).into());
        }
        let device = self.device.clone();
        self.run_floats(inputs, None, |slots| {
            // SAFETY: exposed gradients are dense and disjoint, and no op runs until this returns.
            let lent = slots.iter().map(|(owner, slot)| (owner, unsafe { slot.elements_mut() }));
            device.parameter_lock().run_hook(|| revise(&mut lent.collect::<Vec<_>>()))
        })
    }

    fn run_floats<E: From<Error>>(
        &mut self,
        inputs: &[(Value, View<'_, f32>)],
        trace: Option<&Trace>,
        before_updates: impl FnOnce(&[(Parameter, Slot)]) -> Result<(), E>,
    ) -> Result<Vec<View<'_, f32>>, E> {
        if let Some(Slot { dtype, .. }) = self.outputs.iter().find(|it| it.dtype != Dtype::F32) {
            return Err(Error::Misuse(format!("an output is {dtype}, so use `run_arrays`")).into());
        }
        self.run_with(inputs, trace, before_updates)?;
        // SAFETY: they have floats, compiling copies any that is a parameter, and the views borrow the plan.
        Ok(self.outputs.iter().map(|slot| unsafe { slot.view() }).collect())
    }

    fn run_with<'a, V: Clone + Into<ArrayView<'a>>, E: From<Error>>(
        &mut self,
        inputs: &[(Value, V)],
        trace: Option<&Trace>,
        before_updates: impl FnOnce(&[(Parameter, Slot)]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.feed(inputs)?;
        let (executor, lock) = (&*self.device.0.executor, self.device.parameter_lock());
        let purpose = Purpose::Plan(executor);
        let _guard =
            if self.updated.is_empty() { lock.read(purpose) } else { lock.write(purpose) }?;
        self.parameters.iter().try_for_each(Parameter::check_whole)?;
        let mut run = |steps: &[Scheduled], may_cancel| {
            self.scratch.lend(&UnderLock { executor, may_cancel }, |executor| {
                // SAFETY: `_guard` is the lock that the plan needs, we borrow its memory, and the waves run in order.
                unsafe { wave::run(steps, &[], executor, trace) }
            })
        };
        let (before, updating) = self.steps.split_at(self.first_update);
        run(before, true).map_err(Error::from)?;
        before_updates(&self.gradients)?;
        if !updating.is_empty() {
            check_cancel(executor)?;
            self.updated.iter().for_each(|parameter| parameter.set_torn(true));
            unsnag::without_cancel(|| run(updating, false)).map_err(Error::from)?;
            self.updated.iter().for_each(|parameter| parameter.set_torn(false));
        }
        Ok(())
    }

    /// Copies the inputs in. Even if it fails, the next run needs all its inputs anew.
    fn feed<'a>(
        &mut self,
        inputs: &[(Value, impl Clone + Into<ArrayView<'a>>)],
    ) -> Result<(), Error> {
        let checked = self.check_inputs(inputs);
        self.feeds.values_mut().for_each(|feed| feed.is_filled = false);
        checked?;
        for (value, data) in inputs {
            let Some(Feed { slot, .. }) = self.feeds.get(value) else { continue };
            // SAFETY: it has the slot's shape. We borrow the plan mutably, so no earlier output is still lent.
            unsafe { kernels::copy(&data.clone().into().slot, slot, &*self.device.0.executor) }?;
        }
        Ok(())
    }

    fn check_inputs<'a>(
        &mut self,
        inputs: &[(Value, impl Clone + Into<ArrayView<'a>>)],
    ) -> Result<(), Error> {
        for (position, (value, data)) in inputs.iter().enumerate() {
            value.check_is_input(self.graph, position)?;
            let Some(feed) = self.feeds.get_mut(value) else { continue };
            if std::mem::replace(&mut feed.is_filled, true) {
                misuse!("input {:?} was given twice", feed.name);
            }
            feed.check(&data.clone().into())?;
        }
        let missing = self.feeds.iter().filter(|(_, feed)| !feed.is_filled);
        if let Some((_, feed)) = missing.min_by_key(|(value, _)| value.id) {
            misuse!("input {:?} was not given", feed.name);
        }
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("ops", &self.steps.len()).field("waves", &waves(&self.steps).count());
        plan.field("memory", &self.memory).finish()
    }
}
