//! The ops that random graphs are made of.

use std::ops::Range;

use unsnag::Padding;
use unsnag_backend::{Dtype, Error, Graph, Moments, Value, Window};

use crate::Dice;

type Unary = fn(&mut Graph, Value) -> Result<Value, Error>;
type Binary = fn(&mut Graph, Value, Value) -> Result<Value, Error>;
type Reduction = fn(&mut Graph, Value, &[usize]) -> Result<Value, Error>;
type Pool = fn(&mut Graph, Value, &[usize], &Window) -> Result<Value, Error>;

pub enum Op {
    Unary(Unary),
    Binary(Binary),
    Reduce(Reduction, Vec<usize>),
    Softmax(usize),
    Permute(Vec<usize>),
    Reshape(Vec<usize>),
    Broadcast(Vec<usize>),
    Slice(usize, Range<usize>),
    Concat(usize),
    /// Along an axis, at so many indices.
    Gather(usize, usize),
    Einsum(String),
    Conv(Window),
    Pool(Pool, Vec<usize>, Window),
    BatchNorm,
}

/// An op that suits a first input, the shapes of its other inputs, and the most terms in its sums.
pub type Drawn = (Op, Vec<Vec<usize>>, usize);

impl Op {
    /// With `is_exact`, only one that takes whole numbers to whole numbers.
    pub fn draw(dice: &mut Dice<'_>, shape: &[usize], is_exact: bool) -> Drawn {
        let (rank, len) = (shape.len(), shape.iter().product::<usize>());
        let axis = dice.up_to(rank.max(1) - 1);
        let extent = dice.pick(&[3, 1, 2, 5, 16, 33]);
        let some_axes = Vec::from_iter((0..rank).filter(|_| dice.one_in(2)));
        let terms = some_axes.iter().map(|&axis| shape[axis]).product();
        let alike = match dice.up_to(2) {
            0 => shape.to_vec(),
            1 => shape[axis..].to_vec(),
            _ => shape.iter().map(|&len| dice.pick(&[len, 1])).collect(),
        };
        let size = vec![dice.pick(&[3, 1, 2]); rank.saturating_sub(2)];
        let area = size.iter().product::<usize>();
        let window = Window::new()
            .stride(&vec![dice.pick(&[1, 2]); size.len()])
            .padding(dice.pick(&[Padding::SameUpper, Padding::Causal, Padding::Valid]));
        let plain = |op| (op, vec![], 1);
        let binary = |op: Binary| (Self::Binary(op), vec![alike.clone()], 2);
        let reduce = |op: Reduction| (Self::Reduce(op, some_axes.clone()), vec![], terms);

        match (dice.up_to(if is_exact { 17 } else { 24 }), shape) {
            (0 | 1, [.., k]) => (Self::Binary(Graph::matmul), vec![vec![*k, extent]], *k),
            (2 | 3, _) => binary(Graph::add),
            (4, _) => binary(dice.pick(&[Graph::multiply, Graph::subtract])),
            (5, _) => reduce(dice.pick(&[Graph::sum, Graph::max])),
            (6, _) => plain(Self::Permute(dice.shuffled(rank))),
            (7, [first, rest @ ..]) => plain(Self::Reshape(match dice.up_to(2) {
                0 => vec![*first, rest.iter().product()],
                1 => vec![len],
                _ => [&[1], shape].concat(),
            })),
            (8, _) => plain(Self::Broadcast([&[2], shape].concat())),
            (9, [_, ..]) => {
                let end = shape[axis] - dice.up_to(shape[axis] / 2);
                plain(Self::Slice(axis, dice.up_to(end.div_ceil(2))..end))
            }
            (10, [_, ..]) => {
                let mut other = shape.to_vec();
                other[axis] = dice.pick(&[shape[axis], extent]);
                (Self::Concat(axis), vec![other], 2)
            }
            (11, [_, ..]) => {
                let own = String::from_iter(('a'..).take(rank));
                let (label, output) = (&own[axis..=axis], dice.pick(&["z", ""]));
                let spec = format!("{own},z{label}->{}", own.replace(label, output));
                (Self::Einsum(spec), vec![vec![extent, shape[axis]]], extent * shape[axis])
            }
            (12 | 13, [_, channels @ (1..), _, ..]) => {
                let (groups, outs) = dice.pick(&[(1, extent), (1, extent), (*channels, *channels)]);
                let filter = [&[outs, channels / groups], &size[..]].concat();
                (Self::Conv(window.groups(groups)), vec![filter], channels * area)
            }
            (14, [_, _, _, ..]) => {
                plain(Self::Pool(Graph::max_pool, size, window.padding(Padding::SameUpper)))
            }
            (16, [_, ..]) if shape[axis] > 0 => (Self::Gather(axis, extent), vec![], 1),
            (17, _) => (Self::Unary(dice.pick(&[Graph::stop_gradient, drop_a_third])), vec![], 2),
            (18, [_, ..]) => (Self::Softmax(axis), vec![], 2),
            (19, [_, _, _, ..]) => (Self::Pool(Graph::average_pool, size, window), vec![], area),
            (20, [_, channels, ..]) => (Self::BatchNorm, vec![vec![*channels]; 4], 4),
            (21, _) if terms > 0 => reduce(Graph::mean),
            (22, _) => (Self::Unary(dice.pick(&[Graph::gelu, Graph::silu])), vec![], 2),
            (23, _) => {
                plain(Self::Unary(dice.pick(&[Graph::tanh, Graph::sigmoid, soft_magnitude])))
            }
            (24, _) => binary(soft_quotient),
            _ => plain(Self::Unary(Graph::relu)),
        }
    }

