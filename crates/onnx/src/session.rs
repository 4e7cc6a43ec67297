//! A loaded model, with its plans.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unsnag::{CurrentPool, Executor};
use unsnag_backend::{Array, ArrayView, Device, Trace, Workspace};

use crate::error::Result;
use crate::file::{self, proto};
use crate::model::{Model, folder_of};
use crate::plans::{Compiled, Plans};
use crate::port::disagreement;
use crate::prepare::Prepared;
use crate::translate::{Item, Runner, Translator};
use crate::{Error, Port};

/// A model that is ready to run, from any number of threads at once. The [crate's page](crate) has an example.
pub struct Session {
    model: Prepared,
    device: Device,
    plans: Mutex<Plans>,
    /// Of the runs that have ended.
    workspaces: Mutex<Vec<Workspace>>,
}

/// Configures a [`Session`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionBuilder {
    device: Option<Device>,
    folder: Option<PathBuf>,
}

/// The settings of one [run](Session::run_with).
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct RunOptions<'a> {
    outputs: Option<&'a [&'a str]>,
    trace: Option<&'a Trace>,
    executor: Option<&'a dyn Executor>,
}

impl<'a> RunOptions<'a> {
    /// All outputs, on the device's threads.
    pub fn new() -> Self {
        Self::default()
    }

    /// Computes only these outputs, and returns them in this order.
    pub fn outputs(self, names: &'a [&'a str]) -> Self {
        Self { outputs: Some(names), ..self }
    }

    /// Adds each op to a trace, under the name of its node.
    pub fn trace(self, trace: &'a Trace) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// Runs on these threads in place of the device's.
    pub fn executor(self, executor: &'a dyn Executor) -> Self {
        Self { executor: Some(executor), ..self }
    }
}

impl SessionBuilder {
    /// Runs on this device's threads, and within its memory limit. The default is the pool that the caller
    /// runs in, or else the global one, with no limit.
    pub fn device(self, device: &Device) -> Self {
        Self { device: Some(device.clone()), ..self }
    }

    /// Looks for external data in this folder, in place of the model's own. A model from bytes has no other.
    pub fn data_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Reads a model and any external data, and packs its weights.
    ///
    /// # Errors
    /// If a file cannot be read, the model is damaged, or it has anything unsupported.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Session> {
        let path = path.as_ref();
        self.build(file::read(path)?, Some(self.folder.as_deref().unwrap_or(folder_of(path))))
    }

    /// The same for a model in memory.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<Session> {
        self.build(file::decode(bytes)?, self.folder.as_deref())
    }

    fn build(&self, model: proto::Model, folder: Option<&Path>) -> Result<Session> {
        let model = Model::new(model, folder)?;
        if !model.summary.unsupported.is_empty() {
            return Err(Error::Unsupported(model.summary.unsupported));
        }
        let device = self
            .device
            .clone()
            .map_or_else(|| Device::builder().executor(CurrentPool).build(), Ok)?;
        let (plans, workspaces) = Default::default();
        Ok(Session { model: Prepared::new(model, &device)?, device, plans, workspaces })
    }
}

