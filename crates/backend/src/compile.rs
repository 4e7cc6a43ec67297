//! From a graph to a plan: drop what is not needed, fuse, order into waves, and place in memory.

use unsnag::{Activation, Layout, Tensor};

use crate::error::misuse;
use crate::memory::{self, Lifetime};
use crate::op::{Id, Kernel, Map, Node, Op};
use crate::plan::{Feed, Location, Slot, Step};
use crate::{Device, Error, Graph, Plan, Value};

pub fn compile(device: &Device, graph: &Graph, outputs: &[Value]) -> Result<Plan, Error> {
    let live = graph.needed_by(outputs)?;
    let mut program = Program { nodes: graph.nodes.clone(), live, outputs: Vec::new() };
    for output in outputs {
        program.add_output(output.id)?;
    }
    let updated = program.updated_parameters()?;
    program.fuse(&updated);
    let waves = program.waves();
    let (offsets, len) = memory::place(&program.lifetimes(&waves))?;

    let Program { nodes, outputs, .. } = &program;
    let slot = |id: Id| {
        let location = match &nodes[nodes[id].root].op {
            Op::Parameter(parameter) => Location::Parameter(parameter.clone()),
            Op::Constant(tensor) => Location::Constant(tensor.clone()),
            _ => Location::Arena(offsets[nodes[id].root]),
        };
        Slot { location, layout: nodes[id].layout.clone() }
    };
    let mut plan = Plan::new(
        device.clone(),
        Tensor::zeros(&[len])?,
        outputs.iter().map(|&id| slot(id)).collect(),
    );
    for (id, node) in program.live_nodes() {
        let step = |kernel, inputs: &[Id], output| {
            Step::new(kernel, inputs.iter().map(|&id| slot(id)).collect(), slot(output))
        };
        match (&node.op, &node.inputs[..]) {
            (Op::Input(name), _) => {
                plan.feeds.push(Feed { value: graph.value(id), name: name.clone(), slot: slot(id) })
            }
            (Op::Parameter(parameter), _) if !parameter.is_on(device) => {
                misuse!("parameter {:?} belongs to another device", parameter.name())
            }
            (Op::Parameter(parameter), _) => plan.use_parameter(parameter, updated[id]),
            (&Op::Kernel(kernel), inputs) => plan.schedule(waves[id], step(kernel, inputs, id)),
            (&Op::Update(kernel), [inputs @ .., parameter]) => {
                plan.schedule(waves[id], step(kernel, inputs, *parameter))
            }
            _ => {}
        }
    }
    plan.order_waves();
    Ok(plan)
}

struct Program {
    nodes: Vec<Node>,
    live: Vec<bool>,
    outputs: Vec<Id>,
}

impl Program {
    fn live_nodes(&self) -> impl Iterator<Item = (Id, &Node)> {
        self.nodes.iter().enumerate().filter(|&(id, _)| self.live[id])
    }

    /// An output is lent to the user after the run, so it cannot be a parameter's own memory.
    fn add_output(&mut self, mut id: Id) -> Result<(), Error> {
        if let Op::Parameter(_) = self.nodes[self.nodes[id].root].op {
            let (inputs, layout) = (vec![id], Layout::row_major(self.nodes[id].layout.shape())?);
            id = self.nodes.len();
            self.nodes.push(Node {
                op: Op::Kernel(Kernel::Map(Map::Copy)),
                inputs,
                layout,
                root: id,
            });
            self.live.push(true);
        }
        self.outputs.push(id);
        Ok(())
    }

    /// For each node, whether it is a parameter that the plan updates.
    fn updated_parameters(&self) -> Result<Vec<bool>, Error> {
        let mut updated = vec![false; self.nodes.len()];
        for (_, node) in self.live_nodes() {
            if let (Op::Update(_), &[.., target]) = (&node.op, &node.inputs[..])
                && std::mem::replace(&mut updated[target], true)
                && let Op::Parameter(parameter) = &self.nodes[target].op
            {
                misuse!("two steps of one plan update parameter {:?}", parameter.name());
            }
        }
        Ok(updated)
    }

