//! From a file's messages to a checked graph.

mod attributes;
mod context;
mod functions;
mod nodes;
mod order;
mod resolve;

use std::collections::BTreeMap;
use std::path::Path;

use resolve::Resolver;
use unsnag_backend::{Constant, Dtype};

use crate::error::{Result, invalid};
use crate::file::{self, proto, tensors};
use crate::node::{Body, Id};
use crate::{Dim, Port, Unsupported};

/// What a model has, as [`inspect`] finds it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// Those that a run must be given, if they have a type that is supported.
    pub inputs: Vec<Port>,
    /// Its outputs, likewise.
    pub outputs: Vec<Port>,
    /// How many nodes it has of each op, with its functions expanded.
    pub ops: BTreeMap<String, usize>,
    /// What its maker noted of it, such as the names of its classes.
    pub metadata: BTreeMap<String, String>,
    /// All that would make loading refuse it.
    pub unsupported: Vec<Unsupported>,
}

/// Describes a model, also one that cannot be run.
///
/// # Errors
/// If a file cannot be read, or the model is damaged.
pub fn inspect(path: impl AsRef<Path>) -> Result<Summary> {
    let path = path.as_ref();
    Ok(Model::new(file::read(path)?, Some(folder_of(path)))?.summary)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// It may run only if its summary has nothing unsupported.
pub struct Model {
    pub summary: Summary,
    pub inputs: Vec<Id>,
    pub body: Body,
    pub tensors: Vec<Tensor>,
}

#[derive(Default)]
pub struct Tensor {
    /// There is none if it comes from something unsupported.
    pub dtype: Option<Dtype>,
    pub constant: Option<Constant>,
    /// For a constant of an unsupported type, that type's name, and what a cast to `f32` would give if that is known.
    pub foreign: Option<(String, Option<Constant>)>,
}

impl Tensor {
    fn of(constant: Constant) -> Self {
        Self { dtype: Some(constant.array().dtype()), constant: Some(constant), foreign: None }
    }
}

impl Model {
    /// `folder` is where external data may lie.
    pub fn new(model: proto::Model, folder: Option<&Path>) -> Result<Self> {
        let proto::Model { graph, opsets, metadata, functions } = model;
        let (mut graph, mut resolver) =
            (graph.unwrap_or_default(), Resolver::new(&functions, folder));
        let (mut summary, mut inputs) = (Summary::default(), Vec::new());
        // Old models list their weights as inputs too.
        let weights: std::collections::HashSet<_> =
            graph.initializers.iter().map(|it| it.name.clone()).collect();
        for input in graph.inputs.drain(..).filter(|input| !weights.contains(&input.name)) {
            let port = port(&input, None, &mut resolver);
            inputs.push(resolver.define(
                &input.name,
                Tensor { dtype: port.as_ref().map(|it| it.dtype), ..Tensor::default() },
            )?);
            summary.inputs.extend(port);
        }
        let outputs = graph.outputs.clone();
        let body = resolver.graph(graph, &context::Context::of_model(&opsets))?;
        for (output, &id) in outputs.iter().zip(&body.outputs) {
            let made = resolver.tensors[id].dtype;
            let Some(port) = port(output, made, &mut resolver) else { continue };
            if let Some(made) = made.filter(|made| made.widened() != port.dtype.widened()) {
                invalid!(
                    "output {:?} is declared as {}, but the graph makes {made}",
                    port.name,
                    port.dtype
                );
            }
            summary.outputs.push(port);
        }
        let Resolver { tensors, ops, unsupported, .. } = resolver;
        summary.ops = ops;
        summary.metadata = metadata.into_iter().map(|entry| (entry.key, entry.value)).collect();
        summary.unsupported =
            unsupported.into_iter().map(|(what, places)| Unsupported { what, places }).collect();
        Ok(Self { summary, inputs, body, tensors })
    }
}

/// `made` is the type of an output, which the model need not declare.
fn port(info: &proto::ValueInfo, made: Option<Dtype>, resolver: &mut Resolver<'_>) -> Option<Port> {
    let (name, tensor) = (&info.name, info.kind.as_ref().and_then(|kind| kind.tensor.as_ref()));
    let dtype = match (tensor.map(|it| it.dtype), made) {
        (None | Some(0), Some(made)) => Ok(made),
        (None, None) => Err("sequence, map or optional".into()),
        (Some(number), _) => tensors::dtype(number.into()),
    };
    let dtype = dtype.map_err(|dtype| resolver.refuse(format!("the type {dtype}"), name)).ok()?;
    let dim = |dim: &proto::Dim| match dim.len.map(usize::try_from) {
        Some(Ok(len)) => Dim::Fixed(len),
        _ if dim.name.is_empty() => Dim::Unknown,
        _ => Dim::Named(dim.name.clone()),
    };
    let shape =
        tensor.and_then(|it| it.shape.as_ref()).map(|shape| shape.dims.iter().map(dim).collect());
    Some(Port { name: name.clone(), dtype, shape })
}

fn name_of(node: &proto::Node) -> &str {
    [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty()).unwrap_or(&node.op)
}
