//! Recurrent layers, unrolled over their steps.

use unsnag_backend::{Operator, Value};

use super::{Op, op};
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::translate::Call;

macro_rules! recurrent {
    ($name:literal, $inputs:literal, $outputs:literal, $more:literal) => {
        op($name, [3, $inputs], layer)
            .with(concat!(
                "activations:S direction=forward|reverse|bidirectional hidden_size:i layout=0|1 ",
                $more
            ))
            .outputs($outputs)
            .floats()
            .refusing(|node, _| {
                has_other_activations(node).then_some("other activations than the usual")
            })
    };
}

pub const OPS: &[Op] = &[
    recurrent!("LSTM", 8, 3, "input_forget=0"),
    recurrent!("GRU", 6, 2, "linear_before_reset:i"),
    recurrent!("RNN", 6, 2, ""),
];

/// Each step is some twenty ops of the graph.
const MAX_STEPS: usize = 100_000;

fn has_other_activations(node: &Node) -> bool {
    let usual: &[_] = match node.op.name {
        "LSTM" => &["sigmoid", "tanh", "tanh"],
        "GRU" => &["sigmoid", "tanh"],
        _ => &["tanh"],
    };
    let given = node.texts("activations").unwrap_or_default();
    given.iter().zip(usual.iter().cycle()).any(|(given, usual)| !given.eq_ignore_ascii_case(usual))
}

/// The weights of one direction that each step uses.
struct Cell {
    width: usize,
    /// Of the state, as a right-hand factor, and the bias that goes with it.
    weights: Value,
    bias: Option<Value>,
    peepholes: Option<Value>,
}

impl Cell {
    /// These of the gates along the last axis.
    fn gates(
        &self,
        c: &mut Call<'_, '_>,
        all: Value,
        gates: std::ops::Range<usize>,
    ) -> Result<Value> {
        let last = c.rank(all)?.saturating_sub(1);
        Ok(c.slice(all, last, gates.start * self.width..gates.end * self.width)?)
    }

    /// What a state adds to these gates.
    fn recurrence(
        &self,
        c: &mut Call<'_, '_>,
        state: Value,
        gates: std::ops::Range<usize>,
    ) -> Result<Value> {
        let weights = self.gates(c, self.weights, gates.clone())?;
        let product = c.matmul(state, weights)?;
        let Some(bias) = self.bias else { return Ok(product) };
        self.gates(c, bias, gates).and_then(|bias| Ok(c.add(product, bias)?))
    }

    fn sum(
        &self,
        c: &mut Call<'_, '_>,
        input: Value,
        state: Value,
        gates: std::ops::Range<usize>,
    ) -> Result<Value> {
        let (own, recurrence) =
            (self.gates(c, input, gates.clone())?, self.recurrence(c, state, gates)?);
        Ok(c.add(own, recurrence)?)
    }

    /// The next hidden state and cell, from what the input adds to each gate.
    fn step(
        &self,
        c: &mut Call<'_, '_>,
        input: Value,
        [hidden, cell]: [Value; 2],
    ) -> Result<[Value; 2]> {
        match c.node.op.name {
            "LSTM" => self.long_short_term(c, input, [hidden, cell]),
            "GRU" => Ok([self.gated(c, input, hidden)?, cell]),
            _ => self.sum(c, input, hidden, 0..1).and_then(|sum| Ok([c.tanh(sum)?, cell])),
        }
    }

    fn long_short_term(
        &self,
        c: &mut Call<'_, '_>,
        input: Value,
        [hidden, cell]: [Value; 2],
    ) -> Result<[Value; 2]> {
        let sums = self.sum(c, input, hidden, 0..4)?;
        let gate = |c: &mut Call<'_, '_>, index: usize, cell: Value| -> Result<Value> {
            let mut sum = self.gates(c, sums, index..index + 1)?;
            if let Some(all) = self.peepholes {
                let own = self.gates(c, all, index..index + 1)?;
                sum = c.multiply(own, cell).and_then(|peep| c.add(sum, peep))?;
            }
            Ok(c.sigmoid(sum)?)
        };
        let (let_in, kept, new) =
            (gate(c, 0, cell)?, gate(c, 2, cell)?, self.gates(c, sums, 3..4)?);
        let (old, new) =
            (c.multiply(kept, cell)?, c.tanh(new).and_then(|new| c.multiply(let_in, new))?);
        let cell = c.add(old, new)?;
        let (let_out, bent) = (gate(c, 1, cell)?, c.tanh(cell)?);
        Ok([c.multiply(let_out, bent)?, cell])
    }

