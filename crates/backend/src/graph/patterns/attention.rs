//! Attention: a product, scales, masks, a softmax and another product.

use crate::graph::typed::joint;
use crate::kernels::HIDDEN;
use crate::op::{Alias, Kernel, Map, Op, Product, Typed, ZeroedRows};
use crate::{Attention, Error, Graph, Operator, Value};

/// No spelling has more ops between the scores and their softmax.
const DEPTH: usize = 6;

/// Something that is added to the scores.
enum Mask {
    Addend(Value),
    /// This number in their place, where the condition is as given. It is so low that it hides the key.
    Fill {
        condition: Value,
        when: bool,
        number: f32,
    },
}

struct Scores {
    /// The queries, and the keys with their tokens last.
    factors: [Value; 2],
    scale: f32,
    /// From the first that is applied, each with the shape of the scores at that point.
    masks: Vec<(Mask, Vec<usize>)>,
}

impl Graph {
    /// The attention that `weights · values` of this shape is.
    pub(in crate::graph) fn as_attention(
        &mut self,
        weights: Value,
        values: Value,
        shape: &[usize],
    ) -> Result<Option<Value>, Error> {
        let (weights, zeroes) = self.without_nan(weights);
        let find = || {
            let (Kernel::Softmax, inputs) = self.maker(self.unreshaped(weights))? else {
                return None;
            };
            let matrix = self.nodes[weights.id].layout.shape().last_chunk::<2>()?;
            let is_along_keys = self.nodes[inputs[0].id].layout.shape()[1] == matrix[1];
            self.scores(inputs[0], matrix, DEPTH).filter(|_| is_along_keys)
        };
        let is_candidate = self.simplifies && self.shape(values)?.len() > 1;
        let Some(Scores { factors, scale, masks }) = is_candidate.then(find).flatten() else {
            return Ok(None);
        };

        // Some models merge the batch and the heads for the products, and part them for the masks.
        let own = self.shape(weights)?.to_vec();
        let scores = masks.first().map_or(&own, |(_, shape)| shape).clone();
        let [batch, of_weights, of_result] = [&scores, &own, shape].map(|it| &it[..it.len() - 2]);
        if masks.iter().any(|(_, shape)| *shape != scores) || of_weights != of_result {
            return Ok(None);
        }
        let [(queries, of_queries), (keys, of_keys)] = factors.map(|factor| self.unscaled(factor));
        let [of_scores, other] =
            [self.shape(queries)?, self.shape(keys)?].map(|it| it[..it.len() - 2].to_vec());
        let (of_scores, keys) = (joint(&of_scores, &other)?, self.turned(keys)?);
        let mut operands = [queries, keys, values];
        for (operand, from) in operands.iter_mut().zip([&of_scores[..], &of_scores, of_result]) {
            let matrix = self.shape(*operand)?.last_chunk::<2>().copied().expect("it is a matrix");
            let whole = self.broadcast(*operand, &[from, &matrix].concat())?;
            *operand = self.reshape(whole, &[batch, &matrix].concat())?;
        }
        if let [Some(keys), Some(values)] =
            [self.ungrouped(operands[1])?, self.ungrouped(operands[2])?]
            && self.shape(keys)?[..batch.len()] == self.shape(values)?[..batch.len()]
        {
            operands = [operands[0], keys, values];
        }

        let mut sum = None;
        for (mask, _) in masks {
            match mask {
                Mask::Addend(addend) => self.add_to(&mut sum, addend)?,
                Mask::Fill { condition, when, number } => {
                    let (low, rest) =
                        (self.filled(number, &[])?, sum.map_or_else(|| self.filled(0.0, &[]), Ok)?);
                    sum = Some(if when {
                        self.select(condition, low, rest)
                    } else {
                        self.select(condition, rest, low)
                    }?);
                }
            }
        }
        let settings = sum
            .into_iter()
            .fold(Attention::new().scale(scale * of_queries * of_keys), Attention::mask);
        let mixed = self.attend(operands, &settings, zeroes, None)?;
        self.reshape(mixed, shape).map(Some)
    }