    pub fn apply(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Value, Error> {
        let x = inputs[0];
        match self {
            Self::Unary(op) => op(graph, x),
            Self::Binary(op) => op(graph, x, inputs[1]),
            Self::Reduce(op, axes) => op(graph, x, axes),
            Self::Softmax(axis) => graph.softmax(x, *axis),
            Self::Permute(order) => graph.permute(x, order),
            Self::Reshape(shape) => graph.reshape(x, shape),
            Self::Broadcast(shape) => graph.broadcast(x, shape),
            Self::Slice(axis, range) => graph.slice(x, *axis, range.clone()),
            Self::Concat(axis) => graph.concat(inputs, *axis),
            &Self::Gather(axis, len) => {
                let extent = graph.shape(x)?[axis];
                graph.gather_by(x, axis, len, |at| {
                    (at * 7 % extent) as i64 - (at % 2 * extent) as i64
                })
            }
            Self::Einsum(spec) => graph.einsum(spec, inputs),
            Self::Conv(window) => graph.conv(x, inputs[1], window),
            Self::Pool(op, size, window) => op(graph, x, size, window),
            Self::BatchNorm => {
                let moments = Moments { mean: inputs[1], variance: graph.relu(inputs[2])? };
                graph.batch_norm(x, moments, inputs[3], inputs[4], 1.0)
            }
        }
    }
}

fn drop_a_third(graph: &mut Graph, x: Value) -> Result<Value, Error> {
    let shape = graph.shape(x)?.to_vec();
    let (is_kept, zero) = (graph.table(&shape, |at| at % 3 > 0)?, graph.number(Dtype::F32, 0)?);
    graph.select(is_kept, x, zero)
}

/// `sqrt(1 + x²)`. Unlike a bare root or quotient, it magnifies no rounding error.
fn soft_magnitude(graph: &mut Graph, x: Value) -> Result<Value, Error> {
    let one = graph.constant(unsnag::Tensor::from_vec(vec![1.0], &[])?);
    let square = graph.multiply(x, x)?;
    let sum = graph.add(square, one)?;
    graph.sqrt(sum)
}

fn soft_quotient(graph: &mut Graph, a: Value, b: Value) -> Result<Value, Error> {
    let divisor = soft_magnitude(graph, b)?;
    graph.divide(a, divisor)
}
