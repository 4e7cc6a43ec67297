//! Layer and RMS normalisation.

use crate::op::{Kernel, Map, Product};
use crate::{Error, Graph, Value};

impl Graph {
    /// The normalisation that `x / deviation` is.
    pub(super) fn as_norm(&mut self, x: Value, deviation: Value) -> Result<Option<Value>, Error> {
        let find = || {
            let [sum] = self.operands(deviation, Map::Sqrt)?;
            let (variance, epsilon) = self.beside(sum, Map::Add, |it| self.scalar(it))?;
            let is_square = self.operands(self.averaged(variance)?, Map::Multiply) == Some([x, x]);
            (is_square && epsilon.is_finite() && epsilon >= 0.0).then_some(epsilon)
        };
        let Some(epsilon) = find() else { return Ok(None) };
        let centred =
            self.operands(x, Map::Subtract).filter(|&[raw, mean]| self.averaged(mean) == Some(raw));
        self.normalize(centred.map_or(x, |[raw, _]| raw), centred.is_some(), epsilon).map(Some)
    }

    /// What a value is the mean of, along a last axis that it keeps.
    fn averaged(&self, mean: Value) -> Option<Value> {
        let [total, share] = self.operands(self.unreshaped(mean), Map::Multiply)?;
        let (Kernel::Product(Product::Contract(labels), _), inputs) = self.maker(total)? else {
            return None;
        };
        let ([all, none, kept], (&len, lines)) =
            (&**labels, self.nodes[inputs[0].id].layout.shape().split_last()?);
        let sums_last = none.is_empty()
            && all.iter().copied().eq(0..all.len())
            && kept[..] == all[..lines.len()];
        let is_mean =
            self.scalar(inputs[1]) == Some(1.0) && self.scalar(share) == Some(1.0 / len as f32);
        (sums_last
            && is_mean
            && self.nodes[mean.id].layout.shape().split_last() == Some((&1, lines)))
        .then_some(inputs[0])
    }
}
