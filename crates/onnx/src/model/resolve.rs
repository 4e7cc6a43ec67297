//! Gives tensors their numbers and types, expands functions, and notes all that is unsupported.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use prost::Message;
use unsnag_backend::{Array, Constant, Dtype};

use super::{Tensor, name_of, order};
use crate::error::{Result, invalid};
use crate::file::{proto, tensors};
use crate::node::{Attribute, Body, Id, Node};
use crate::ops::{self, Op};

/// Those that have ops, each with the newest version whose meanings are known.
const DOMAINS: [(&str, i64); 2] = [("", 29), ("com.microsoft", 1)];
/// Of subgraphs and functions within each other.
const MAX_DEPTH: usize = 32;
/// Of all the copies of functions, so that a small file cannot expand without end.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

pub struct Resolver<'a> {
    functions: HashMap<[&'a str; 3], &'a proto::Function>,
    folder: Option<&'a Path>,
    /// From the outermost graph of the function in hand. An input that its caller left out has no tensor.
    scopes: Vec<HashMap<String, Option<Id>>>,
    expanded_bytes: usize,
    refusals: usize,
    pub tensors: Vec<Tensor>,
    pub ops: BTreeMap<String, usize>,
    pub unsupported: BTreeMap<String, Vec<String>>,
}

/// What holds for the nodes of one function, or of the model.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Of each of the [`DOMAINS`].
    versions: [Option<i64>; 2],
    /// The caller's attributes, or else the function's defaults.
    arguments: Option<&'a HashMap<&'a str, &'a proto::Attribute>>,
    /// Goes before the names of nodes.
    prefix: &'a str,
    depth: usize,
}

impl Context<'_> {
    pub fn of_model(opsets: &[proto::Opset]) -> Self {
        Self { versions: [None; 2], arguments: None, prefix: "", depth: 0 }.importing(opsets)
    }

    fn importing(self, opsets: &[proto::Opset]) -> Self {
        let version = |at: usize| {
            opsets.iter().find(|it| domain(&it.domain) == DOMAINS[at].0).map(|it| it.version)
        };
        Self { versions: [0, 1].map(|at| version(at).or(self.versions[at])), ..self }
    }

    pub fn deeper(self) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            invalid!("the model's functions and subgraphs are nested more than {MAX_DEPTH} deep");
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// The caller's attribute in place of one that refers to it.
    fn substituted(&self, attribute: proto::Attribute) -> Option<proto::Attribute> {
        if attribute.reference.is_empty() {
            return Some(attribute);
        }
        let given = *self.arguments?.get(attribute.reference.as_str())?;
        Some(proto::Attribute { name: attribute.name, reference: String::new(), ..given.clone() })
    }
}

/// Names are copied into each message and each plan, so a long one keeps only its end.
fn shortened(name: &str) -> String {
    const MAX_CHARACTERS: usize = 200;
    name.char_indices()
        .nth_back(MAX_CHARACTERS)
        .map_or(name.into(), |(start, _)| format!("…{}", &name[start..]))
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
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

    fn bind(&mut self, name: &str, id: Option<Id>) -> Result<()> {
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

    fn find(&self, name: &str, user: &str) -> Result<Option<Id>> {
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

    fn nodes(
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

    /// The value of a node that is a tensor, or that casts one `f64` to `f32`, as exporters do with Python's numbers.
    fn as_constant(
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

    fn count_expansion(&mut self, bytes: usize) -> Result<()> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            invalid!("the model's functions expand to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
        }
        Ok(())
    }

    fn expand(
        &mut self,
        function: &proto::Function,
        call: &proto::Node,
        inputs: &[Option<Id>],
        outer: &Context<'_>,
        into: &mut Vec<Node>,
    ) -> Result<()> {
        self.count_expansion(function.encoded_len() + 64)?;
        if inputs.len() > function.inputs.len() || call.outputs.len() > function.outputs.len() {
            invalid!(
                "node {:?} has more inputs or outputs than function {:?}",
                name_of(call),
                function.name
            );
        }
        let arguments = function
            .defaults
            .iter()
            .chain(&call.attributes)
            .map(|it| (it.name.as_str(), it))
            .collect();
        let context =
            Context { arguments: Some(&arguments), ..outer.deeper()?.importing(&function.opsets) };
        let given = inputs.iter().copied().chain(std::iter::repeat(None));
        let callers = std::mem::replace(
            &mut self.scopes,
            vec![function.inputs.iter().cloned().zip(given).collect()],
        );
        self.nodes(function.nodes.clone(), &context, into)?;
        let results = function
            .outputs
            .iter()
            .map(|output| self.find(output, &function.name))
            .collect::<Result<Vec<_>>>()?;
        self.scopes = callers;
        call.outputs.iter().zip(results).try_for_each(|(name, id)| self.bind(name, id))
    }

    /// There is none if it only names a constant, or another tensor.
    fn node(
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
        if let Some(what) = (op.refuses)(&node, &dtypes) {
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
