//! Gives tensors their numbers, and notes all that is unsupported.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use prost::Message;
use unsnag_backend::Constant;

use super::context::{Context, domain};
use super::{Tensor, name_of, order};
use crate::error::{Result, invalid};
use crate::file::{proto, tensors};
use crate::node::{Body, Id, Node};
use crate::ops;

pub struct Resolver<'a> {
    functions: HashMap<[&'a str; 3], &'a proto::Function>,
    folder: Option<&'a Path>,
    /// From the outermost graph of the function in hand. An input that its caller left out has no tensor.
    pub scopes: Vec<HashMap<String, Option<Id>>>,
    pub expanded_bytes: usize,
    pub refusals: usize,
    pub tensors: Vec<Tensor>,
    pub ops: BTreeMap<String, usize>,
    pub unsupported: BTreeMap<String, Vec<String>>,
}

/// Names are copied into each message and each plan, so a long one keeps only its end.
fn shortened(name: &str) -> String {
    const MAX_CHARACTERS: usize = 200;
    name.char_indices()
        .nth_back(MAX_CHARACTERS)
        .map_or(name.into(), |(start, _)| format!("…{}", &name[start..]))
}

impl<'a> Resolver<'a> {
    pub fn new(functions: &'a [proto::Function], folder: Option<&'a Path>) -> Self {
        let functions =
            functions.iter().map(|it| ([domain(&it.domain), &it.name, &it.overload], it)).collect();
        let (tensors, ops, unsupported) = Default::default();
        Self {
            functions,
            folder,
            scopes: vec![HashMap::new()],
            expanded_bytes: 0,
            refusals: 0,
            tensors,
            ops,
            unsupported,
        }
    }

    pub fn refuse(&mut self, what: String, place: &str) {
        self.refusals += 1;
        self.unsupported.entry(what).or_default().push(shortened(place));
    }

    pub fn bind(&mut self, name: &str, id: Option<Id>) -> Result<()> {
        let scope = self.scopes.last_mut().expect("there is always a scope");
        if !name.is_empty() && scope.insert(name.into(), id).is_some() {
            invalid!("two tensors are named {name:?}");
        }
        Ok(())
    }

    pub fn define(&mut self, name: &str, tensor: Tensor) -> Result<Id> {
        self.tensors.push(tensor);
        self.bind(name, Some(self.tensors.len() - 1)).map(|()| self.tensors.len() - 1)
    }

    pub fn find(&self, name: &str, user: &str) -> Result<Option<Id>> {
        match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            None if name.is_empty() => Ok(None),
            None => invalid!("{user:?} needs the tensor {name:?}, which nothing makes"),
            Some(&id) => Ok(id),
        }
    }

    /// One of an unsupported type is refused only where it is used.
    pub fn constant(&mut self, tensor: proto::Tensor, context: &Context<'_>) -> Result<Tensor> {
        let read = match tensors::dtype(tensor.dtype.into()) {
            Ok(dtype) => {
                Tensor::of(Constant::keeping_packed(tensors::array(tensor, dtype, self.folder)?))
            }
            Err(dtype) => Tensor {
                foreign: Some((dtype, tensors::double_as_float(&tensor))),
                ..Tensor::default()
            },
        };
        self.count_expansion(
            read.constant
                .as_ref()
                .filter(|_| context.arguments.is_some())
                .map_or(0, Constant::bytes),
        )?;
        Ok(read)
    }

    fn refuse_if_foreign(&mut self, id: Id, place: &str) {
        if let Some((dtype, _)) = &self.tensors[id].foreign {
            self.refuse(format!("the type {dtype}"), place);
        }
    }

    /// In the innermost scope, which must have the graph's inputs.
    pub fn graph(&mut self, graph: proto::Graph, context: &Context<'_>) -> Result<Body> {
        for tensor in graph.initializers {
            let name = tensor.name.clone();
            let constant = self.constant(tensor, context)?;
            self.define(&name, constant)?;
        }
        for tensor in graph.sparse_initializers.into_iter().filter_map(|sparse| sparse.values) {
            self.refuse("a sparse tensor".into(), &tensor.name);
            self.define(&tensor.name, Tensor::default())?;
        }
        let mut body = Body::default();
        self.nodes(graph.nodes, context, &mut body.nodes)?;
        for output in &graph.outputs {
            let Some(id) = self.find(&output.name, "the graph's output")? else {
                invalid!("an output has no tensor")
            };
            self.refuse_if_foreign(id, &output.name);
            body.outputs.push(id);
        }
        Ok(body)
    }

    pub fn subgraph(&mut self, mut graph: proto::Graph, context: &Context<'_>) -> Result<Body> {
        self.scopes.push(HashMap::new());
        graph
            .inputs
            .drain(..)
            .try_for_each(|input| self.define(&input.name, Tensor::default()).map(drop))?;
        let body = self.graph(graph, &context.deeper()?);
        self.scopes.pop();
        body
    }

    pub fn nodes(
        &mut self,
        nodes: Vec<proto::Node>,
        context: &Context<'_>,
        into: &mut Vec<Node>,
    ) -> Result<()> {
        for mut node in order::sorted(nodes)? {
            let name = shortened(&format!("{}{}", context.prefix, name_of(&node)));
            self.count_expansion(context.arguments.map_or(0, |_| 64 + name.len()))?;
            let inputs = node
                .inputs
                .iter()
                .map(|input| self.find(input, &name))
                .collect::<Result<Vec<_>>>()?;
            let mut attributes = Vec::new();
            for attribute in node.attributes.drain(..) {
                let is_copy = !attribute.reference.is_empty();
                attributes.extend(context.substituted(attribute));
                self.count_expansion(
                    attributes.last().filter(|_| is_copy).map_or(0, Message::encoded_len),
                )?;
            }
            node.attributes = attributes;
            if let Some(constant) = self.as_constant(&mut node, &inputs, context)? {
                self.define(&node.outputs[0], constant)?;
                *self.ops.entry(node.op).or_default() += 1;
                continue;
            }
            let own = domain(&node.domain);
            let (op, function) =
                (ops::find(own, &node.op), self.functions.get(&[own, &node.op, &node.overload]));
            if let (None, Some(&function)) = (op, function) {
                self.expand(
                    function,
                    &node,
                    &inputs,
                    &Context { prefix: &format!("{name}/"), ..*context },
                    into,
                )?;
                continue;
            }
            inputs.iter().flatten().for_each(|&id| self.refuse_if_foreign(id, &name));
            let full_name =
                if own.is_empty() { node.op.clone() } else { format!("{own}.{}", node.op) };
            match op {
                Some(op) => into.extend(self.node(op, node, name, inputs, context)?),
                None => {
                    self.refuse(format!("the op {full_name:?}"), &name);
                    // Its subgraphs may have more to refuse.
                    for graph in node.attributes.into_iter().filter_map(|attribute| attribute.graph)
                    {
                        self.subgraph(*graph, context)?;
                    }
                    node.outputs
                        .iter()
                        .try_for_each(|output| self.define(output, Tensor::default()).map(drop))?;
                }
            }
            *self.ops.entry(full_name).or_default() += 1;
        }
        Ok(())
    }
}
