//! Plans that borrow their memory for each run.

use std::collections::HashMap;
use std::fmt;

use unsnag::{Executor, Scratch, ScratchSpace, Tensor};

use crate::error::misuse;
use crate::memory::Reservation;
use crate::parameter_lock::{Purpose, UnderLock};
use crate::plan::Feed;
use crate::recycling::Recycler;
use crate::slot::Slot;
use crate::wave::{self, Scheduled};
use crate::{Array, ArrayView, Constant, Device, Error, Memory, Parameter, Trace, Value};

/// A compiled graph that only reads. It takes its inputs where they lie, keeps what is between in a
/// [`Workspace`], and writes its outputs into new arrays. So a plan for each shape costs only its lists, and any
/// number of threads can run one at once.
///
/// ```
/// use unsnag_backend::{ArrayView, Device, Graph, Workspace};
///
/// let (device, mut workspace) = (Device::builder().build()?, Workspace::new());
/// for len in [2, 3] {
///     let mut graph = Graph::new();
///     let x = graph.input("x", &[len])?;
///     let total = graph.sum(x, &[0])?;
///     let (plan, ones) = (device.compile_shared(&graph, &[total])?, vec![1f32; len]);
///     let outputs = plan.run(&mut workspace, &[(x, ArrayView::new(&ones, &[len])?)])?;
///     assert_eq!(outputs[0].as_slice::<f32>()?, [len as f32]);
/// }
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
pub struct SharedPlan {
    /// It knows packed weights by their addresses, so it is dropped before they are.
    pub(crate) _reservation: Reservation,
    pub(crate) device: Device,
    pub(crate) graph: usize,
    /// Their slots count from the arena, from each input and from each output, unless they are in a constant or a parameter.
    pub(crate) steps: Vec<Scheduled>,
    pub(crate) feeds: HashMap<Value, Feed>,
    pub(crate) outputs: Vec<Slot>,
    pub(crate) _constants: Vec<Constant>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) scratch: Scratch,
    pub(crate) memory: Memory,
}

/// The arena and the scratch for one run at a time of [shared plans](SharedPlan). It grows to what the largest
/// needs, and counts against the limit of the device that last used it. Without a limit it also takes back the memory of
/// one run's outputs when they are dropped, for the next run.
#[derive(Default)]
pub struct Workspace {
    room: Option<Room>,
    recycler: Recycler,
}

struct Room {
    device: Device,
    arena: Tensor<f32>,
    scratch: (Scratch, usize),
    space: ScratchSpace,
    _reservation: Reservation,
}

impl Workspace {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    fn room_for(&mut self, plan: &SharedPlan, threads: usize) -> Result<&mut Room, Error> {
        let needed = (plan.memory.arena / size_of::<f32>(), plan.scratch);
        let old =
            self.room.take().filter(|room| std::sync::Arc::ptr_eq(&room.device.0, &plan.device.0));
        let held = old.as_ref().map(|room| (room.arena.layout().len(), room.scratch));
        let (len, (scratch, sets)) = held.unwrap_or_default();
        let both = (len.max(needed.0), (scratch.max(needed.1), sets.max(threads)));
        if let Some(room) = old.filter(|_| held == Some(both)) {
            return Ok(self.room.insert(room));
        }
        let reserve = |wanted @ (len, (scratch, threads)): (usize, (Scratch, usize))| {
            let [arena, scratch] =
                [len * size_of::<f32>(), scratch.bytes().saturating_mul(threads)];
            Reservation::of_workspace(&plan.device, arena, scratch).map(|it| (wanted, it))
        };
        // Under a limit, what suits earlier plans too may be too much.
        let ((len, scratch), _reservation) =
            reserve(both).or_else(|_| reserve((needed.0, (needed.1, threads))))?;
        let (arena, space) = (Tensor::zeros(&[len])?, ScratchSpace::new(scratch.0, scratch.1)?);
        Ok(self.room.insert(Room {
            device: plan.device.clone(),
            arena,
            scratch,
            space,
            _reservation,
        }))
    }
}

