//! Running a compiled graph, wave by wave.

use std::fmt;
use std::sync::Arc;

use unsnag::{Executor, Layout, Tensor, View, ViewMut};

use crate::error::{bad_shape, misuse};
use crate::kernels::{self, MIN_COST_PER_THREAD};
use crate::op::{Kernel, Map};
use crate::turns::Working;
use crate::{Device, Error, Parameter, Value};

/// A compiled graph, with the memory for its inputs, its outputs and everything between.
///
/// Its ops are ordered into waves. Those of a wave run side by side, and each is itself parallel.
pub struct Plan {
    device: Device,
    arena: Tensor<f32>,
    pub(crate) feeds: Vec<Feed>,
    outputs: Vec<Slot>,
    waves: Vec<Vec<Step>>,
    parameters: Vec<Parameter>,
    updated: Vec<Parameter>,
}

pub(crate) struct Feed {
    pub value: Value,
    pub name: String,
    pub slot: Slot,
}

/// Where a tensor is. `compile` keeps the layout within the location, and keeps each output of a
/// wave apart from everything else that the wave uses.
pub(crate) struct Slot {
    pub location: Location,
    pub layout: Layout,
}

pub(crate) enum Location {
    Arena(usize),
    Parameter(Parameter),
    Constant(Arc<Tensor<f32>>),
}

pub(crate) struct Step {
    kernel: Kernel,
    inputs: Vec<Slot>,
    output: Slot,
    cost: usize,
}

/// The start of a plan's arena, during a run.
#[derive(Clone, Copy)]
struct Arena(*mut f32);

// SAFETY: the steps of a wave write to separate parts of it.
unsafe impl Sync for Arena {}

impl Slot {
    fn first(&self, arena: Arena) -> *mut f32 {
        match &self.location {
            Location::Arena(offset) => arena.0.wrapping_add(*offset),
            Location::Parameter(parameter) => parameter.as_ptr(),
            Location::Constant(tensor) => tensor.as_slice().as_ptr().cast_mut(),
        }
    }

    /// # Safety
    /// Nothing may write to the slot during `'a`.
    unsafe fn view<'a>(&self, arena: Arena) -> View<'a, f32> {
        // SAFETY: the caller's promise, and every location is initialised.
        unsafe { View::from_raw_parts(self.first(arena), self.layout.clone()) }
    }

    /// # Safety
    /// It must be no constant, and nothing else may use it during `'a`.
    unsafe fn view_mut<'a>(&self, arena: Arena) -> Result<ViewMut<'a, f32>, unsnag::Error> {
        // SAFETY: the caller's promise.
        unsafe { ViewMut::from_raw_parts(self.first(arena), self.layout.clone()) }
    }
}

impl Step {
    pub fn new(kernel: Kernel, inputs: Vec<Slot>, output: Slot) -> Self {
        Self {
            kernel,
            cost: kernels::cost(kernel, &inputs[0].layout, &output.layout),
            inputs,
            output,
        }
    }

    /// # Safety
    /// It must be this step's wave, in the plan's turn, and no other thread may run this step.
    unsafe fn run(&self, arena: Arena, executor: &dyn Executor) -> Result<(), unsnag::Error> {
        // SAFETY: the caller's promise, and that of `Slot`.
        let (inputs, output) = unsafe {
            (
                [0, 1, 2].map(|i| self.inputs.get(i).map(|slot| slot.view(arena))),
                self.output.view_mut(arena)?,
            )
        };
        kernels::run(self.kernel, inputs, output, executor)
    }
}

impl Plan {
    pub(crate) fn new(device: Device, arena: Tensor<f32>, outputs: Vec<Slot>) -> Self {
        let (feeds, waves, parameters, updated) = Default::default();
        Self { device, arena, feeds, outputs, waves, parameters, updated }
    }

    pub(crate) fn use_parameter(&mut self, parameter: &Parameter, is_updated: bool) {
        self.parameters.push(parameter.clone());
        self.updated.extend(is_updated.then(|| parameter.clone()));
    }