    fn gated(&self, c: &mut Call<'_, '_>, input: Value, hidden: Value) -> Result<Value> {
        let both = self.sum(c, input, hidden, 0..2).and_then(|sums| Ok(c.sigmoid(sums)?))?;
        let (kept, reset) = (self.gates(c, both, 0..1)?, self.gates(c, both, 1..2)?);
        let new = if c.node.flag("linear_before_reset") {
            let (own, recurrence) =
                (self.gates(c, input, 2..3)?, self.recurrence(c, hidden, 2..3)?);
            c.multiply(reset, recurrence).and_then(|part| c.add(own, part))?
        } else {
            let part = c.multiply(reset, hidden)?;
            self.sum(c, input, part, 2..3)?
        };
        let new = c.tanh(new)?;
        let change = c.subtract(hidden, new).and_then(|change| c.multiply(kept, change))?;
        Ok(c.add(new, change)?)
    }
}

fn layer(c: &mut Call<'_, '_>) -> Result<Value> {
    let is_batch_first = c.node.flag("layout");
    let swapped = |c: &mut Call<'_, '_>, x: Value| {
        Ok::<_, crate::Error>(if is_batch_first { c.permute(x, &[1, 0, 2])? } else { x })
    };
    let [x, of_input, of_state] = c.inputs()?;
    let x = swapped(c, x)?;
    let ([steps, batch, _], [directions, rows, width]) = (c.extents(x)?, c.extents(of_state)?);
    if !(1..=MAX_STEPS).contains(&steps)
        || directions != 1 + usize::from(c.node.text("direction") == Some("bidirectional"))
    {
        invalid!(
            "it needs 1 to {MAX_STEPS} steps and weights for each direction, but has {steps} and {directions}"
        );
    }
    let gates = match c.node.op.name {
        "LSTM" => 4,
        "GRU" => 3,
        _ => 1,
    };
    if width.checked_mul(gates) != Some(rows)
        || c.node.int("hidden_size").is_some_and(|size| size != width as i64)
    {
        invalid!("weights of {rows} by {width} are not those of {gates} gates of its hidden size");
    }
    let (zero, lens) = (c.like(x, 0)?, c.optional(4)?);
    let (mut outputs, mut last) = (Vec::new(), [Vec::new(), Vec::new()]);
    for direction in 0..directions {
        let own = |c: &mut Call<'_, '_>, position: usize| {
            c.optional(position)?.map(|all| c.pick(all, 0, direction)).transpose()
        };
        let [of_input, weights] = [of_input, of_state]
            .map(|all| c.pick(all, 0, direction).and_then(|it| Ok(c.permute(it, &[1, 0])?)));
        let (mut inputs, mut cell) = (
            c.matmul(x, of_input?)?,
            Cell { width, weights: weights?, bias: None, peepholes: own(c, 7)? },
        );
        if let Some(biases) = own(c, 3)? {
            inputs = c.slice(biases, 0, 0..rows).and_then(|bias| c.add(inputs, bias))?;
            cell.bias = Some(c.slice(biases, 0, rows..rows.saturating_mul(2))?);
        }
        let mut states = [c.broadcast(zero, &[batch, width])?; 2];
        for (state, position) in states.iter_mut().zip([5, 6]) {
            if let Some(given) = c.optional(position)? {
                *state = swapped(c, given).and_then(|given| c.pick(given, 0, direction))?;
            }
        }
        let (mut each, goes_back) =
            (vec![zero; steps], direction == 1 || c.node.text("direction") == Some("reverse"));
        for step in (0..steps).map(|step| if goes_back { steps - 1 - step } else { step }) {
            let input = c.pick(inputs, 0, step)?;
            let mut next = cell.step(c, input, states)?;
            each[step] = next[0];
            // Past the end of its sequence, an item keeps its state and gives zeros.
            if let Some(lens) = lens {
                let is_over = c
                    .along(lens, 0, 2)
                    .and_then(|lens| c.with(lens, Operator::LessOrEqual, step as i64))?;
                each[step] = c.select(is_over, zero, next[0])?;
                next = [
                    c.select(is_over, states[0], next[0])?,
                    c.select(is_over, states[1], next[1])?,
                ];
            }
            (each[step], states) = (c.reshape(each[step], &[1, 1, batch, width])?, next);
        }
        outputs.push(c.concat(&each, 0)?);
        for (all, state) in last.iter_mut().zip(states) {
            all.push(c.reshape(state, &[1, batch, width])?);
        }
    }
    for (position, parts) in (1..).zip(last) {
        let all = c.concat(&parts, 0)?;
        swapped(c, all).and_then(|all| c.set(position, all))?;
    }
    let all = c.concat(&outputs, 1)?;
    Ok(if is_batch_first { c.permute(all, &[2, 0, 1, 3])? } else { all })
}
