//! Random uses of the library. Each panics if a result is wrong.
//!
//! Those that take only [`Dice`](crate::Dice) draw their own sizes, for the soak and the fuzzers.
//! The others let a test give the sizes that reach some route of the engine, and draw the rest.

pub mod conv;
pub mod einsum;
#[cfg(feature = "graph")]
pub mod graph;
#[cfg(feature = "graph")]
mod graph_ops;
#[cfg(feature = "onnx")]
pub mod model;
pub mod narrow;
pub mod product;
pub mod program;
