//! Threads, and the parameters that plans share.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use unsnag::{Executor, Pool, Tensor};

use crate::error::misuse;
use crate::turns::Turns;
use crate::{Error, Graph, Parameter, Plan, Value, compile};

/// Runs plans, and owns their parameters. Clones are the same device.
///
/// Any number of threads can run plans at once. A plan that updates parameters waits for the
/// others, and runs alone.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub executor: Box<dyn Executor + Send>,
    pub turns: Turns,
    /// Of the live parameters. No step takes this lock.
    pub names: Mutex<HashSet<String>>,
}

/// Configures a [`Device`].
#[derive(Default)]
#[must_use]
pub struct DeviceBuilder {
    threads: Threads,
}

#[derive(Default)]
enum Threads {
    #[default]
    Budget,
    Own(usize),
    Host(Box<dyn Executor + Send>),
}

impl DeviceBuilder {
    /// Gives the device a pool of its own with this many threads, in place of the default
    /// [`ThreadBudget`](unsnag::ThreadBudget).
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Threads::Own(threads) }
    }

    /// Runs on the host's threads, such as an `Arc<Pool>`, and starts none. Its `run` is called
    /// from inside its own work, and must cope with that. If `run` takes up unrelated work while it
    /// waits, a plan started that way gives an error where it would have waited for the first.
    pub fn executor(self, executor: impl Executor + Send + 'static) -> Self {
        Self { threads: Threads::Host(Box::new(executor)) }
    }

    /// Builds the device.
    ///
    /// # Errors
    /// If its pool cannot be built.
    pub fn build(self) -> Result<Device, Error> {
        let executor: Box<dyn Executor + Send> = match self.threads {
            Threads::Budget => Box::new(Pool::builder().build()?),
            Threads::Own(threads) => Box::new(Pool::builder().threads(threads).build()?),
            Threads::Host(executor) => executor,
        };
        Ok(Device(Arc::new(Shared { executor, turns: Turns::default(), names: Mutex::default() })))
    }
}

impl Device {
    /// Starts configuring a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// How many threads the executor offers to kernels.
    pub fn threads(&self) -> usize {
        self.0.executor.threads()
    }

    /// Takes over a tensor that graphs can read and train.
    ///
    /// # Errors
    /// If another live parameter of the device has the name.
    pub fn parameter(&self, name: &str, tensor: Tensor<f32>) -> Result<Parameter, Error> {
        if !self.0.names.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned()) {
            misuse!("the device already has a parameter named {name:?}");
        }
        Ok(Parameter::new(self.clone(), name, tensor))
    }

    /// Compiles the ops that `outputs` need, and sets aside all the memory for their results.
    ///
    /// # Errors
    /// If a value is of another graph or a parameter of another device, if two steps update one
    /// parameter, or if the memory cannot be had.
    pub fn compile(&self, graph: &Graph, outputs: &[Value]) -> Result<Plan, Error> {
        compile::compile(self, graph, outputs)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("threads", &self.threads()).finish_non_exhaustive()
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder").finish_non_exhaustive()
    }
}