    pub(crate) fn schedule(&mut self, wave: usize, step: Step) {
        self.waves.resize_with(self.waves.len().max(wave), Vec::new);
        self.waves[wave - 1].push(step);
    }

    /// Long ops first, so that the short ones fill in at the end.
    pub(crate) fn order_waves(&mut self) {
        self.waves
            .iter_mut()
            .for_each(|wave| wave.sort_by_key(|step| std::cmp::Reverse(step.cost)));
    }

    /// The memory that the plan has set aside, not counting parameters.
    pub fn bytes(&self) -> usize {
        size_of_val(self.arena.as_slice())
    }

    /// Runs once, and lends the outputs in the order that `compile` was given. Inputs that the
    /// outputs do not need are ignored.
    ///
    /// # Errors
    /// If an input is missing or has the wrong shape, or the run is
    /// [cancelled](unsnag::with_cancel). If updates had begun by then, their parameters give
    /// [`Error::Torn`] until they are [set](Parameter::set).
    pub fn run(&mut self, inputs: &[(Value, View<'_, f32>)]) -> Result<Vec<View<'_, f32>>, Error> {
        let arena = Arena(self.arena.as_mut_slice().as_mut_ptr());
        let executor = &*self.device.0.executor;
        for feed in &self.feeds {
            let data = feed.find_in(inputs)?;
            // SAFETY: we borrow the plan mutably, so no earlier output is still lent.
            let slot = unsafe { feed.slot.view_mut(arena) }?;
            kernels::run(Kernel::Map(Map::Copy), [Some(data), None, None], slot, executor)?;
        }

        let turns = &self.device.0.turns;
        let _turn = if self.updated.is_empty() { turns.read() } else { turns.write() }?;
        self.parameters.iter().try_for_each(Parameter::check_whole)?;
        let mut updating = false;
        for wave in &self.waves {
            if executor.is_cancelled() {
                return Err(unsnag::Error::Cancelled.into());
            }
            if !updating
                && wave.iter().any(|step| matches!(step.output.location, Location::Parameter(_)))
            {
                updating = true;
                self.updated.iter().for_each(|parameter| parameter.set_torn(true));
            }
            // SAFETY: it is our turn, and the earlier waves have ended.
            unsafe { run_wave(wave, arena, executor) }?;
        }
        self.updated.iter().for_each(|parameter| parameter.set_torn(false));
        // SAFETY: no output is a parameter, and the plan stays borrowed.
        Ok(self.outputs.iter().map(|slot| unsafe { slot.view(arena) }).collect())
    }
}

impl Feed {
    fn find_in<'a>(&self, inputs: &[(Value, View<'a, f32>)]) -> Result<View<'a, f32>, Error> {
        let (name, shape) = (&self.name, self.slot.layout.shape());
        let mut given = inputs.iter().filter(|(value, _)| *value == self.value);
        match (given.next(), given.next()) {
            (None, _) => misuse!("input {name:?} was not given"),
            (_, Some(_)) => misuse!("input {name:?} was given twice"),
            (Some((_, data)), _) if data.shape() != shape => {
                bad_shape!("input {name:?} has shape {shape:?}, but was given {:?}", data.shape())
            }
            (Some((_, data)), _) => Ok(data.clone()),
        }
    }
}

/// # Safety
/// As for [`Step::run`], for each of the steps.
unsafe fn run_wave(
    steps: &[Step],
    arena: Arena,
    executor: &dyn Executor,
) -> Result<(), unsnag::Error> {
    let others = steps.iter().skip(1).fold(0usize, |cost, step| cost.saturating_add(step.cost));
    let helpers = (others / MIN_COST_PER_THREAD).min(steps.len().saturating_sub(1));
    let arena = &arena;
    kernels::for_each(executor, helpers, steps.len(), |index| {
        let _working = Working::begin();
        // SAFETY: the caller's promise, and each index is given to one thread.
        unsafe { steps[index].run(*arena, executor) }
    })
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ops: usize = self.waves.iter().map(Vec::len).sum();
        let mut fields = f.debug_struct("Plan");
        fields
            .field("ops", &ops)
            .field("waves", &self.waves.len())
            .field("bytes", &self.bytes())
            .finish()
    }
}