    /// PyTorch puts zeros in place of a softmax's NaN.
    fn without_nan(&self, weights: Value) -> (Value, ZeroedRows) {
        let find = || {
            let (Kernel::Typed(Typed::Select), parts) = self.maker(weights)? else { return None };
            let (Kernel::Typed(Typed::Combine(Operator::NotEqual)), pair) = self.maker(parts[0])?
            else {
                return None;
            };
            (pair[..] == [parts[2]; 2] && self.scalar(parts[1]) == Some(0.0)).then_some(parts[2])
        };
        find().map_or((weights, ZeroedRows::None), |softmax| (softmax, ZeroedRows::All))
    }

    /// A value as scaled and masked products, whose matrices have this shape.
    fn scores(&self, value: Value, matrix: &[usize; 2], depth: usize) -> Option<Scores> {
        let (value, depth) = (self.unreshaped(value), depth.checked_sub(1)?);
        let shape =
            Some(self.nodes[value.id].layout.shape()).filter(|shape| shape.ends_with(matrix))?;
        let masked = |inner: Value, mask: Mask| {
            let mut scores = self.scores(inner, matrix, depth)?;
            scores.masks.push((mask, shape.to_vec()));
            Some(scores)
        };
        let (kernel, inputs) = self.maker(value)?;
        let plain =
            |at: usize| self.peeled(inputs[at], |op| matches!(op, Op::Alias(Alias::Broadcast)));
        match kernel {
            Kernel::Product(Product::Matmul, _) => {
                let are_matrices = inputs.iter().all(|it| self.nodes[it.id].layout.rank() > 1);
                are_matrices.then(|| Scores {
                    factors: [inputs[0], inputs[1]],
                    scale: 1.0,
                    masks: Vec::new(),
                })
            }
            Kernel::Map(Map::Add, _) => {
                (0..2).find_map(|at| masked(inputs[at], Mask::Addend(plain(1 - at))))
            }
            Kernel::Typed(Typed::Select) => (1..3).find_map(|at| {
                let number = self.scalar(inputs[at]).filter(|&number| number <= HIDDEN)?;
                masked(inputs[3 - at], Mask::Fill { condition: plain(0), when: at == 1, number })
            }),
            _ => {
                let (inner, factor) = Some(self.unscaled(value)).filter(|it| it.0 != value)?;
                let scores =
                    self.scores(inner, matrix, depth).filter(|scores| scores.masks.is_empty())?;
                Some(Scores { scale: scores.scale * factor, ..scores })
            }
        }
    }

    /// The heads that `x` is a copy of, if it has each several times in a row. This changes no bit.
    fn ungrouped(&mut self, x: Value) -> Result<Option<Value>, Error> {
        let is_view = |op: &Op| matches!(op, Op::Alias(alias) if !matches!(alias, Alias::Detached));
        let (node, root) = (&self.nodes[x.id], self.peeled(x, is_view));
        let Some((Kernel::Map(Map::Copy, _), inputs)) = self.maker(root) else { return Ok(None) };
        let (repeated, copy, rank) =
            (self.layout(inputs[0])?, self.layout(root)?, node.layout.rank());
        if rank < 3
            || repeated.rank() != rank + 1
            || repeated.strides()[rank - 2] != 0
            || repeated.is_empty()
        {
            return Ok(None);
        }
        let (mut shape, split) = (node.layout.shape().to_vec(), repeated.shape());
        let is_whole =
            node.layout.is_row_major() && copy.is_row_major() && node.layout.len() == copy.len();
        if !is_whole
            || shape[..rank - 3] != split[..rank - 3]
            || shape[rank - 2..] != split[rank - 1..]
        {
            return Ok(None);
        }
        shape[rank - 3] = split[rank - 3];
        let once = self.slice(inputs[0], rank - 2, 0..1)?;
        self.reshape(once, &shape).map(Some)
    }
}
