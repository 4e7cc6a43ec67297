//! The ops that a plan needs, as kernels on tensors, with no aliases left.

use std::collections::HashMap;
use std::sync::Arc;

use unsnag::Layout;

use crate::error::misuse;
use crate::op::{Alias, Id, Kernel, Map, Node, Op, Typed};
use crate::{Constant, Dtype, Error, Graph, Parameter, Value, order};

#[derive(Default)]
pub struct Program {
    pub storages: Vec<Storage>,
    /// Each comes after those that it reads from. One that was fused into another is gone.
    pub tasks: Vec<Option<Task>>,
    pub outputs: Vec<Operand>,
    /// The copy of each filter in each order of axes, which all its convolutions share.
    pub ordered: HashMap<(Operand, Vec<usize>), Operand>,
    /// The storage of the widened copy of each narrow constant that needs one.
    widened: HashMap<usize, usize>,
    /// Whether its tasks run one at a time, in their order, and not each as soon as it can.
    pub is_sequential: bool,
}

/// Whose memory holds the inputs and the outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ends {
    Own,
    Callers,
}

/// The memory of a tensor.
#[derive(Clone)]
pub struct Storage {
    pub source: Source,
    pub layout: Layout,
    pub dtype: Dtype,
    /// If it is the caller's, its number among the addresses of a run: the arena, the inputs and the outputs.
    pub base: Option<u32>,
    pub name: Option<Arc<str>>,
    /// Whether the plan changes this parameter.
    pub is_updated: bool,
}

impl Storage {
    fn new(source: Source, (dtype, layout): (Dtype, Layout), name: Option<Arc<str>>) -> Self {
        Self { source, layout, dtype, base: None, name, is_updated: false }
    }

    pub fn bytes(&self) -> usize {
        self.layout.len().saturating_mul(self.dtype.bytes())
    }
}

#[derive(Clone)]
pub enum Source {
    Input(Value),
    /// In the arena, from this task.
    Result(usize),
    /// From a task that is run once, when the plan is compiled.
    Folded,
    Parameter(Parameter),
    Constant(Constant),
    /// It has no elements, or is no longer used.
    Unused,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub storage: usize,
    pub offset: usize,
    pub layout: Layout,
}

#[derive(Clone)]
pub struct Task {
    pub kernel: Kernel,
    pub inputs: Vec<Operand>,
    pub output: Operand,
    /// Whether each of the first two inputs is a whole tensor that nothing else reads.
    pub is_sole_user: [bool; 2],
    /// Whether an earlier task has computed the same.
    pub is_repeat: bool,
}

impl Task {
    fn new(kernel: Kernel, inputs: Vec<Operand>, output: Operand) -> Self {
        Self { kernel, inputs, output, is_sole_user: [false; 2], is_repeat: false }
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain([&self.output])
    }

    /// The inputs whose memory could take the output. A map reads each element just before it writes the one at the
    /// same place.
    pub fn overwritable(&self) -> impl Iterator<Item = &Operand> {
        let can = matches!(self.kernel, Kernel::Map(map, _) if map != Map::Copy)
            || matches!(self.kernel, Kernel::Expose);
        self.inputs.iter().filter(move |input| can && input.layout == self.output.layout)
    }
}

