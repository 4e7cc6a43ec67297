//! Checks a node against its op, and gives its outputs their types.

use unsnag_backend::{Array, Constant, Dtype};

use super::Tensor;
use super::context::{Context, DOMAINS, domain};
use super::resolve::Resolver;
use crate::error::{Result, invalid};
use crate::file::{proto, tensors};
use crate::node::{Attribute, Id, Node};
use crate::ops::{self, Op};

impl Resolver<'_> {
    /// The value of a node that is a tensor, or that casts one `f64` to `f32`, as exporters do with Python's numbers.
    pub(super) fn as_constant(
        &mut self,
        node: &mut proto::Node,
        inputs: &[Option<Id>],
        context: &Context<'_>,
    ) -> Result<Option<Tensor>> {
        let is_plain = domain(&node.domain).is_empty() && node.outputs.len() == 1;
        match (node.op.as_str(), &mut node.attributes[..], inputs) {
            ("Constant", [only], []) if is_plain && only.name == "value" => {
                only.tensor.take().map(|tensor| self.constant(*tensor, context)).transpose()
            }
            ("Cast", [only], &[Some(id)])
                if is_plain && only.name == "to" && tensors::dtype(only.int) == Ok(Dtype::F32) =>
            {
                Ok(self.tensors[id].foreign.as_ref().and_then(|it| it.1.clone()).map(Tensor::of))
            }
            _ => Ok(None),
        }
    }

    /// There is none if it only names a constant, or another tensor.
    pub(super) fn node(
        &mut self,
        op: &'static Op,
        raw: proto::Node,
        name: String,
        inputs: Vec<Option<Id>>,
        context: &Context<'_>,
    ) -> Result<Option<Node>> {
        let own = usize::from(op.domain != DOMAINS[0].0);
        let Some(version) = context.versions[own] else {
            invalid!(
                "the model gives no version for the opset of node {name:?}; it may have been cut short"
            );
        };
        if version > DOMAINS[own].1 {
            self.refuse(format!("opset {version}, which is newer than {}", DOMAINS[own].1), &name);
        }
        let needed = &inputs[..inputs.len().min(op.inputs[0])];
        let mut node = Node {
            op,
            name,
            version,
            inputs: inputs[..].into(),
            outputs: Default::default(),
            attributes: Vec::new(),
            weights: None,
        };
        let refusals = self.refusals;
        self.read_attributes(&mut node, raw.attributes, context)?;
        let [given, wanted] = [&raw.inputs, &raw.outputs]
            .map(|names| names.iter().rposition(|it| !it.is_empty()).map_or(0, |at| at + 1));
        let lacks_one = needed.iter().flatten().count() < op.inputs[0]
            || op.inputs[1] == ops::MANY && inputs.contains(&None);
        if lacks_one || given > op.inputs[1] || raw.outputs.is_empty() {
            invalid!(
                "{} node {:?} cannot have the inputs {:?} and outputs {:?}",
                op.name,
                node.name,
                raw.inputs,
                raw.outputs
            );
        }
        if wanted > op.outputs {
            self.refuse(format!("output {} of {}", wanted - 1, op.name), &node.name);
        }
        let dtypes =
            Vec::from_iter(inputs.iter().map(|id| id.and_then(|id| self.tensors[id].dtype)));
        if let Some(dtype) = dtypes.first().copied().flatten().filter(|&dtype| !(op.takes)(dtype)) {
            self.refuse(format!("{} of {dtype}", op.name), &node.name);
        }
        let constant =
            |id: &Option<Id>| self.tensors[(*id)?].constant.as_ref().map(Constant::array);
        let constants = &Vec::from_iter(inputs.iter().map(constant));
        if let Some(what) = (op.refuses)(&node, &ops::Inputs { dtypes: &dtypes, constants }) {
            self.refuse(format!("{} with {what}", op.name), &node.name);
        }
        if let ("CastLike", Some(&Some(dtype))) = (op.name, dtypes.get(1)) {
            node.attributes.push(("to", Attribute::Dtype(dtype)));
        }
        let is_supported = self.refusals == refusals;
        match op.name {
            "Constant" if is_supported => {
                return self.define(&raw.outputs[0], Tensor::of(value_of(&node)?)).map(|_| None);
            }
            "Identity" if is_supported => {
                return self.bind(&raw.outputs[0], inputs[0]).map(|()| None);
            }
            _ => {}
        }
        for (position, output) in raw.outputs.iter().enumerate() {
            let of_branch = node
                .bodies()
                .next()
                .map(|body| body.outputs.get(position).and_then(|&id| self.tensors[id].dtype));
            let dtype = of_branch
                .unwrap_or_else(|| ops::result_type(&node, position, &dtypes))
                .filter(|_| is_supported);
            let id = self.define(output, Tensor { dtype, ..Tensor::default() })?;
            node.outputs.push((!output.is_empty()).then_some(id));
        }
        Ok(Some(node))
    }
}

/// That of a `Constant` node.
fn value_of(node: &Node) -> Result<Constant> {
    let array = match &node.attributes[..] {
        [(_, Attribute::Float(number))] => Array::new(&[*number], &[]),
        [(_, Attribute::Int(number))] => Array::new(&[*number], &[]),
        [(_, Attribute::Floats(all))] => Array::new(all, &[all.len()]),
        [(_, Attribute::Ints(all))] => Array::new(all, &[all.len()]),
        _ => invalid!("Constant node {:?} must have one value", node.name),
    };
    Ok(array?.into())
}