/// No lock is held while a plan is compiled or run, so no run ever waits for another.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    /// Starts configuring a session.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// [Loads](SessionBuilder::load) a file with the default settings.
    ///
    /// # Errors
    /// As for that method.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().load(path)
    }

    /// The same for a model in memory, which has no external data.
    ///
    /// # Errors
    /// As for [`SessionBuilder::load`].
    pub fn load_bytes(bytes: &[u8]) -> Result<Self> {
        Self::builder().load_bytes(bytes)
    }

    /// Those that each run must be given.
    pub fn inputs(&self) -> &[Port] {
        &self.model.summary.inputs
    }

    /// In the order that [`run`](Self::run) returns them.
    pub fn outputs(&self) -> &[Port] {
        &self.model.summary.outputs
    }

    /// What the model's maker noted of it.
    pub fn metadata(&self) -> &std::collections::BTreeMap<String, String> {
        &self.model.summary.metadata
    }

    /// Computes all outputs from the inputs of these names.
    ///
    /// # Errors
    /// If an input is missing, unknown or has the wrong type or shape, if an op does not take what it is given, if
    /// the memory cannot be had, or if the run is [cancelled](unsnag::with_cancel).
    pub fn run(&self, inputs: &[(&str, ArrayView<'_>)]) -> Result<Vec<Array>> {
        self.run_with(inputs, &RunOptions::new())
    }

    /// The same with settings.
    ///
    /// # Errors
    /// As for [`run`](Self::run), and if the model has no output of a name.
    pub fn run_with(
        &self,
        inputs: &[(&str, ArrayView<'_>)],
        options: &RunOptions<'_>,
    ) -> Result<Vec<Array>> {
        let inputs = self.in_order(inputs)?;
        let wanted = match options.outputs {
            Some(names) => names
                .iter()
                .map(|name| place(self.outputs(), name, "output"))
                .collect::<Result<_>>()?,
            None => Vec::from_iter(0..self.outputs().len()),
        };
        let mut workspace = lock(&self.workspaces).pop().unwrap_or_default();
        let mut outcome = self.run_in(&mut workspace, &inputs, &wanted, options);
        if outcome.as_ref().is_err_and(Error::is_out_of_memory) {
            // What is kept for speed must not be why a run is refused.
            let kept = (
                std::mem::take(&mut *lock(&self.plans)),
                std::mem::take(&mut *lock(&self.workspaces)),
            );
            drop((kept, std::mem::take(&mut workspace)));
            outcome = self.run_in(&mut workspace, &inputs, &wanted, options);
        }
        lock(&self.workspaces).push(workspace);
        let outputs =
            outcome.map_err(|error| match (&error, disagreement(self.inputs(), &inputs)) {
                (Error::Node { .. }, Some(hint)) => Error::Feed(format!("{hint}. Then {error}")),
                _ => error,
            })?;
        let declared = |(output, &index): (Array, &usize)| match self.outputs()[index].dtype {
            dtype if dtype == output.dtype() => Ok(output),
            narrow => Ok(output.view().cast(narrow)?),
        };
        outputs.into_iter().zip(&wanted).map(declared).collect()
    }

    fn in_order<'a>(&self, named: &[(&str, ArrayView<'a>)]) -> Result<Vec<ArrayView<'a>>> {
        let mut given = vec![None; self.inputs().len()];
        for (name, view) in named {
            let index = place(self.inputs(), name, "input")?;
            self.inputs()[index].check(view)?;
            if given[index].replace(view.clone()).is_some() {
                return Err(Error::Feed(format!("input {name:?} was given twice")));
            }
        }
        let missing = Vec::from_iter(
            self.inputs().iter().zip(&given).filter(|it| it.1.is_none()).map(|it| it.0.to_string()),
        );
        if !missing.is_empty() {
            return Err(Error::Feed(format!(
                "these inputs were not given: {}",
                missing.join("; ")
            )));
        }
        Ok(given.into_iter().flatten().collect())
    }

    fn run_in(
        &self,
        workspace: &mut Workspace,
        inputs: &[ArrayView<'_>],
        wanted: &[usize],
        options: &RunOptions<'_>,
    ) -> Result<Vec<Array>> {
        let (executor, trace) = (options.executor.unwrap_or(self.device.executor()), options.trace);
        let mut key = wanted.to_vec();
        for input in inputs {
            key.extend([usize::MAX].iter().chain(input.shape()));
        }
        let known = lock(&self.plans).get(&key);
        let compiled = match known {
            Some(compiled) => compiled,
            None => {
                let runner = Runner { device: &self.device, executor, workspace, trace };
                let (compiled, depends_on_data) = self.compile(inputs, wanted, runner)?;
                let compiled = Arc::new(compiled);
                if !depends_on_data {
                    let _oldest = lock(&self.plans).insert(key, Arc::clone(&compiled));
                }
                compiled
            }
        };
        let feeds = Vec::from_iter(compiled.inputs.iter().copied().zip(inputs.iter().cloned()));
        Ok(compiled.plan.run_on(executor, workspace, &feeds, trace)?)
    }

    /// Also says whether the plan holds only for these very inputs.
    fn compile<'a>(
        &self,
        given: &[ArrayView<'a>],
        wanted: &[usize],
        runner: Runner<'a>,
    ) -> Result<(Compiled, bool)> {
        let Prepared { summary, inputs, body, items, uses } = &self.model;
        let mut translator = Translator::new(items.clone(), uses.clone(), runner);
        for ((port, &id), view) in summary.inputs.iter().zip(inputs).zip(given) {
            let value = translator.graph.typed_input(&port.name, port.dtype, view.shape())?;
            translator.items[id] = Item::Value(value);
            translator.feeds.push((value, view.clone()));
        }
        let is_needed =
            body.needed_for(wanted.iter().map(|&index| body.outputs[index]), uses.len());
        translator.nodes(
            body.nodes
                .iter()
                .zip(is_needed)
                .filter_map(|(node, is_needed)| is_needed.then_some(node)),
        )?;
        let outputs = wanted
            .iter()
            .map(|&index| translator.value(body.outputs[index]))
            .collect::<Result<Vec<_>>>()?;
        let plan = self.device.compile_shared(&translator.graph, &outputs)?;
        let inputs = translator.feeds.iter().map(|feed| feed.0).collect();
        Ok((Compiled { plan, inputs }, translator.depends_on_data))
    }
}

fn place(ports: &[Port], name: &str, kind: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names = Vec::from_iter(ports.iter().map(|port| &port.name));
        Error::Feed(format!("the model has no {kind} {name:?}; it has {names:?}"))
    })
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RunOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