impl Program {
    pub fn new(graph: &Graph, outputs: &[Value], ends: Ends) -> Result<Self, Error> {
        let uses = graph.uses(outputs)?;
        let live = || graph.nodes.iter().enumerate().filter(|&(id, _)| uses[id] > 0);
        let mut is_updated = vec![false; uses.len()];
        for (_, node) in live() {
            let Op::Update(kernel) = &node.op else { continue };
            for &target in node.inputs[kernel.first_written()..].iter().rev() {
                if std::mem::replace(&mut is_updated[target], true) {
                    misuse!("two steps of one plan update parameter {:?}", graph.names[&target]);
                }
            }
        }

        let mut program = Self::default();
        let mut storages = vec![0; uses.len()];
        let operand = |storages: &[usize], id: Id| {
            let Node { root, offset, ref layout, .. } = graph.nodes[id];
            Operand { storage: storages[root], offset, layout: layout.clone() }
        };
        for (id, node) in live() {
            let source = match &node.op {
                Op::Alias(_) => continue,
                Op::Input => Source::Input(graph.value(id)),
                Op::Parameter(parameter) => Source::Parameter(parameter.clone()),
                Op::Constant(tensor) => Source::Constant(tensor.clone()),
                Op::Kernel(_) | Op::Update(_) => Source::Unused,
            };
            storages[id] = program.storages.len();
            let (layout, name) = (node.layout.clone(), graph.names.get(&id).cloned());
            let dtype =
                if let Op::Constant(it) = &node.op { it.array().dtype() } else { node.dtype };
            let storage = Storage::new(source, (dtype, layout), name);
            program.storages.push(Storage { is_updated: is_updated[id], ..storage });
            let (kernel, output) = match &node.op {
                Op::Kernel(kernel) => (kernel.clone(), operand(&storages, id)),
                Op::Update(kernel) => {
                    (kernel.clone(), operand(&storages, node.inputs[node.inputs.len() - 1]))
                }
                _ => continue,
            };
            let mut inputs = Vec::with_capacity(node.inputs.len());
            for (position, &input) in node.inputs.iter().enumerate() {
                let input = operand(&storages, input);
                inputs.push(if kernel.reads_narrow(position) {
                    input
                } else {
                    program.widened(input)
                });
            }
            let is_unshared = |&input: &Id| {
                let viewed =
                    |&id: &Id| (graph.nodes[id].root != id).then(|| graph.nodes[id].inputs[0]);
                let moves_all = |id: Id| {
                    !matches!(
                        graph.nodes[id].op,
                        Op::Alias(Alias::Broadcast | Alias::Slice { .. } | Alias::After)
                    )
                };
                std::iter::successors(Some(input), viewed).all(|id| uses[id] == 1 && moves_all(id))
            };
            let is_sole_user = [0, 1].map(|at| node.inputs.get(at).is_some_and(is_unshared));
            let task = program.fuse(Task { is_sole_user, ..Task::new(kernel, inputs, output) })?;
            program.add(task)?;
        }

        let mut bases = 1..;
        let inputs = program.storages.iter_mut().filter(|it| matches!(it.source, Source::Input(_)));
        inputs.filter(|_| ends == Ends::Callers).for_each(|input| input.base = bases.next());
        for output in outputs {
            let output = program.widened(operand(&storages, output.id));
            let Storage { source, layout, base, .. } = &program.storages[output.storage];
            let needs_copy = match ends {
                // It is lent to the user after the run, so it cannot be a parameter's own memory.
                Ends::Own => matches!(source, Source::Parameter(_)),
                Ends::Callers => {
                    let is_whole =
                        output.layout.is_row_major() && output.layout.len() == layout.len();
                    !(is_whole && base.is_none() && matches!(source, Source::Result(_)))
                }
            };
            let output = if needs_copy { program.copy(output)? } else { output };
            if ends == Ends::Callers {
                let storage = &mut program.storages[output.storage];
                storage.base = bases.next();
                if matches!(storage.source, Source::Folded) {
                    storage.source = Source::Result(program.tasks.len() - 1);
                }
            }
            program.outputs.push(output);
        }
        program.storages.shrink_to_fit();
        program.tasks.shrink_to_fit();
        Ok(program)
    }

    /// A sequential program with the same storages, and only the tasks that fold constants.
    pub fn without_steps(&self) -> Self {
        let folds = self.tasks().filter(|task| self.is_constant(&task.output));
        let (storages, outputs) = (self.storages.clone(), self.outputs.clone());
        let tasks = folds.cloned().map(Some).collect();
        Self { storages, tasks, outputs, is_sequential: true, ..Self::default() }
    }

