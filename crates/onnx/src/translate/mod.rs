//! A model's nodes as the backend's ops, for one set of input shapes.

mod call;

pub use call::{Call, Shape, axis, size};
use smallvec::SmallVec;
use unsnag::Executor;
use unsnag_backend::{Array, ArrayView, Constant, Device, Dtype, Graph, Trace, Value, Workspace};

use crate::Error;
use crate::error::{Result, invalid};
use crate::file::tensors::elements;
use crate::node::{Id, Node};

pub type Ints = SmallVec<[i64; 4]>;

/// A few integers or booleans, such as a shape. Arithmetic on these is done at once, and never enters the graph.
#[derive(Clone)]
pub struct Small {
    pub dtype: Dtype,
    /// Otherwise it has one axis.
    pub is_scalar: bool,
    pub values: Ints,
}

impl Small {
    pub const MAX_LEN: usize = 64;

    pub fn to_array(&self) -> Result<Array> {
        let shape = [self.values.len()];
        Ok(ArrayView::new(&self.values, &shape[usize::from(self.is_scalar)..])?.cast(self.dtype)?)
    }
}

/// What is known of a tensor.
#[derive(Clone, Default)]
pub enum Item {
    /// It is not yet made, or no longer needed.
    #[default]
    Missing,
    Small(Small),
    Constant(Constant),
    Value(Value),
}

impl Item {
    pub fn of(constant: Constant) -> Result<Self> {
        let array = constant.array();
        Ok(match (array.dtype(), array.shape()) {
            (
                dtype @ (Dtype::I64 | Dtype::I32 | Dtype::Bool),
                shape @ ([] | [..=Small::MAX_LEN]),
            ) => Self::Small(Small {
                dtype,
                is_scalar: shape.is_empty(),
                values: elements(&array.view())?.into(),
            }),
            _ => Self::Constant(constant),
        })
    }

    pub fn to_constant(&self) -> Result<Option<Constant>> {
        Ok(match self {
            Self::Small(small) => Some(small.to_array()?.into()),
            Self::Constant(constant) => Some(constant.clone()),
            Self::Missing | Self::Value(_) => None,
        })
    }
}

/// What it takes to run a part of the graph whose values are needed to go on.
pub struct Runner<'a> {
    pub device: &'a Device,
    pub executor: &'a dyn Executor,
    pub workspace: &'a mut Workspace,
    pub trace: Option<&'a Trace>,
}

pub struct Translator<'a> {
    pub graph: Graph,
    pub items: Vec<Item>,
    /// How many uses of each tensor are still to come.
    pub uses: Vec<u32>,
    pub feeds: Vec<(Value, ArrayView<'a>)>,
    pub runner: Runner<'a>,
    /// Whether the graph holds only for these inputs, and not for all of their shapes.
    pub depends_on_data: bool,
}

impl<'a> Translator<'a> {
    pub fn new(items: Vec<Item>, uses: Vec<u32>, runner: Runner<'a>) -> Self {
        Self {
            graph: Graph::simplifying(),
            items,
            uses,
            feeds: Vec::new(),
            runner,
            depends_on_data: false,
        }
    }

    pub fn nodes<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Node>) -> Result<()> {
        for node in nodes {
            self.node(node)?;
            self.release_inputs(node);
        }
        Ok(())
    }

    pub fn node(&mut self, node: &Node) -> Result<()> {
        let mut call = Call { translator: self, node };
        let outcome = match (node.op.on_small)(&call) {
            Some(small) => call.set_item(0, Item::Small(small)),
            None => (node.op.translate)(&mut call).and_then(|first| call.set(0, first)),
        };
        outcome.map_err(|error| match error {
            Error::Node { .. } => error,
            _ if error.is_cancelled() || error.is_out_of_memory() => error,
            _ => {
                Error::Node { name: node.name.clone(), op: node.op.name, cause: error.to_string() }
            }
        })
    }

    pub fn release_inputs(&mut self, node: &Node) {
        for &id in node.inputs.iter().flatten() {
            self.uses[id] -= 1;
            if self.uses[id] == 0 {
                self.items[id] = Item::Missing;
            }
        }
    }

    pub fn value(&mut self, id: Id) -> Result<Value> {
        match &self.items[id] {
            Item::Value(value) => Ok(*value),
            item => match item.to_constant()? {
                Some(constant) => Ok(self.graph.shared_constant(&constant)),
                None => invalid!("it needs a tensor that no node has made"),
            },
        }
    }

    /// A tensor's elements. If they follow from the inputs, the graph is run as far as it has come.
    pub fn known(&mut self, id: Id) -> Result<Constant> {
        if let Some(constant) = self.items[id].to_constant()? {
            return Ok(constant);
        }
        let (wanted, mut kept) = (self.value(id)?, Vec::new());
        let is_fed = self.feeds.iter().find(|feed| feed.0 == wanted);
        self.depends_on_data |= !self.graph.is_fixed(wanted)?;
        let array = match is_fed {
            Some((_, given)) => given.to_array()?,
            None => {
                if !self.graph.is_fixed(wanted)? {
                    kept.extend(self.items.iter().filter_map(|item| {
                        if let Item::Value(value) = item { Some(*value) } else { None }
                    }));
                }
                let Runner { device, executor, workspace, trace } = &mut self.runner;
                self.graph.settle(wanted, &kept, |graph, outputs| {
                    device.compile_shared(graph, outputs)?.run_on(
                        *executor,
                        workspace,
                        &self.feeds,
                        *trace,
                    )
                })?
            }
        };
        let constant = Constant::keeping_packed(array);
        self.items[id] = Item::of(constant.clone())?;
        Ok(constant)
    }
}
