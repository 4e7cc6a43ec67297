//! The ops that a plan needs, as kernels on tensors, with no aliases left.

use std::collections::HashMap;
use std::sync::Arc;

use unsnag::{Layout, Tensor};

use crate::error::misuse;
use crate::op::{Kernel, Map, Node, Op};
use crate::{Error, Graph, Parameter, Value, order};

#[derive(Default)]
pub struct Program {
    pub storages: Vec<Storage>,
    /// Each comes after those that it reads from. One that was fused into another is gone.
    pub tasks: Vec<Option<Task>>,
    pub outputs: Vec<Operand>,
    /// The copy of each filter in each order of axes, which all its convolutions share.
    pub ordered: HashMap<(Operand, Vec<usize>), Operand>,
}

/// The memory of a tensor.
pub struct Storage {
    pub home: Home,
    pub layout: Layout,
    pub name: Option<Arc<str>>,
    /// Whether the plan changes this parameter.
    pub is_updated: bool,
}

pub enum Home {
    Input(Value),
    /// In the arena, from this task.
    Result(usize),
    /// From a task that is run once, when the plan is compiled.
    Folded,
    Parameter(Parameter),
    Constant(Arc<Tensor<f32>>),
    /// It has no elements, or is no longer used.
    Nowhere,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub storage: usize,
    pub offset: usize,
    pub layout: Layout,
}

pub struct Task {
    pub kernel: Kernel,
    pub inputs: Vec<Operand>,
    pub output: Operand,
    /// Whether nothing else reads each of the first two inputs.
    pub is_sole_user: [bool; 2],
}

impl Program {
    pub fn new(graph: &Graph, outputs: &[Value]) -> Result<Self, Error> {
        let uses = graph.uses(outputs)?;
        let live = || graph.nodes.iter().enumerate().filter(|&(id, _)| uses[id] > 0);
        let mut is_updated = vec![false; uses.len()];
        for (_, node) in live().filter(|(_, node)| matches!(node.op, Op::Update(_))) {
            for &target in node.inputs[1..].iter().rev() {
                if std::mem::replace(&mut is_updated[target], true) {
                    misuse!("two steps of one plan update parameter {:?}", graph.names[&target]);
                }
            }
        }

        let mut program = Self::default();
        let mut storages = vec![0; uses.len()];
        let operand = |storages: &[usize], &Node { root, offset, ref layout, .. }: &Node| Operand {
            storage: storages[root],
            offset,
            layout: layout.clone(),
        };
        for (id, node) in live() {
            let home = match &node.op {
                Op::Alias(_) => continue,
                Op::Input => Home::Input(graph.value(id)),
                Op::Parameter(parameter) => Home::Parameter(parameter.clone()),
                Op::Constant(tensor) => Home::Constant(tensor.clone()),
                Op::Kernel(_) | Op::Update(_) => Home::Nowhere,
            };
            storages[id] = program.storages.len();
            let (layout, name) = (node.layout.clone(), graph.names.get(&id).cloned());
            program.storages.push(Storage { home, layout, name, is_updated: is_updated[id] });
            if let Op::Kernel(kernel) | Op::Update(kernel) = &node.op {
                let inputs: Vec<_> = node
                    .inputs
                    .iter()
                    .map(|&input| operand(&storages, &graph.nodes[input]))
                    .collect();
                let output = if let Op::Update(_) = node.op {
                    inputs[inputs.len() - 1].clone()
                } else {
                    operand(&storages, node)
                };
                let is_sole_user = |position: usize| {
                    node.inputs
                        .get(position)
                        .is_some_and(|&input| uses[input] == 1 && graph.nodes[input].root == input)
                };
                let is_sole_user = [0, 1].map(is_sole_user);
                let task =
                    program.fuse(Task { kernel: kernel.clone(), inputs, output, is_sole_user })?;
                program.add(task)?;
            }
        }

        for output in outputs {
            let output = operand(&storages, &graph.nodes[output.id]);
            // An output is lent to the user after the run, so it cannot be a parameter's own memory.
            let is_parameter = matches!(program.storages[output.storage].home, Home::Parameter(_));
            let output = if is_parameter { program.copy(output)? } else { output };
            program.outputs.push(output);
        }
        program.storages.shrink_to_fit();
        program.tasks.shrink_to_fit();
        Ok(program)
    }

    pub fn tasks(&self) -> impl Iterator<Item = (usize, &Task)> {
        self.tasks.iter().enumerate().filter_map(|(index, task)| Some((index, task.as_ref()?)))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.storages.iter().filter_map(|storage| match &storage.home {
            Home::Parameter(parameter) => Some(parameter),
            _ => None,
        })
    }

    pub fn is_update(&self, task: &Task) -> bool {
        self.storages[task.output.storage].is_updated
    }

    /// The parameter that this task updates from an exposed gradient, if it does.
    pub fn exposed_update(&self, task: &Task) -> Option<&Parameter> {
        let homes = [&task.inputs[0], &task.output].map(|it| &self.storages[it.storage].home);
        let [&Home::Result(source), Home::Parameter(parameter)] = homes else { return None };
        matches!(self.tasks[source].as_ref()?.kernel, Kernel::Expose).then_some(parameter)
    }

    pub fn is_constant(&self, operand: &Operand) -> bool {
        matches!(self.storages[operand.storage].home, Home::Constant(_) | Home::Folded)
    }

    fn add(&mut self, mut task: Task) -> Result<(), Error> {
        if self.is_update(&task) {
            // Updates run in any order, so none may read what another writes.
            if self.storages[task.inputs[0].storage].is_updated {
                task.inputs[0] = self.copy(task.inputs[0].clone())?;
            }
        } else {
            // Folding must not turn a broadcast into a large constant.
            let is_as_large = |input: &Operand| {
                self.storages[input.storage].layout.len() >= task.output.layout.len()
            };
            let is_folded = matches!(task.kernel, Kernel::Map(..))
                && task.inputs.iter().all(|input| self.is_constant(input))
                && task.inputs.iter().any(is_as_large);
            self.storages[task.output.storage].home =
                if is_folded { Home::Folded } else { Home::Result(self.tasks.len()) };
        }
        self.tasks.push(Some(task));
        Ok(())
    }

    /// Adds a map into a new tensor, whose axes lie in this order.
    pub fn map(
        &mut self,
        map: Map,
        inputs: Vec<Operand>,
        order: &[usize],
    ) -> Result<Operand, Error> {
        let layout = order::dense(inputs[0].layout.shape(), order)?;
        let output = Operand { storage: self.storages.len(), offset: 0, layout: layout.clone() };
        let name = self.storages[inputs[0].storage].name.clone();
        self.storages.push(Storage { home: Home::Nowhere, layout, name, is_updated: false });
        self.add(Task {
            kernel: Kernel::map(map),
            inputs,
            output: output.clone(),
            is_sole_user: [false; 2],
        })?;
        Ok(output)
    }

    fn copy(&mut self, operand: Operand) -> Result<Operand, Error> {
        let order: Vec<_> = (0..operand.layout.rank()).collect();
        self.map(Map::Copy, vec![operand], &order)
    }

    /// The name that the user gave a tensor, or else that of the op that makes it.
    pub fn name(&self, storage: usize) -> &str {
        match &self.storages[storage] {
            Storage { name: Some(name), .. } => name,
            Storage { home: Home::Result(task), .. } => {
                self.tasks[*task].as_ref().map_or("", |task| task.kernel.name())
            }
            _ => "constant",
        }
    }
}