impl SharedPlan {
    /// What it needs. The arena and the scratch are a workspace's, and the inputs and the outputs are left out.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Runs once, and returns the outputs in the order that `compile_shared` was given. Inputs that they do not
    /// need are ignored, and one that is not row-major is copied first.
    ///
    /// # Errors
    /// If an input is missing, has the wrong shape or type or is none of the graph's, if an index is out of range,
    /// if the memory cannot be had, or if the run is [cancelled](unsnag::with_cancel).
    pub fn run(
        &self,
        workspace: &mut Workspace,
        inputs: &[(Value, ArrayView<'_>)],
    ) -> Result<Vec<Array>, Error> {
        self.run_on(self.device.executor(), workspace, inputs, None)
    }

    /// The same on any threads, and with a trace if one is given.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_on(
        &self,
        executor: &dyn Executor,
        workspace: &mut Workspace,
        inputs: &[(Value, ArrayView<'_>)],
        trace: Option<&Trace>,
    ) -> Result<Vec<Array>, Error> {
        let given = self.in_order(inputs)?;
        // Copying also makes each boolean 0 or 1.
        let needs_copy = |it: &ArrayView<'_>| {
            it.dtype().is_narrow()
                || it.dtype() == crate::Dtype::Bool
                || !it.slot.layout.is_row_major()
        };
        let copied = given.iter().filter(|it| needs_copy(it)).map(|it| &it.slot);
        let bytes = |it: &Slot| it.layout.len().saturating_mul(it.dtype.widened().bytes());
        let new_bytes = copied.chain(&self.outputs).map(bytes).fold(0, usize::saturating_add);
        let reserve = || Reservation::of_tensors(&self.device, new_bytes, 0);
        let _new = reserve().or_else(|refusal| {
            workspace.room.take().map(drop).map_or(Err(refusal), |()| reserve())
        })?;
        let wanted = self.outputs.iter().map(|slot| (slot.dtype, slot.layout.shape()));
        let mut outputs = match self.device.0.memory_limit {
            Some(_) => wanted.map(|(dtype, shape)| Array::zeros(dtype, shape)).collect(),
            None => workspace.recycler.outputs(wanted),
        }?;
        let Room { arena, space, .. } = workspace.room_for(self, executor.parallelism().max(1))?;

        let (mut bases, mut copies) = (vec![Slot::of(arena)], Vec::new());
        for input in given {
            copies.extend(
                needs_copy(input)
                    .then(|| input.cast_on(input.dtype().widened(), executor))
                    .transpose()?,
            );
            bases.push(
                copies.last().filter(|_| needs_copy(input)).map_or(input.clone(), Array::view).slot,
            );
        }
        bases.extend(outputs.iter_mut().map(Array::slot_mut));

        let lock = || self.device.parameter_lock().read(Purpose::Plan(executor));
        let guard = (!self.parameters.is_empty()).then(lock).transpose()?;
        self.parameters.iter().try_for_each(Parameter::check_whole)?;
        let under_lock = UnderLock { executor, may_cancel: true };
        let executor: &dyn Executor = if guard.is_some() { &under_lock } else { executor };
        space.lend(executor, |executor| {
            // SAFETY: `guard` is the lock that the plan needs. The bases are in the order that compiling numbered
            // them, each large enough; no step writes an input, and the rest are ours alone.
            unsafe { wave::run(&self.steps, &bases, executor, trace) }
        })?;
        Ok(outputs)
    }

    /// The inputs that it needs, by their bases.
    fn in_order<'a, 'b>(
        &self,
        inputs: &'a [(Value, ArrayView<'b>)],
    ) -> Result<Vec<&'a ArrayView<'b>>, Error> {
        let place = |feed: &Feed| feed.slot.base.expect("an input is a base") as usize - 1;
        let mut given = vec![None; self.feeds.len()];
        for (position, (value, data)) in inputs.iter().enumerate() {
            value.check_is_input(self.graph, position)?;
            let Some(feed) = self.feeds.get(value) else { continue };
            if given[place(feed)].replace(data).is_some() {
                misuse!("input {:?} was given twice", feed.name);
            }
            feed.check(data)?;
        }
        let missing = self.feeds.values().filter(|feed| given[place(feed)].is_none());
        if let Some(feed) = missing.min_by_key(|feed| place(feed)) {
            misuse!("input {:?} was not given", feed.name);
        }
        Ok(given.into_iter().flatten().collect())
    }
}

impl fmt::Debug for SharedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPlan")
            .field("ops", &self.steps.len())
            .field("memory", &self.memory)
            .finish()
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").finish_non_exhaustive()
    }
}
