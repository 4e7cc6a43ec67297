//! Computes the nodes that have only constant inputs.

use unsnag_backend::{Constant, Dtype, Graph};

use crate::error::Result;
use crate::node::{Body, Node};
use crate::translate::{Item, Translator};

/// A result may have this many times the bytes of its inputs, as dequantised weights do, or else be small.
const MAX_GROWTH: usize = 4;
const SMALL_BYTES: usize = 1 << 20;

struct Folder<'t, 'a> {
    translator: &'t mut Translator<'a>,
    dtypes: &'t [Option<Dtype>],
    may_fold: fn(&Node) -> bool,
    /// The bytes that all results together may still have, so that a chain of small steps cannot fill the memory.
    budget: usize,
}

fn bytes(item: &Item) -> usize {
    if let Item::Constant(constant) = item { constant.bytes() } else { 0 }
}

pub fn fold(
    body: &mut Body,
    translator: &mut Translator<'_>,
    dtypes: &[Option<Dtype>],
    may_fold: fn(&Node) -> bool,
) -> Result<()> {
    translator.uses = super::prune(body, &mut translator.items);
    let budget =
        2 * MAX_GROWTH * translator.items.iter().map(bytes).sum::<usize>() + 64 * SMALL_BYTES;
    Folder { translator, dtypes, may_fold, budget }.body(body)
}

impl Folder<'_, '_> {
    fn body(&mut self, body: &mut Body) -> Result<()> {
        for mut node in std::mem::take(&mut body.nodes) {
            node.bodies_mut().try_for_each(|body| self.body(body))?;
            let is_known = |id: &usize| !matches!(self.translator.items[*id], Item::Missing);
            let is_constant =
                node.bodies().next().is_none() && node.inputs.iter().flatten().all(is_known);
            // A node that fails may be in a branch that is never taken, so that is left for a run to report.
            match (is_constant && self.budget > 0 && (self.may_fold)(&node))
                .then(|| self.compute(&node))
            {
                Some(Ok(true)) => self.translator.release_inputs(&node),
                Some(Err(error)) if error.is_cancelled() => return Err(error),
                _ => {
                    node.outputs
                        .iter()
                        .flatten()
                        .for_each(|&id| self.translator.items[id] = Item::Missing);
                    body.nodes.push(node);
                }
            }
        }
        Ok(())
    }

    /// Says whether its outputs are now constants.
    fn compute(&mut self, node: &Node) -> Result<bool> {
        let Self { translator, dtypes, budget, .. } = self;
        // A narrow constant stands for its values as `f32`, so it can stay narrow.
        if let ("Cast", Some(Dtype::F32), Some(input), Some(output)) =
            (node.op.name, node.dtype("to"), node.input(0), node.output(0))
            && matches!(&translator.items[input], Item::Constant(it) if it.array().dtype().is_float())
        {
            translator.items[output] = translator.items[input].clone();
            return Ok(true);
        }
        let given: usize =
            node.inputs.iter().flatten().map(|&id| bytes(&translator.items[id])).sum();
        translator.graph = Graph::simplifying();
        translator.node(node)?;
        for &id in node.outputs.iter().flatten() {
            let Item::Value(value) = translator.items[id] else { continue };
            let dtype = dtypes[id].unwrap_or(translator.graph.dtype(value)?);
            let size = translator
                .graph
                .shape(value)?
                .iter()
                .fold(dtype.bytes(), |size, &len| size.saturating_mul(len));
            // One that is too large counts too, since its tables took time to make.
            let room = (MAX_GROWTH * given).max(SMALL_BYTES).min(*budget);
            *budget = budget.saturating_sub(size.min(MAX_GROWTH * given + 16 * SMALL_BYTES));
            if size > room {
                return Ok(false);
            }
            let constant = translator.known(id)?;
            if dtype.is_float()
                && constant.array().dtype().is_float()
                && dtype != constant.array().dtype()
            {
                translator.items[id] =
                    Item::Constant(Constant::keeping_packed(constant.array().view().cast(dtype)?));
            }
        }
        translator.graph = Graph::simplifying();
        Ok(true)
    }
}
