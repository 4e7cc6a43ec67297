//! Scaled dot-product attention.

use std::sync::Arc;

use super::typed::joint;
use crate::error::bad_shape;
use crate::op::{Attend, Kernel, Op, ZeroedRows};
use crate::{Dtype, Error, Graph, KeyValueCache, Value, order};

/// The settings of [`Graph::attention`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f32>,
    mask: Option<Value>,
    is_causal: bool,
}

impl Attention {
    /// Each query sees all keys, and scores are divided by the square root of a key's width.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies the scores by this instead.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Floats to add to the scores, or booleans that are true where a query sees a key. It broadcasts to the heads,
    /// the queries and the keys.
    pub fn mask(self, mask: Value) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// The last query sees all keys, and each before it one fewer.
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }
}

impl Graph {
    /// `softmax(queries · keysᵀ · scale + mask) · values`, in memory that grows with the length and not its square.
    ///
    /// The last axes of each are heads, tokens and their width, and any before those broadcast. Keys and values may
    /// have fewer heads, each of which then serves a group of the queries' in turn. A query that sees no key
    /// gives zeros. Keys that are masked at either end change no bit of the others' results.
    ///
    /// ```
    /// use unsnag_backend::{Attention, Graph};
    ///
    /// let mut graph = Graph::new();
    /// let (queries, shared) = (graph.input("q", &[1, 8, 100, 64])?, graph.input("kv", &[1, 2, 100, 64])?);
    /// let mixed = graph.attention([queries, shared, shared], &Attention::new().causal())?;
    /// assert_eq!(graph.shape(mixed)?, [1, 8, 100, 64]);
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn attention(
        &mut self,
        operands: [Value; 3],
        settings: &Attention,
    ) -> Result<Value, Error> {
        self.attend(operands, settings, ZeroedRows::Hidden, None)
    }

    /// The same, where the keys and the values are those of new tokens. Each run writes them into the cache from
    /// `position` on, which is one `i64`, and attends to all up to their end. So one plan serves every step, and
    /// nothing is copied as the cache grows. A mask has a column for each token of the cache's capacity.
    ///
    /// A run fails if the position is past the cache's tokens, the new ones do not fit, or another op is using it.
    ///
    /// ```
    /// use unsnag_backend::{ArrayView, Attention, Device, Dtype, Graph};
    ///
    /// let (device, mut graph) = (Device::builder().build()?, Graph::new());
    /// let cache = device.key_value_cache(&[512, 1])?;
    /// let (token, position) = (graph.input("token", &[1, 1])?, graph.typed_input("position", Dtype::I64, &[])?);
    /// let mean = graph.cached_attention([token; 3], &Attention::new().scale(0.0), &cache, position)?;
    ///
    /// let mut plan = device.compile(&graph, &[mean])?;
    /// for (at, (new, wanted)) in (0i64..).zip([(2f32, 2.0), (4.0, 3.0)]) {
    ///     let (new, at) = ([new], [at]);
    ///     let inputs = [(token, ArrayView::new(&new, &[1, 1])?), (position, ArrayView::new(&at, &[])?)];
    ///     assert_eq!(plan.run_arrays(&inputs, None)?[0].typed::<f32>()?.to_vec()?, [wanted]);
    /// }
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn cached_attention(
        &mut self,
        operands: [Value; 3],
        settings: &Attention,
        cache: &KeyValueCache,
        position: Value,
    ) -> Result<Value, Error> {
        let position = self.reshape(position, &[])?;
        self.attend(operands, settings, ZeroedRows::Hidden, Some((cache, position)))
    }

