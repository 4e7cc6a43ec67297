//! A tensor that outlives the plans that read and train it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use once_cell::race::OnceBox;
use unsnag::{Tensor, View};

use crate::device::Registry;
use crate::error::{bad_shape, misuse};
use crate::parameter_lock::Purpose;
use crate::slot::Slot;
use crate::{Device, Error};

/// What an optimizer keeps with each parameter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Adam,
    Momentum,
}

impl State {
    pub const ALL: [Self; 2] = [Self::Adam, Self::Momentum];

    /// What each part adds to its parameter's name, and whether it is one number. Saved files depend on these.
    fn parts(self) -> &'static [(&'static str, bool)] {
        match self {
            Self::Adam => &[(".adam.mean", false), (".adam.square", false), (".adam.steps", true)],
            Self::Momentum => &[(".sgd.velocity", false)],
        }
    }

    /// The parameter whose state has this name, if it is the name of one.
    pub fn owner(self, name: &str) -> Option<&str> {
        self.parts().iter().find_map(|(suffix, _)| name.strip_suffix(suffix))
    }
}

/// Each of `owners`, followed by its optimizer's state if that is in use.
pub fn with_state(owners: &BTreeMap<String, Parameter>) -> Result<Vec<Parameter>, Error> {
    let mut state = owners.values().flat_map(Parameter::used_state);
    if let Some(part) = state.find(|part| owners.contains_key(part.name())) {
        misuse!("parameter {:?} has the name that a file gives to another's velocity", part.name());
    }
    let own = |owner| [owner].into_iter().chain(Parameter::used_state(owner));
    Ok(owners.values().flat_map(own).cloned().collect())
}

/// Weights on a [`Device`]. Clones are the same parameter, and so is its use in any graph.
///
/// ```
/// use unsnag::{Tensor, View};
///
/// let device = unsnag_backend::Device::builder().build()?;
/// let bias = device.parameter("bias", Tensor::zeros(&[2])?)?;
/// bias.set(View::new(&[0.5, 1.5], &[2])?)?;
/// assert_eq!(bias.to_tensor()?.as_slice(), [0.5, 1.5]);
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameter(pub(crate) Arc<Stored>);

pub(crate) struct Stored {
    device: Device,
    name: String,
    _owner: Tensor<f32>,
    /// The elements of `_owner`, which are row-major and never move. The device's `ParameterLock`
    /// guards them, and `torn`.
    pub slot: Slot,
    torn: AtomicBool,
    /// Whether it counts against the memory limit. The registry's lock guards this. The optimizer's
    /// state is untouched memory until a plan or a file needs it, and does not count before.
    is_counted: AtomicBool,
    states: [OnceBox<Vec<Parameter>>; State::ALL.len()],
}

impl Parameter {
    /// Of its own record, and its entries in the device's table and a plan's lists.
    pub(crate) const RECORD_BYTES: usize = size_of::<Stored>() + 16 * size_of::<usize>();

    pub(crate) fn new(device: Device, name: &str, mut tensor: Tensor<f32>) -> Self {
        let (name, slot) = (name.to_owned(), Slot::of(&mut tensor));
        let (torn, is_counted, states) = Default::default();
        Self(Arc::new(Stored { device, name, _owner: tensor, slot, torn, is_counted, states }))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.slot.layout.shape()
    }

    /// Copies the elements out, between steps.
    ///
    /// # Errors
    /// If it is [torn](Error::Torn), the memory cannot be had, or the call comes from the middle of a
    /// [step](crate::Plan::run_with_gradients).
    pub fn to_tensor(&self) -> Result<Tensor<f32>, Error> {
        let mut copy = Tensor::zeros(self.shape())?;
        let _guard = self.0.device.parameter_lock().read(Purpose::Parameter)?;
        self.check_whole()?;
        // SAFETY: the read lock keeps writers out, and a parameter is row-major.
        copy.as_mut_slice().copy_from_slice(unsafe { self.0.slot.elements() });
        Ok(copy)
    }

    /// Replaces the elements, between steps. If it was [torn](Error::Torn), the optimizer's
    /// state starts afresh.
    ///
    /// # Errors
    /// If the shape differs, or the call comes from the middle of a step.
    pub fn set<'a>(&self, values: impl Into<View<'a, f32>>) -> Result<(), Error> {
        let values = values.into();
        let (shape, given) = (self.shape(), values.shape());
        if shape != given {
            bad_shape!("parameter {:?} has shape {shape:?}, not {given:?}", self.name());
        }
        let _guard = self.0.device.parameter_lock().write(Purpose::Parameter)?;
        self.set_torn(true);
        // SAFETY: the write lock keeps every other user out, and a parameter is row-major.
        let elements = unsafe { self.0.slot.elements_mut() };
        elements.iter_mut().zip(values.iter()).for_each(|(element, value)| *element = value);
        self.set_torn(false);
        for state in self.used_state().filter(|state| state.check_whole().is_err()) {
            // SAFETY: the write lock covers the optimizer's state, which is row-major too.
            unsafe { state.0.slot.elements_mut::<f32>() }.fill(0.0);
            state.set_torn(false);
        }
        Ok(())
    }

    /// The parts of any optimizer's state that a plan or a file has needed.
    fn used_state(&self) -> impl Iterator<Item = &Parameter> {
        self.0.states.iter().filter_map(OnceBox::get).flatten().filter(|part| part.is_counted())
    }

    /// Made on first use.
    pub(crate) fn state(&self, state: State) -> Result<&[Parameter], Error> {
        let part = |(name, shape): (String, _)| {
            Ok(Self::new(self.0.device.clone(), &name, Tensor::zeros(shape)?))
        };
        let make = || self.state_parts(state).map(part).collect::<Result<_, Error>>().map(Box::new);
        Ok(self.0.states[state as usize].get_or_try_init(make)?)
    }

    /// The names and shapes of its parts.
    pub(crate) fn state_parts(&self, state: State) -> impl Iterator<Item = (String, &[usize])> {
        state.parts().iter().map(|&(suffix, is_number)| {
            (format!("{}{suffix}", self.name()), if is_number { &[][..] } else { self.shape() })
        })
    }

    pub(crate) fn is_counted(&self) -> bool {
        self.0.is_counted.load(Relaxed)
    }

    pub(crate) fn count_in(&self, registry: &mut Registry) {
        if !self.0.is_counted.swap(true, Relaxed) {
            registry.bytes = registry.bytes.wrapping_add(self.bytes());
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.slot.layout.len() * size_of::<f32>()
    }

    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn is_on(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.0.device.0, &device.0)
    }

    pub(crate) fn set_torn(&self, torn: bool) {
        // No write to the elements may be reordered across this. Otherwise a child that is forked
        // meanwhile could see changed elements without the flag.
        self.0.torn.swap(torn, AcqRel);
    }

    pub(crate) fn check_whole(&self) -> Result<(), Error> {
        match self.0.torn.load(Relaxed) {
            true => Err(Error::Torn { name: self.0.name.clone() }),
            false => Ok(()),
        }
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        if *self.is_counted.get_mut() {
            _ = self.device.0.registry.with(|all| {
                // One that is not listed may have the name of one that is.
                if all.parameters.get(&self.name).is_some_and(|it| it.strong_count() == 0) {
                    all.parameters.remove(&self.name);
                }
                all.bytes = all.bytes.wrapping_sub(self.slot.layout.len() * size_of::<f32>());
            });
        }
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, shape) = (self.name(), self.shape());
        f.debug_struct("Parameter").field("name", &name).field("shape", &shape).finish()
    }
}
