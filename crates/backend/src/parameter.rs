//! A tensor that outlives the plans that read and train it.

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use unsnag::{Layout, Tensor, View};

use crate::error::bad_shape;
use crate::{Device, Error};

/// What Adam's state adds to its parameter's name. Saved files depend on these.
const ADAM_STATE: [&str; 3] = [".adam.mean", ".adam.square", ".adam.steps"];

/// The parameter whose state has this name, if it is the name of one.
pub fn adam_owner(name: &str) -> Option<&str> {
    ADAM_STATE.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// Weights on a [`Device`]. Clones are the same parameter, and so is its use in any graph.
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
    /// Guarded by the device's turns, as is `torn`.
    tensor: UnsafeCell<Tensor<f32>>,
    /// The tensor's elements, which never move.
    first: *mut f32,
    torn: AtomicBool,
    adam: Mutex<Option<[Parameter; 3]>>,
}

// SAFETY: the elements are read in a reader's or a writer's turn, and written in a writer's.
unsafe impl Send for Stored {}
// SAFETY: as above.
unsafe impl Sync for Stored {}

impl Parameter {
    pub(crate) fn new(device: Device, name: &str, tensor: Tensor<f32>) -> Self {
        let (name, layout) = (name.to_owned(), tensor.layout().clone());
        let mut stored = Stored {
            device,
            name,
            layout,
            tensor: tensor.into(),
            first: std::ptr::null_mut(),
            torn: false.into(),
            adam: None.into(),
        };
        stored.first = stored.tensor.get_mut().as_mut_slice().as_mut_ptr();
        Self(Arc::new(stored))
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
    /// If an interrupted step has left it half updated, or the memory cannot be had.
    pub fn get(&self) -> Result<Tensor<f32>, Error> {
        let mut copy = Tensor::zeros(self.shape())?;
        let _turn = self.0.device.0.turns.read()?;
        self.check_whole()?;
        // SAFETY: it is our turn.
        copy.as_mut_slice().copy_from_slice(unsafe { self.elements() });
        Ok(copy)
    }

    /// Replaces the elements, between steps. If a step had left it half updated, the optimiser's
    /// state starts afresh.
    ///
    /// # Errors
    /// If the shape differs.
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
        let _turn = self.0.device.0.turns.write()?;
        // SAFETY: it is our turn to write.
        let elements = unsafe { self.elements_mut() };
        elements.iter_mut().zip(values.iter()).for_each(|(element, value)| *element = value);
        self.set_torn(false);
        for state in
            self.adam_if_made().iter().flatten().filter(|state| state.check_whole().is_err())
        {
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

    pub(crate) fn adam_if_made(&self) -> Option<[Parameter; 3]> {
        self.0.adam.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Made on first use. Its pages are not touched before the first step.
    pub(crate) fn adam_state(&self) -> Result<[Parameter; 3], Error> {
        let mut state = self.0.adam.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(state) = &*state {
            return Ok(state.clone());
        }
        let [mean, square, steps] =
            self.adam_parts().map(|(name, shape)| self.0.device.hold(&name, Tensor::zeros(shape)?));
        Ok(state.insert([mean?, square?, steps?]).clone())
    }

    /// The names and shapes of Adam's state.
    pub(crate) fn adam_parts(&self) -> [(String, &[usize]); 3] {
        let [mean, square, steps] = ADAM_STATE.map(|suffix| format!("{}{suffix}", self.name()));
        [(mean, self.shape()), (square, self.shape()), (steps, &[])]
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
        self.0.torn.store(torn, Relaxed);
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
        let mut holdings = self.device.holdings();
        holdings.parameters.remove(&self.name);
        holdings.bytes = holdings.bytes.wrapping_sub(self.layout.len() * size_of::<f32>());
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
