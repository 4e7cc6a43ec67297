//! Runs ONNX models on [`unsnag_backend`].
//!
//! ```no_run
//! use unsnag_onnx::{ArrayView, Session};
//!
//! let session = Session::load("resnet50.onnx")?;
//! let pixels = vec![0.5f32; 3 * 224 * 224];
//! let outputs = session.run(&[("pixels", ArrayView::new(&pixels, &[1, 3, 224, 224])?)])?;
//! let logits = outputs[0].as_slice::<f32>()?;
//! # Ok::<(), unsnag_onnx::Error>(())
//! ```
//!
//! A [`Session`] compiles a plan when it first sees a set of input shapes, and keeps the latest. Any number of
//! threads can run it at once. With `f32` models, an input's result has the same bits alone, in any batch and padded
//! under a mask, at any thread count and on any CPU with FMA.

mod error;
mod file;
mod model;
mod node;
mod ops;
mod plans;
mod port;
mod prepare;
mod session;
mod translate;

pub use error::{Error, Unsupported};
pub use model::{Summary, inspect};
pub use port::{Dim, Port};
pub use session::{RunOptions, Session, SessionBuilder};
pub use unsnag_backend::{Array, ArrayView, Device, Dtype, Scalar, Trace};

/// Each op's name, how many inputs it needs and takes, and its attributes. It is for our own tests, and may change.
#[doc(hidden)]
pub fn signatures() -> impl Iterator<Item = (String, [usize; 2], &'static str)> {
    ops::all().map(|op| (format!("{}.{}", op.domain, op.name), op.inputs, op.attributes))
}
