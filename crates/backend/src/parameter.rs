//! A tensor that outlives the plans that read and train it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use unsnag::{Layout, Tensor, View};

use crate::device::Holdings;
use crate::error::bad_shape;
use crate::turns::Wanted;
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
pub struct Parameter(Arc<Stored>);

pub(crate) struct WeakParameter(Weak<Stored>);

impl WeakParameter {
    pub fn upgrade(&self) -> Option<Parameter> {
        self.0.upgrade().map(Parameter)
    }
}

struct Stored {
    device: Device,
    name: String,
    layout: Layout,
    _owner: Tensor<f32>,
    /// The elements, which never move. The device's turns guard them, and `torn`.
    first: *mut f32,
    torn: AtomicBool,
    /// Whether the device's holdings, whose lock guards this, count it. The optimizer's state is
    /// untouched memory until a plan or a file needs it, and does not count before.
    is_counted: AtomicBool,
    adam: OnceBox<[Parameter; 3]>,
}

// SAFETY: the elements are read in a reader's or a writer's turn, and written in a writer's.
unsafe impl Send for Stored {}
// SAFETY: as above.
unsafe impl Sync for Stored {}

impl Parameter {
    /// Of its own record, and its entries in the device's table and a plan's lists.
    pub(crate) const RECORD_BYTES: usize = size_of::<Stored>() + 16 * size_of::<usize>();

    pub(crate) fn new(device: Device, name: &str, mut tensor: Tensor<f32>) -> Self {
        let (name, layout) = (name.to_owned(), tensor.layout().clone());
        let first = tensor.as_mut_slice().as_mut_ptr();
        let (torn, is_counted, adam) = Default::default();
        Self(Arc::new(Stored {
            device,
            name,
            layout,
            _owner: tensor,
            first,
            torn,
            is_counted,
            adam,
        }))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.layout.shape()
    }

    /// Copies the elements out, between steps.
    ///
    /// # Errors
    /// If it is [torn](Error::Torn), the memory cannot be had, or the call comes from the middle of a
    /// [step](crate::Plan::run_with_gradients).
    pub fn to_tensor(&self) -> Result<Tensor<f32>, Error> {
        let mut copy = Tensor::zeros(self.shape())?;
        let _turn = self.0.device.turns().read(Wanted::Parameter)?;
        self.check_whole()?;
        // SAFETY: it is our turn.
        copy.as_mut_slice().copy_from_slice(unsafe { self.elements() });
        Ok(copy)
    }

    /// Replaces the elements, between steps. If it was [torn](Error::Torn), the optimizer's
    /// state starts afresh.
    ///
    /// # Errors
    /// If the shape differs, or the call comes from the middle of a step.
    pub fn set<'a>(&self, values: impl Into<View<'a, f32>>) -> Result<(), Error> {
        let values = values.into();
        if values.shape() != self.shape() {
            bad_shape!(
                "parameter {:?} has shape {:?}, not {:?}",
                self.name(),
                self.shape(),
                values.shape()
            );
        }
        let _turn = self.0.device.turns().write(Wanted::Parameter)?;
        self.set_torn(true);
        // SAFETY: it is our turn to write.
        let elements = unsafe { self.elements_mut() };
        elements.iter_mut().zip(values.iter()).for_each(|(element, value)| *element = value);
        self.set_torn(false);
        for state in self.adam_if_used().iter().filter(|state| state.check_whole().is_err()) {
            // SAFETY: it is still our turn.
            unsafe { state.elements_mut() }.fill(0.0);
            state.set_torn(false);
        }
        Ok(())
    }

    /// # Safety
    /// It must be the caller's turn for as long.
    pub(crate) unsafe fn elements(&self) -> &[f32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0.first, self.0.layout.len()) }
    }

    /// # Safety
    /// It must be the caller's turn to write for as long, and nothing else may have the elements.
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn elements_mut(&self) -> &mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.first, self.0.layout.len()) }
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

    pub(crate) fn count_in(&self, holdings: &mut Holdings) {
        if !self.0.is_counted.swap(true, Relaxed) {
            holdings.bytes = holdings.bytes.wrapping_add(self.bytes());
        }
    }

    pub(crate) fn downgrade(&self) -> WeakParameter {
        WeakParameter(Arc::downgrade(&self.0))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.layout.len() * size_of::<f32>()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The elements, for use in a turn.
    pub(crate) fn as_ptr(&self) -> *mut f32 {
        self.0.first
    }

    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn is_on(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.0.device.0, &device.0)
    }

    pub(crate) fn set_torn(&self, torn: bool) {
        // The partner is a fork: no write to the elements may cross this, or a child could miss the mark.
        self.0.torn.swap(torn, AcqRel);
    }

    pub(crate) fn check_whole(&self) -> Result<(), Error> {
        if self.0.torn.load(Relaxed) {
            Err(Error::Torn { name: self.0.name.clone() })
        } else {
            Ok(())
        }
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        if *self.is_counted.get_mut()
            && let Ok(mut holdings) = self.device.holdings()
        {
            holdings.parameters.remove(&self.name);
            holdings.bytes = holdings.bytes.wrapping_sub(self.layout.len() * size_of::<f32>());
        }
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parameter")
            .field("name", &self.name())
            .field("shape", &self.shape())
            .finish()
    }
}
