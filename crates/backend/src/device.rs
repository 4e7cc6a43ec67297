//! Threads, and the parameters that plans share.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};

use unsnag::{Executor, Pool, Tensor};

use crate::compile::{Draft, Ends};
use crate::error::misuse;
use crate::parameter::{State, Stored};
use crate::parameter_lock::ParameterLock;
use crate::process::{Inherited, PerProcess};
use crate::{Error, Graph, Memory, Parameter, Plan, SharedPlan, Value, memory};

/// Runs plans, and owns their parameters. Clones are the same device.
///
/// Any number of threads can run plans at once. A plan that updates parameters waits for the
/// others, and runs alone. All are served in the order that they came.
///
/// ```
/// use unsnag_backend::{Device, Error, Graph};
///
/// let device = Device::builder().threads(4).memory_limit(1 << 20).build()?;
/// let mut graph = Graph::new();
/// let large = graph.input("large", &[1000, 1000])?;
/// let square = graph.matmul(large, large)?;
///
/// assert!(device.estimate(&graph, &[square])?.total() >= 8_000_000);
/// assert!(matches!(device.compile(&graph, &[square]), Err(Error::MemoryLimit { .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub executor: Box<dyn Executor + Send>,
    lock: PerProcess<ParameterLock>,
    pub memory_limit: Option<usize>,
    /// No step takes this lock.
    pub registry: Inherited<Registry>,
}

/// A device's parameters, and the memory that counts against its limit.
#[derive(Default)]
pub(crate) struct Registry {
    /// All but the optimizer's state, and temporary ones.
    pub parameters: HashMap<String, Weak<Stored>>,
    /// The size of the parameters, and of what each plan has for itself.
    pub bytes: usize,
    /// The part of that which is in workspaces.
    pub in_workspaces: usize,
    /// How many plans have each constant that is counted there. Without a limit, none is listed.
    pub users: HashMap<memory::Shared, usize>,
}

/// Configures a [`Device`]. Of [`threads`](Self::threads) and [`executor`](Self::executor), the last
/// call counts.
#[derive(Default)]
#[must_use]
pub struct DeviceBuilder {
    threads: Threads,
    memory_limit: Option<usize>,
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
        Self { threads: Threads::Own(threads), ..self }
    }

    /// Runs on the host's threads, such as an `Arc<Pool>`, and starts none. Its `run` is called
    /// from inside its own work, and must cope with that. If `run` takes up unrelated work while it
    /// waits, a plan started that way gives an error where it would have waited for the first.
    ///
    /// ```
    /// let pool = std::sync::Arc::new(unsnag::Pool::builder().threads(2).build()?);
    /// let device = unsnag_backend::Device::builder().executor(pool.clone()).build()?;
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn executor(self, executor: impl Executor + Send + 'static) -> Self {
        Self { threads: Threads::Host(Box::new(executor)), ..self }
    }

    /// Makes [`compile`](Device::compile) and [`load`](Device::load) refuse what would take the
    /// device's parameters and plans together past `bytes`.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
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
        let (lock, registry) = Default::default();
        Ok(Device(Arc::new(Shared { executor, lock, memory_limit: self.memory_limit, registry })))
    }
}

impl Device {
    /// Starts configuring a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// How many threads the executor offers to kernels. A pool offers no more than there are CPUs.
    pub fn parallelism(&self) -> usize {
        self.0.executor.parallelism()
    }

    /// The bytes that count against its limit now: its parameters, its plans, and their workspaces and caches.
    ///
    /// # Errors
    /// If this process was forked while another thread changed the device.
    pub fn memory_in_use(&self) -> Result<usize, Error> {
        self.0.registry.with(|registry| registry.bytes)
    }

    /// Its threads, for kernels of your own.
    pub fn executor(&self) -> &dyn Executor {
        &*self.0.executor
    }

    /// Takes over a tensor that graphs can read and train.
    ///
    /// # Errors
    /// If another live parameter of the device has the name, or files need it for something else:
    /// `__metadata__`, and names that end in `.adam.mean`, `.adam.square` or `.adam.steps`.
    pub fn parameter(&self, name: &str, tensor: Tensor<f32>) -> Result<Parameter, Error> {
        if name == "__metadata__" || State::Adam.owner(name).is_some() {
            misuse!("a parameter cannot be named {name:?}, which means something else in a file");
        }
        self.0.registry.with(|registry| {
            if registry.parameters.contains_key(name) {
                misuse!("the device already has a parameter named {name:?}");
            }
            let parameter = Parameter::new(self.clone(), name, tensor);
            registry.parameters.insert(name.to_owned(), Arc::downgrade(&parameter.0));
            parameter.count_in(registry);
            Ok(parameter)
        })?
    }

    /// The same for one that [`save`](Self::save) and [`load`](Self::load) leave out, such as the sum of the gradients of a
    /// batch's parts. Its name is only for messages.
    ///
    /// # Errors
    /// If this process was forked while another thread changed the device.
    pub fn temporary(&self, name: &str, tensor: Tensor<f32>) -> Result<Parameter, Error> {
        let parameter = Parameter::new(self.clone(), name, tensor);
        self.0.registry.with(|registry| parameter.count_in(registry)).map(|()| parameter)
    }

    pub(crate) fn parameter_lock(&self) -> &ParameterLock {
        self.0.lock.get()
    }

    /// The parameters by name, without the optimizer's state.
    pub(crate) fn owners(&self) -> Result<BTreeMap<String, Parameter>, Error> {
        let all: Vec<_> = self.0.registry.with(|it| it.parameters.values().cloned().collect())?;
        let live = all.iter().filter_map(Weak::upgrade).map(Parameter);
        Ok(live.map(|parameter| (parameter.name().to_owned(), parameter)).collect())
    }

    /// What [`compile`](Self::compile) would need, found without allocating a tensor. Where it would be refused,
    /// this is the plan that computes nothing twice.
    ///
    /// # Errors
    /// As for `compile`, but for memory.
    pub fn estimate(&self, graph: &Graph, outputs: &[Value]) -> Result<Memory, Error> {
        Ok(Draft::new(self, graph, outputs, Ends::Own)?.fitted(self)?.memory)
    }

    /// Compiles the ops that `outputs` need, and sets aside all the memory for their results. If that would pass the
    /// device's limit, it drops some results and computes them again when they are needed, which changes no bit.
    ///
    /// # Errors
    /// If a value is of another graph or a parameter of another device, if two steps update one
    /// parameter, or if the memory cannot be had. Past the device's limit it refuses before it
    /// allocates any tensor.
    pub fn compile(&self, graph: &Graph, outputs: &[Value]) -> Result<Plan, Error> {
        self.draft(graph, outputs, Ends::Own)?.into_plan(self)
    }

    /// The same for a plan that has no memory of its own, so that many cost little and each can run on several
    /// threads at once.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile), and if it would update a parameter.
    pub fn compile_shared(&self, graph: &Graph, outputs: &[Value]) -> Result<SharedPlan, Error> {
        self.draft(graph, outputs, Ends::Callers)?.into_shared_plan(self)
    }

    fn draft(&self, graph: &Graph, outputs: &[Value], ends: Ends) -> Result<Draft, Error> {
        let room = memory::reserve_for_draft(self, Draft::least_bytes(graph, outputs)?)?;
        let plain = Draft::new(self, graph, outputs, ends)?;
        drop(room);
        plain.fitted(self)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("parallelism", &self.parallelism()).finish_non_exhaustive()
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder").finish_non_exhaustive()
    }
}
