//! A random graph, planned and fused as a whole, against the same ops compiled and run one by one.

use unsnag::{Serial, Tensor, View};
use unsnag_backend::{Device, Error, Graph, Optimizer, Parameter, Plan, Value};

use super::graph_ops::Op;
use crate::Dice;
use crate::executors::Misreporting;

const MAX_ELEMENTS: usize = 1 << 15;
/// Well within the whole numbers that an f32 holds.
const MAX_MAGNITUDE: f32 = 4096.0;
const MAX_ERROR: f32 = 0.05;

/// Any graph.
pub fn graph(dice: &mut Dice<'_>) {
    let case = Case::draw(dice);
    let device = Device::builder().executor(Misreporting::draw(dice)).build().unwrap();
    let built = case.build(&device);
    let mut plan = device.compile(&built.graph, &built.outputs).unwrap();
    // The second run meets the leftovers of the first.
    (0..2).for_each(|_| _ = case.check(&built, &mut plan));

    // With less memory it may be refused. If not, it gives the same bits.
    let memory = plan.memory();
    let of_other_threads = memory.scratch - memory.scratch / device.parallelism().max(1);
    let limit = memory
        .total()
        .saturating_sub(of_other_threads + 1 + memory.arena_live / dice.pick(&[64, 8, 3]));
    let device = Device::builder().executor(Serial).memory_limit(limit).build().unwrap();
    let again = case.build(&device);
    match device.compile(&again.graph, &again.outputs) {
        Ok(mut tight) => assert_eq!(case.check(&again, &mut tight), case.check(&built, &mut plan)),
        Err(error) => assert!(matches!(error, Error::MemoryLimit { .. }), "{error}"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Leaf {
    Input,
    Parameter,
    Constant,
}

enum Source {
    Leaf(Leaf),
    Op(Op, Vec<usize>),
}

struct Node {
    source: Source,
    /// What the op gave when it ran alone.
    wanted: Tensor<f32>,
    /// A bound on how far rounding can move the elements.
    error: f32,
}

/// Random ops on random leaves, and what each gave alone.
pub struct Case {
    nodes: Vec<Node>,
    outputs: Vec<usize>,
    /// If the sum of the last node is minimised: each parameter's node, and its gradient.
    gradients: Vec<(usize, Tensor<f32>)>,
}

/// A [`Case`] as one graph.
pub struct Built {
    /// All its ops.
    pub graph: Graph,
    /// What to compile.
    pub outputs: Vec<Value>,
    values: Vec<Value>,
    parameters: Vec<(usize, Parameter)>,
}

fn magnitude(tensor: &Tensor<f32>) -> f32 {
    tensor.as_slice().iter().fold(1.0, |most, it| most.max(it.abs()))
}

/// Compiles and runs only what `build` adds, on inputs that nothing can be fused with or overwrite.
fn alone(
    inputs: &[&Tensor<f32>],
    build: impl FnOnce(&mut Graph, &[Value]) -> Option<Vec<Value>>,
) -> Option<Vec<Tensor<f32>>> {
    let mut graph = Graph::new();
    let values = Vec::from_iter(inputs.iter().map(|it| graph.input("", it.shape()).unwrap()));
    let results = build(&mut graph, &values)?;
    let device = Device::builder().executor(Serial).build().unwrap();
    let mut plan = device.compile(&graph, &[&results[..], &values].concat()).unwrap();
    let fed = Vec::from_iter(values.into_iter().zip(inputs.iter().map(|it| it.view())));
    let copy = |it: &View<'_, f32>| Tensor::from_vec(it.iter().collect(), it.shape()).unwrap();
    Some(plan.run(&fed).unwrap()[..results.len()].iter().map(copy).collect())
}

impl Case {
    /// Any case.
    pub fn draw(dice: &mut Dice<'_>) -> Self {
        // Only an exact graph is trained, since rounding near a ReLU's kink changes a gradient.
        let is_exact = dice.one_in(2);
        let mut case = Self { nodes: Vec::new(), outputs: Vec::new(), gradients: Vec::new() };
        dice.spend(128);
        let rank = dice.pick(&[2, 4, 3, 1, 0]);
        let shape = dice.extents(rank);
        case.leaf(dice, &shape);
        (0..=dice.up_to(24)).for_each(|_| _ = case.grow(dice, is_exact));

        let last = case.nodes.len() - 1;
        case.outputs = (0..dice.up_to(2)).map(|_| dice.up_to(last)).chain([last]).collect();
        if is_exact {
            case.differentiate();
        }
        case
    }

    fn leaf(&mut self, dice: &mut Dice<'_>, shape: &[usize]) -> usize {
        let mut next = dice.numbers();
        let wanted = Tensor::from_fn(shape, |_| next()).unwrap();
        let source = Source::Leaf(dice.pick(&[Leaf::Input, Leaf::Parameter, Leaf::Constant]));
        self.nodes.push(Node { source, wanted, error: 0.0 });
        self.nodes.len() - 1
    }

    /// Adds an op, unless its shapes are refused or its result would be too large or too uncertain.
    fn grow(&mut self, dice: &mut Dice<'_>, is_exact: bool) -> Option<()> {
        let count = self.nodes.len();
        let first = if dice.one_in(4) { dice.up_to(count - 1) } else { count - 1 };
        let (op, others, terms) = Op::draw(dice, self.nodes[first].wanted.shape(), is_exact);
        let is_small =
            |shape: &[usize]| shape.iter().map(|it| it.max(&1)).product::<usize>() <= MAX_ELEMENTS;
        others.iter().all(|shape| is_small(shape)).then_some(())?;
        let mut inputs = vec![first];
        for shape in others {
            let alike =
                Vec::from_iter((0..count).filter(|&it| self.nodes[it].wanted.shape() == shape));
            let is_reused = !alike.is_empty() && dice.one_in(2);
            inputs.push(if is_reused { dice.pick(&alike) } else { self.leaf(dice, &shape) });
        }

        let tensors = Vec::from_iter(inputs.iter().map(|&input| &self.nodes[input].wanted));
        let apply = |graph: &mut Graph, inputs: &[Value]| {
            let result = op.apply(graph, inputs).ok()?;
            is_small(graph.shape(result).ok()?).then(|| vec![result])
        };
        let wanted = alone(&tensors, apply).and_then(|mut results| results.pop());
        // Each input's error is scaled by the other inputs, once for each term.
        let scale = terms.max(1) as f32 * tensors.iter().map(|it| magnitude(it)).product::<f32>();
        let relative =
            |&input: &usize| self.nodes[input].error / magnitude(&self.nodes[input].wanted);
        let rounding = if is_exact { 0.0 } else { 8.0 * f32::EPSILON };
        let error = scale * (inputs.iter().map(relative).sum::<f32>() + rounding);
        let is_certain = scale < 1e7 && error <= MAX_ERROR;
        match wanted.filter(|it| is_certain && magnitude(it) <= MAX_MAGNITUDE) {
            Some(wanted) => self.nodes.push(Node { source: Source::Op(op, inputs), wanted, error }),
            None => self.nodes.truncate(count),
        }
        Some(())
    }

    /// The backward pass, an op at a time. It gives up on gradients that may not be exact.
    fn differentiate(&mut self) -> Option<()> {
        let filled = |node: &Node, value| Tensor::from_fn(node.wanted.shape(), |_| value).unwrap();
        let mut gradients = Vec::from_iter(self.nodes.iter().map(|node| filled(node, 0.0)));
        *gradients.last_mut()? = filled(self.nodes.last()?, 1.0);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let Source::Op(op, inputs) = &node.source else { continue };
            let own = inputs.iter().map(|&input| &self.nodes[input].wanted);
            let parts = alone(&Vec::from_iter(own.chain([&gradients[index]])), |graph, values| {
                let (&gradient, inputs) = values.split_last()?;
                let result = op.apply(graph, inputs).unwrap();
                let weighted = graph.multiply(result, gradient).unwrap();
                let loss = total(graph, weighted);
                Some(graph.gradients(loss, inputs).unwrap())
            })?;
            for (&input, part) in inputs.iter().zip(parts) {
                let sums = gradients[input].as_mut_slice().iter_mut();
                sums.zip(part.as_slice()).for_each(|(sum, part)| *sum += part);
                (magnitude(&gradients[input]) <= MAX_MAGNITUDE).then_some(())?;
            }
        }
        let is_trained =
            |(at, _): &(usize, _)| matches!(self.nodes[*at].source, Source::Leaf(Leaf::Parameter));
        self.gradients = gradients.into_iter().enumerate().filter(is_trained).collect();
        Some(())
    }

    /// With its parameters on `device`.
    pub fn build(&self, device: &Device) -> Built {
        let (mut graph, mut values, mut parameters) = (Graph::new(), Vec::new(), Vec::new());
        for (index, Node { source, wanted, .. }) in self.nodes.iter().enumerate() {
            let value = match source {
                Source::Leaf(Leaf::Input) => graph.input("", wanted.shape()).unwrap(),
                Source::Leaf(Leaf::Constant) => graph.constant(wanted.clone()),
                Source::Leaf(Leaf::Parameter) => {
                    let parameter = device.parameter(&index.to_string(), wanted.clone()).unwrap();
                    parameters.push((index, parameter.clone()));
                    graph.parameter(&parameter)
                }
                Source::Op(op, inputs) => op
                    .apply(&mut graph, &Vec::from_iter(inputs.iter().map(|&it| values[it])))
                    .unwrap(),
            };
            values.push(value);
        }
        let mut outputs = Vec::from_iter(self.outputs.iter().map(|&node| values[node]));
        if !self.gradients.is_empty() {
            let loss = total(&mut graph, values[values.len() - 1]);
            outputs.push(graph.minimize(loss, Optimizer::sgd(1.0)).unwrap());
        }
        Built { graph, outputs, values, parameters }
    }

    /// What to run the plan on.
    pub fn inputs(&self, built: &Built) -> Vec<(Value, View<'_, f32>)> {
        let nodes = self.nodes.iter().zip(&built.values);
        let inputs = nodes.filter(|(node, _)| matches!(node.source, Source::Leaf(Leaf::Input)));
        inputs.map(|(node, &value)| (value, node.wanted.view())).collect()
    }

    /// Runs the plan from the first values of the parameters, and gives the bits of its outputs.
    fn check(&self, built: &Built, plan: &mut Plan) -> Vec<u32> {
        let mut bits = Vec::new();
        built.parameters.iter().for_each(|(node, it)| it.set(&self.nodes[*node].wanted).unwrap());
        for (got, &index) in plan.run(&self.inputs(built)).unwrap().iter().zip(&self.outputs) {
            let Node { wanted, error, .. } = &self.nodes[index];
            assert_eq!(got.shape(), wanted.shape());
            bits.extend(got.iter().map(f32::to_bits));
            for (got, wanted) in got.iter().zip(wanted.as_slice()) {
                let is_close = (got - wanted).abs() <= 2.0 * error;
                assert!(is_close, "node {index} has {got}, not {wanted}");
            }
        }
        for ((index, gradient), (_, parameter)) in self.gradients.iter().zip(&built.parameters) {
            let before = self.nodes[*index].wanted.as_slice();
            let wanted = Tensor::from_fn(gradient.shape(), |i| before[i] - gradient.as_slice()[i]);
            assert_eq!(parameter.to_tensor().unwrap(), wanted.unwrap(), "the step of node {index}");
        }
        bits
    }
}

fn total(graph: &mut Graph, value: Value) -> Value {
    let axes = Vec::from_iter(0..graph.shape(value).unwrap().len());
    graph.sum(value, &axes).unwrap()
}
