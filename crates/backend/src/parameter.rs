//! A tensor that outlives the plans that read and train it.

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};

use unsnag::{Layout, Tensor, View};

use crate::error::bad_shape;
use crate::{Device, Error};

/// Weights on a [`Device`]. Clones are the same parameter, and so is its use in any graph.
#[derive(Clone)]
pub struct Parameter(Arc<Stored>);

struct Stored {
    device: Device,
    name: String,
    layout: Layout,
    /// Guarded by the device's turns, as is `torn`.
    tensor: UnsafeCell<Tensor<f32>>,
    /// The tensor's elements, which never move.
    first: *mut f32,
    torn: AtomicBool,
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
        // SAFETY: it is our turn, and the copy is as long.
        unsafe {
            self.0
                .first
                .copy_to_nonoverlapping(copy.as_mut_slice().as_mut_ptr(), self.0.layout.len())
        };
        Ok(copy)
    }

    /// Replaces the elements, between steps.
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
        // SAFETY: it is our turn, and no view of a parameter is ever lent to a user.
        let elements = unsafe { std::slice::from_raw_parts_mut(self.0.first, self.0.layout.len()) };
        elements.iter_mut().zip(values.iter()).for_each(|(element, value)| *element = value);
        self.set_torn(false);
        Ok(())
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
        self.device.0.names.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.name);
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