    pub(super) fn attend(
        &mut self,
        operands: [Value; 3],
        settings: &Attention,
        zeroes: ZeroedRows,
        cache: Option<(&KeyValueCache, Value)>,
    ) -> Result<Value, Error> {
        let shapes = [self.shape(operands[0])?, self.shape(operands[1])?, self.shape(operands[2])?];
        let Some([mut queries, keys, values]) = fitted(shapes) else {
            let [queries, keys, values] = shapes;
            bad_shape!(
                "queries {queries:?}, keys {keys:?} and values {values:?} do not fit each other"
            );
        };
        let (rank, mut inputs) = (queries.len(), Vec::new());
        for (operand, shape) in operands.into_iter().zip([&queries, &keys, &values]) {
            inputs.push(self.broadcast(operand, shape)?);
        }
        let scale =
            settings.scale.unwrap_or_else(|| 1.0 / (queries[rank - 1].max(1) as f32).sqrt());
        if let Some((cache, _)) = cache {
            let mut full = keys.clone();
            full[rank - 2] = cache.capacity();
            if keys != values || full != cache.shape() {
                bad_shape!(
                    "keys {keys:?} and values {values:?} do not fit a cache of {:?}",
                    cache.shape()
                );
            }
        }
        if let Some(mask) = settings.mask {
            queries[rank - 1] = cache.map_or(keys[rank - 2], |(cache, _)| cache.capacity());
            inputs.push(self.additive_mask(mask, &queries)?);
        }
        inputs.extend(cache.map(|(_, position)| position));

        // Each token's heads lie together, as the next layer wants them.
        let mut order = Vec::from_iter(0..rank);
        if rank > 2 {
            order.swap(rank - 3, rank - 2);
        }
        queries[rank - 1] = values[rank - 1];
        let (has_mask, cache) = (settings.mask.is_some(), cache.map(|it| it.0.clone()));
        let attend = Attend { scale, is_causal: settings.is_causal, has_mask, zeroes, cache };
        self.push(
            Op::Kernel(Kernel::Attention(Arc::new(attend))),
            &inputs,
            order::dense(&queries, &order)?,
        )
    }

    /// As floats of this shape, whose rows have adjacent elements.
    fn additive_mask(&mut self, mut mask: Value, shape: &[usize]) -> Result<Value, Error> {
        mask = self.unbroadcast(mask)?;
        self.layout(mask)?.broadcast(shape)?;
        if self.dtype(mask)? == Dtype::Bool {
            let (seen, hidden) = (self.filled(0.0, &[])?, self.filled(f32::NEG_INFINITY, &[])?);
            mask = self.select(mask, seen, hidden)?;
        }
        let rows = joint(self.shape(mask)?, &shape[shape.len() - 1..])?;
        mask = self.broadcast(mask, &rows)?;
        if self.layout(mask)?.strides()[rows.len() - 1] != 1 {
            mask = self.contiguous(mask, &rows)?;
        }
        self.broadcast(mask, shape)
    }
}

/// The shapes that queries, keys and values broadcast to.
fn fitted(shapes: [&[usize]; 3]) -> Option<[Vec<usize>; 3]> {
    let [(_, [_, width]), (_, [keys, key_width]), (_, [values, _])] = [
        shapes[0].split_last_chunk()?,
        shapes[1].split_last_chunk()?,
        shapes[2].split_last_chunk()?,
    ];
    if width != key_width || keys != values {
        return None;
    }
    let [own, of_keys, of_values] = shapes.map(|shape| &shape[..shape.len() - 2]);
    let mut shared = joint(of_keys, of_values).ok()?;
    let heads = shared.last().copied().unwrap_or(1);
    let is_grouped =
        heads > 0 && own.last().is_some_and(|&all| all > 0 && all.is_multiple_of(heads));
    if let Some(last) = shared.last_mut().filter(|_| is_grouped) {
        *last = 1;
    }
    let batch = joint(own, &shared).ok()?;
    shared.clone_from(&batch);
    if let Some(last) = shared.last_mut().filter(|_| is_grouped) {
        *last = heads;
    }
    let with = |batch: &[usize], shape: &[usize]| [batch, &shape[shape.len() - 2..]].concat();
    Some([with(&batch, shapes[0]), with(&shared, shapes[1]), with(&shared, shapes[2])])
}
