//! Replacing a device's parameters with those of a checkpoint.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Checkpoint, failure};
use crate::parameter::{State, with_state};
use crate::parameter_lock::Purpose;
use crate::{Device, Error, Parameter, memory};

/// PyTorch keeps this count with each batch normalisation. Nothing computes with it.
const TORCH_COUNTER: &str = "num_batches_tracked";

impl Device {
    /// Replaces every parameter with that of a [`Checkpoint`], between steps. Where it has no state of
    /// the optimizer, that starts afresh. PyTorch's `num_batches_tracked` needs no parameter.
    ///
    /// The file is read twice, once to check it and once into the parameters, so no copy is held.
    ///
    /// # Errors
    /// If a tensor cannot be [read](Checkpoint::tensor), the file and the device differ in a name or a
    /// shape, the optimizer's state would pass the memory limit, or this thread is in the middle of a
    /// step. No parameter is then changed. Only a file that fails between the two readings leaves
    /// them [torn](Error::Torn).
    pub fn load(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (file, owners) = (Checkpoint::open(path)?, self.owners()?);
        let trained = file.check_against(&owners)?;
        let states: Vec<_> =
            trained.iter().map(|&(owner, state)| owner.state(state)).collect::<Result<_, _>>()?;

        let _guard = self.parameter_lock().write(Purpose::File)?;
        memory::admit(self, states.iter().copied().flatten())?;
        let parameters = with_state(&owners)?;
        parameters.iter().for_each(|parameter| parameter.set_torn(true));
        for parameter in &parameters {
            // SAFETY: the write lock keeps every other user out, and a parameter is row-major.
            let elements = unsafe { parameter.0.slot.elements_mut() };
            match file.tensors.get(parameter.name()) {
                Some(stored) => stored.read(parameter.name(), Some(elements))?,
                None => elements.fill(0.0),
            }
        }
        parameters.iter().for_each(|parameter| parameter.set_torn(false));
        Ok(())
    }
}

impl Checkpoint {
    /// Reads all that `load` will, and gives the optimizers' states that it has.
    fn check_against<'a>(
        &self,
        owners: &'a BTreeMap<String, Parameter>,
    ) -> Result<Vec<(&'a Parameter, State)>, Error> {
        let is_known = |name: &str| {
            let mut its_owners = State::ALL.into_iter().filter_map(|state| state.owner(name));
            owners.contains_key(name)
                || its_owners.any(|owner| owners.contains_key(owner))
                || name.rsplit('.').next() == Some(TORCH_COUNTER)
        };
        if let Some(name) = self.names().find(|name| !is_known(name)) {
            let cause = format!("it has tensor {name:?}, but the device has no such parameter");
            return Err(failure(&self.path, cause));
        }
        let mut trained = Vec::new();
        for (name, owner) in owners {
            self.check(name, owner.shape())?;
            // The state is there whole or not at all.
            for state in State::ALL {
                let is_here =
                    |name: &str| self.tensors.contains_key(name) && !owners.contains_key(name);
                if owner.state_parts(state).any(|(name, _)| is_here(&name)) {
                    owner
                        .state_parts(state)
                        .try_for_each(|(name, shape)| self.check(&name, shape))?;
                    trained.push((owner, state));
                }
            }
        }
        Ok(trained)
    }

    fn check(&self, name: &str, wanted: &[usize]) -> Result<(), Error> {
        let stored = self.find(name)?;
        let shape = &stored.entry.shape;
        if shape != wanted {
            let cause =
                format!("tensor {name:?} has shape {shape:?}, but the parameter has {wanted:?}");
            return Err(failure(&self.path, cause));
        }
        stored.read(name, None)
    }
}