    /// It is 0 for a tensor that lies elsewhere.
    pub fn arena_bytes(&self, storage: usize) -> usize {
        match &self.storages[storage] {
            own @ Storage { source: Source::Input(_) | Source::Result(_), base: None, .. } => {
                own.bytes()
            }
            _ => 0,
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().flatten()
    }

    pub fn numbered_tasks(&self) -> impl Iterator<Item = (usize, &Task)> {
        self.tasks.iter().enumerate().filter_map(|(index, task)| Some((index, task.as_ref()?)))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.storages.iter().filter_map(|storage| match &storage.source {
            Source::Parameter(parameter) => Some(parameter),
            _ => None,
        })
    }

    pub fn is_update(&self, task: &Task) -> bool {
        self.storages[task.output.storage].is_updated
    }

    /// The parameter that this task updates from an exposed gradient, if it does.
    pub fn exposed_update(&self, task: &Task) -> Option<&Parameter> {
        let sources = [&task.inputs[0], &task.output].map(|it| &self.storages[it.storage].source);
        let [&Source::Result(maker), Source::Parameter(parameter)] = sources else { return None };
        matches!(self.tasks[maker].as_ref()?.kernel, Kernel::Expose).then_some(parameter)
    }

    pub fn is_constant(&self, operand: &Operand) -> bool {
        matches!(self.storages[operand.storage].source, Source::Constant(_) | Source::Folded)
    }

    /// The same elements, as `f32` if they are narrow.
    fn widened(&mut self, operand: Operand) -> Operand {
        if !self.storages[operand.storage].dtype.is_narrow() {
            return operand;
        }
        let storage =
            *self.widened.entry(operand.storage).or_insert_with(|| {
                let Storage { layout, name, .. } = &self.storages[operand.storage];
                let [input, output] = [operand.storage, self.storages.len()]
                    .map(|storage| Operand { storage, offset: 0, layout: layout.clone() });
                self.storages.push(Storage::new(
                    Source::Folded,
                    (Dtype::F32, layout.clone()),
                    name.clone(),
                ));
                let kernel = Kernel::Typed(Typed::Cast(Dtype::F32));
                self.tasks.push(Some(Task::new(kernel, vec![input], output)));
                self.storages.len() - 1
            });
        Operand { storage, ..operand }
    }

    fn add(&mut self, mut task: Task) -> Result<(), Error> {
        if self.is_update(&task) {
            // Updates run in any order, so none may read what another writes.
            if self.storages[task.inputs[0].storage].is_updated {
                task.inputs[0] = self.copy(task.inputs[0].clone())?;
            }
        } else {
            // Folding must not turn a broadcast into a large constant.
            let len = task.output.layout.len();
            let is_as_large = |input: &Operand| self.storages[input.storage].layout.len() >= len;
            let is_folded = matches!(task.kernel, Kernel::Map(..))
                && task.inputs.iter().all(|input| self.is_constant(input))
                && task.inputs.iter().any(is_as_large);
            self.storages[task.output.storage].source =
                if is_folded { Source::Folded } else { Source::Result(self.tasks.len()) };
        }
        self.tasks.push(Some(task));
        Ok(())
    }

    /// Adds a copy into a new tensor, whose axes lie in this order.
    pub fn copy_in_order(&mut self, input: Operand, order: &[usize]) -> Result<Operand, Error> {
        let layout = order::dense(input.layout.shape(), order)?;
        let output = Operand { storage: self.storages.len(), offset: 0, layout: layout.clone() };
        let Storage { dtype, name, .. } = &self.storages[input.storage];
        self.storages.push(Storage::new(Source::Unused, (*dtype, layout), name.clone()));
        let (kernel, inputs) = (Kernel::map(Map::Copy), vec![input]);
        self.add(Task::new(kernel, inputs, output.clone()))?;
        Ok(output)
    }

    fn copy(&mut self, input: Operand) -> Result<Operand, Error> {
        let row_major: Vec<_> = (0..input.layout.rank()).collect();
        self.copy_in_order(input, &row_major)
    }

    /// The name that the user gave a tensor, or else that of the op that makes it.
    pub fn name(&self, storage: usize) -> &str {
        match &self.storages[storage] {
            Storage { name: Some(name), .. } => name,
            Storage { source: Source::Result(task), .. } => {
                self.tasks[*task].as_ref().map_or("", |task| task.kernel.name())
            }
            _ => "constant",
        }
    }
}