    /// Folds into a product the addition, activation or update that alone uses it.
    fn fuse(&mut self, updated: &[bool]) {
        let mut uses = vec![0usize; self.nodes.len()];
        let inputs = self.live_nodes().flat_map(|(_, node)| &node.inputs);
        inputs.chain(&self.outputs).for_each(|&id| uses[id] += 1);

        for id in 0..self.nodes.len() {
            let mut positions =
                0..if self.live[id] { self.nodes[id].inputs.len().min(2) } else { 0 };
            let fused = positions.find_map(|position| {
                let product = self.nodes[id].inputs[position];
                Some((product, self.fused(id, position, updated).filter(|_| uses[product] == 1)?))
            });
            if let Some((product, fused)) = fused {
                (self.nodes[id].op, self.nodes[id].inputs) = fused;
                self.live[product] = false;
            }
        }
    }

    /// The op and inputs that do the work of a node, and of the product that is one of its inputs.
    fn fused(&self, id: Id, position: usize, updated: &[bool]) -> Option<(Op, Vec<Id>)> {
        let node = &self.nodes[id];
        let Node { op: Op::Kernel(Kernel::PLAIN_MATMUL), inputs, .. } =
            &self.nodes[node.inputs[position]]
        else {
            return None;
        };
        let matmul = |alpha, beta, activation| Kernel::Matmul { alpha, beta, activation };
        match (&node.op, &inputs[..]) {
            (Op::Kernel(Kernel::Map(Map::Add)), &[a, b]) => {
                Some((Op::Kernel(Kernel::PLAIN_MATMUL), vec![a, b, node.inputs[1 - position]]))
            }
            (Op::Kernel(Kernel::Map(Map::Relu)), _) => {
                Some((Op::Kernel(matmul(1.0, 0.0, Activation::Relu)), inputs.clone()))
            }
            // An update must not read a parameter that changes in the same step.
            (&Op::Update(Kernel::Map(Map::Accumulate(factor))), &[a, b])
                if !updated[self.nodes[a].root] && !updated[self.nodes[b].root] =>
            {
                Some((
                    Op::Update(matmul(factor, 1.0, Activation::Identity)),
                    vec![a, b, node.inputs[1]],
                ))
            }
            _ => None,
        }
    }

    /// The wave of each node, from 1: the first after all that it reads. An update also waits for
    /// every reader of its parameter. Inputs are written in wave 0.
    fn waves(&self) -> Vec<usize> {
        let mut waves = vec![0; self.nodes.len()];
        let mut last_read = vec![0; self.nodes.len()];
        let roots = |id: Id| self.nodes[id].inputs.iter().map(|&input| self.nodes[input].root);
        for (id, _) in self.live_nodes().filter(|(_, node)| matches!(node.op, Op::Kernel(_))) {
            waves[id] = 1 + roots(id).map(|root| waves[root]).max().unwrap_or(0);
            roots(id).for_each(|root| last_read[root] = last_read[root].max(waves[id]));
        }
        for (id, node) in self.live_nodes().filter(|(_, node)| matches!(node.op, Op::Update(_))) {
            let readers = node.inputs.last().map_or(0, |&parameter| last_read[parameter]);
            waves[id] = 1 + roots(id).map(|root| waves[root]).fold(readers, usize::max);
        }
        waves
    }

    /// For each node, when it needs memory in the arena.
    fn lifetimes(&self, waves: &[usize]) -> Vec<Lifetime> {
        let mut lifetimes = vec![Lifetime::default(); self.nodes.len()];
        for (id, node) in self.live_nodes() {
            if let Op::Input(_) | Op::Kernel(_) = node.op {
                lifetimes[id] =
                    Lifetime { len: node.layout.len(), first: waves[id], last: waves[id] };
            }
            for &input in &node.inputs {
                let last = &mut lifetimes[self.nodes[input].root].last;
                *last = waves[id].max(*last);
            }
        }
        self.outputs.iter().for_each(|&id| lifetimes[self.nodes[id].root].last = usize::MAX);
        lifetimes
    }
}
