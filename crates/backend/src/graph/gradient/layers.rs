//! The gradients of normalisation and attention, whose inputs share most of that work.

use crate::kernels::HIDDEN;
use crate::op::{Attend, Kernel, ZeroedRows};
use crate::{Error, Graph, Operator, Value};

impl Graph {
    /// For the input, and any scale and shift.
    pub(super) fn pull_back_normalization(
        &mut self,
        (centres, epsilon): (bool, f32),
        inputs: &[Value],
        gradient: Value,
    ) -> Result<Vec<Value>, Error> {
        let shape = self.shape(inputs[0])?.to_vec();
        let (gradient, row) = (self.contiguous(gradient, &shape)?, &shape[shape.len() - 1..]);
        let scaled = inputs.get(1).map_or(Ok(gradient), |&scale| self.multiply(gradient, scale))?;
        let own = [inputs[0], self.contiguous(scaled, &shape)?];
        let of_input = self.kernel(Kernel::NormalizeGradient { centres, epsilon }, &own, &shape)?;
        let normal = self.normalize(inputs[0], centres, epsilon)?;
        let weighted = self.multiply(gradient, normal)?;
        Ok(vec![of_input, self.sum_to(weighted, row)?, self.sum_to(gradient, row)?])
    }

    /// For the queries, the keys, the values and any mask. The weights are computed again, for all queries at once.
    pub(super) fn pull_back_attention(
        &mut self,
        attend: &Attend,
        inputs: &[Value],
        [result, gradient]: [Value; 2],
    ) -> Result<Vec<Value>, Error> {
        let [queries, keys, values] = [inputs[0], inputs[1], inputs[2]];
        let (scale, zero) = (self.filled(attend.scale, &[])?, self.filled(0.0, &[])?);
        let scores = self.by_groups(queries, keys, true)?;
        let mut scores = self.multiply(scores, scale)?;
        let mut is_hidden = None;
        if attend.has_mask {
            let (mask, limit) = (self.unbroadcast(inputs[3])?, self.filled(HIDDEN, &[])?);
            let hidden = *is_hidden.insert(self.combine(Operator::LessOrEqual, mask, limit)?);
            scores = self.select(hidden, zero, scores).and_then(|it| self.add(it, mask))?;
        }
        let weights = self.weights(attend, scores)?;

        let of_weights = self.by_groups(gradient, values, true)?;
        let (both, mut column) = (self.multiply(gradient, result)?, self.shape(result)?.to_vec());
        *column.last_mut().expect("it has matrices") = 1;
        let expected = self.sum_to(both, &column)?;
        let excess = self.subtract(of_weights, expected)?;
        let of_mask = self.multiply(weights, excess)?;
        let seen = is_hidden.map_or(Ok(of_mask), |hidden| self.select(hidden, zero, of_mask))?;
        let of_scores = self.multiply(seen, scale)?;
        Ok(vec![
            self.by_groups(of_scores, keys, false)?,
            self.over_groups([of_scores, queries], keys)?,
            self.over_groups([weights, gradient], values)?,
            of_mask,
        ])
    }

    /// The softmax of the scores of the keys that each query may see.
    fn weights(&mut self, attend: &Attend, mut scores: Value) -> Result<Value, Error> {
        let mut shape = self.shape(scores)?.to_vec();
        let (last, none) = (shape.len() - 1, self.filled(f32::NEG_INFINITY, &[])?);
        if attend.is_causal {
            let [queries, keys] = [shape[last - 1], shape[last]];
            let ends = self.table(&[queries, 1], |at| (at + keys) as i64 - queries as i64)?;
            let places = self.table(&[keys], |at| at as i64)?;
            let is_seen = self.combine(Operator::LessOrEqual, places, ends)?;
            scores = self.select(is_seen, scores, none)?;
        }
        let weights = self.softmax(scores, last)?;
        if attend.zeroes == ZeroedRows::None || !(attend.has_mask || attend.is_causal) {
            return Ok(weights);
        }
        shape[last] = 1;
        let largest = self.reduce(Operator::Max, scores, &[last])?;
        let (largest, zero) = (self.reshape(largest, &shape)?, self.filled(0.0, &[])?);
        let sees_none = self.combine(Operator::Equal, largest, none)?;
        self.select(sees_none, zero, weights)
    }

    /// `own`, with the rows of all the heads that share one of `shared` in one matrix.
    fn grouped(&mut self, own: Value, shared: Value) -> Result<Value, Error> {
        let (mut shape, heads) = (self.shape(own)?.to_vec(), self.shape(shared)?);
        if let [.., all, rows, _] = &mut shape[..]
            && let [.., few @ (1..), _, _] = *heads
        {
            (*all, *rows) = (few, *rows * (*all / few));
        }
        self.reshape(own, &shape)
    }

    /// Each head of `own` times the matrix that it shares, which may be turned first.
    fn by_groups(&mut self, own: Value, shared: Value, turns: bool) -> Result<Value, Error> {
        let (mut shape, rows) = (self.shape(own)?.to_vec(), self.grouped(own, shared)?);
        let factor = if turns { self.turned(shared)? } else { shared };
        let product = self.matmul(rows, factor)?;
        shape.splice(shape.len() - 1.., self.shape(product)?.last().copied());
        self.reshape(product, &shape)
    }

    /// `aᵀ · b`, summed over the heads that share each of `shared`.
    fn over_groups(&mut self, [a, b]: [Value; 2], shared: Value) -> Result<Value, Error> {
        let (a, b) = (self.grouped(a, shared)?, self.grouped(b, shared)?);
        self.turned(a).and_then(|a| self.matmul(a, b))
    }
}
