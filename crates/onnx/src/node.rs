//! A model's graph, with names resolved and attributes checked.

use std::sync::Arc;

use smallvec::SmallVec;
use unsnag::{PackedFilter, PackedIntegers, PackedMatrix};
use unsnag_backend::{Constant, Dtype};

use crate::ops::Op;

/// The number of a tensor. Those of all subgraphs are counted together.
pub type Id = usize;

/// Nodes in an order that they can run in.
#[derive(Default)]
pub struct Body {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

pub struct Node {
    pub op: &'static Op,
    pub name: String,
    /// Of its domain's opset.
    pub version: i64,
    pub inputs: SmallVec<[Option<Id>; 3]>,
    pub outputs: SmallVec<[Option<Id>; 1]>,
    /// Each is one that the op takes, and of its kind.
    pub attributes: Vec<(&'static str, Attribute)>,
    /// They stand for the inputs that they were made from, which are then missing.
    pub weights: Option<Weights>,
}

pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Constant),
    Body(Body),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Dtype(Dtype),
}

#[derive(Clone)]
pub enum Weights {
    Matrix(Arc<PackedMatrix<f32>>),
    Filter(Arc<PackedFilter<f32>>),
    /// A filter's terms are its taps and then its channels, and `shape` is its own.
    Integers {
        packed: Arc<PackedIntegers>,
        shape: Vec<usize>,
        dequantizing: Option<Dequantizing>,
    },
}

/// For a product of floats whose factors were both dequantised. Its first input is then the integers.
#[derive(Clone)]
pub struct Dequantizing {
    pub zero_point: Constant,
    /// The products of both factors' scales: one, or one for each column.
    pub scales: Constant,
}

macro_rules! getters {
    ($($name:ident -> $type:ty { $variant:ident($it:ident) => $value:expr })*) => {$(
        pub fn $name(&self, name: &str) -> Option<$type> {
            match &self.attributes.iter().find(|it| it.0 == name)?.1 {
                Attribute::$variant($it) => Some($value),
                _ => None,
            }
        }
    )*};
}

impl Node {
    getters! {
        float -> f32 { Float(it) => *it }
        int -> i64 { Int(it) => *it }
        text -> &str { Text(it) => it }
        tensor -> &Constant { Tensor(it) => it }
        body -> &Body { Body(it) => it }
        floats -> &[f32] { Floats(it) => it }
        ints -> &[i64] { Ints(it) => it }
        texts -> &[String] { Texts(it) => it }
        dtype -> Dtype { Dtype(it) => *it }
    }

    /// An integer as a boolean, which is false if it is missing.
    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|it| it != 0)
    }

    pub fn input(&self, position: usize) -> Option<Id> {
        self.inputs.get(position).copied().flatten()
    }

    pub fn output(&self, position: usize) -> Option<Id> {
        self.outputs.get(position).copied().flatten()
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.attributes
            .iter()
            .filter_map(|it| if let Attribute::Body(body) = &it.1 { Some(body) } else { None })
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Body> {
        self.attributes
            .iter_mut()
            .filter_map(|it| if let Attribute::Body(body) = &mut it.1 { Some(body) } else { None })
    }

    /// Visits each use of a tensor by it and by its subgraphs.
    pub fn for_each_use(&self, visit: &mut dyn FnMut(Id)) {
        self.inputs.iter().flatten().for_each(|&id| visit(id));
        self.bodies().for_each(|body| body.for_each_use(visit));
    }
}

impl Body {
    pub fn for_each_use(&self, visit: &mut dyn FnMut(Id)) {
        self.nodes.iter().for_each(|node| node.for_each_use(visit));
        self.outputs.iter().for_each(|&id| visit(id));
    }

    /// Whether each node is on the way to these of so many tensors.
    pub fn needed_for(&self, wanted: impl Iterator<Item = Id>, tensors: usize) -> Vec<bool> {
        let (mut is_used, mut is_needed) = (vec![false; tensors], vec![false; self.nodes.len()]);
        wanted.for_each(|id| is_used[id] = true);
        for (node, is_needed) in self.nodes.iter().zip(&mut is_needed).rev() {
            *is_needed = node.outputs.iter().flatten().any(|&id| is_used[id]);
            if *is_needed {
                node.for_each_use(&mut |id| is_used[id] = true);
            }
        }
        is_needed
    }

    /// How often each of so many tensors is used.
    pub fn uses(&self, tensors: usize) -> Vec<u32> {
        let mut uses = vec![0; tensors];
        self.for_each_use(&mut |id| uses[id] += 1);
        uses
    }
}
