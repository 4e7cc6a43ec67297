//! A tensor that outlives the plans that read and train it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use once_cell::race::OnceBox;
use unsnag::{Tensor, View};

use crate::device::Registry;
use crate::error::bad_shape;
use crate::parameter_lock::Purpose;
use crate::slot::Slot;
use crate::{Device, Error};

/// What Adam's state adds to its parameter's name. Saved files depend on these.
const ADAM_STATE: [&str; 3] = [".adam.mean", ".adam.square", ".adam.steps"];

/// The parameter whose state has this name, if it is the name of one.
pub fn adam_owner(name: &str) -> Option<&str> {
    ADAM_STATE.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// Each of `owners`, followed by its optimizer's state if that is in use.
pub fn with_state(owners: &BTreeMap<String, Parameter>) -> Vec<Parameter> {
    let own = |owner| [owner].into_iter().chain(Parameter::adam_if_used(owner));
    owners.values().flat_map(own).cloned().collect()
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
    adam: OnceBox<[Parameter; 3]>,
}

impl Parameter {
    /// Of its own record, and its entries in the device's table and a plan's lists.
    pub(crate) const RECORD_BYTES: usize = size_of::<Stored>() + 16 * size_of::<usize>();

    pub(crate) fn new(device: Device, name: &str, mut tensor: Tensor<f32>) -> Self {
        let (name, slot) = (name.to_owned(), Slot::of(&mut tensor));
        let (torn, is_counted, adam) = Default::default();
        Self(Arc::new(Stored { device, name, _owner: tensor, slot, torn, is_counted, adam }))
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
        for state in self.adam_if_used().iter().filter(|state| state.check_whole().is_err()) {
            // SAFETY: the write lock covers the optimizer's state, which is row-major too.
            unsafe { state.0.slot.elements_mut::<f32>() }.fill(0.0);
            state.set_torn(false);
        }
        Ok(())
    }

    /// Adam's state, or nothing.
    fn adam_if_used(&self) -> &[Parameter] {
        self.0.adam.get().filter(|[mean, ..]| mean.is_counted()).map_or(&[], |state| state)
    }

    /// Made on first use.
    pub(crate) fn adam_state(&self) -> Result<[Parameter; 3], Error> {
        let make = || {
            let [mean, square, steps] = self.adam_parts().map(|(name, shape)| {
                Tensor::zeros(shape).map(|zeros| Self::new(self.0.device.clone(), &name, zeros))
            });
            Ok(Box::new([mean?, square?, steps?]))
        };
        self.0.adam.get_or_try_init(make).cloned()
    }

    /// The names and shapes of Adam's state.
    pub(crate) fn adam_parts(&self) -> [(String, &[usize]); 3] {
        let [mean, square, steps] = ADAM_STATE.map(|suffix| format!("{}{suffix}", self.name()));
        [(mean, self.shape()), (square, self.shape()), (steps, &[])]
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
                all.parameters.remove(&self.name);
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
