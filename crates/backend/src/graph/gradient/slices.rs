//! The gradients of a value's slices. Padding each to the whole would take quadratic memory.

use std::collections::BTreeMap;

use crate::op::Id;
use crate::{Error, Graph, Value};

/// The sum for each axis, start and end.
#[derive(Default)]
pub struct Slices(BTreeMap<[usize; 3], Option<Value>>);

/// Gradients that lie one after another along an axis, with zeros between them.
struct Layer {
    axis: usize,
    end: usize,
    parts: Vec<Value>,
}

impl Slices {
    pub fn add(
        &mut self,
        graph: &mut Graph,
        axis: usize,
        start: usize,
        gradient: Value,
    ) -> Result<(), Error> {
        let end = start + graph.shape(gradient)?[axis];
        graph.add_to(self.0.entry([axis, start, end]).or_default(), gradient)
    }

    /// Tensors of the sliced node's shape whose sum is its gradient. Disjoint slices share one.
    pub fn join(self, graph: &mut Graph, sliced: Id) -> Result<Vec<Value>, Error> {
        let shape = graph.nodes[sliced].layout.shape().to_vec();
        let mut fill_to = |layer: &mut Layer, end: usize| {
            let mut gap = shape.clone();
            gap[layer.axis] = end - layer.end;
            layer.parts.extend((end > layer.end).then(|| graph.filled(0.0, &gap)).transpose()?);
            Ok::<_, Error>(())
        };
        let mut layers = Vec::<Layer>::new();
        for ([axis, start, end], gradient) in self.0 {
            let index = layers.iter().position(|layer| layer.axis == axis && layer.end <= start);
            let index = index.unwrap_or_else(|| {
                layers.push(Layer { axis, end: 0, parts: Vec::new() });
                layers.len() - 1
            });
            fill_to(&mut layers[index], start)?;
            layers[index].parts.extend(gradient);
            layers[index].end = end;
        }
        layers.iter_mut().try_for_each(|layer| fill_to(layer, shape[layer.axis]))?;
        layers.iter().map(|layer| graph.concat(&layer.parts, layer.axis)).collect()
    }
}
