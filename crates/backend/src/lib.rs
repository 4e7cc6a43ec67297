//! Graphs of tensor operations, with gradients, compiled to a plan that runs on [`unsnag`].
//!
//! A [`Device`] has the threads and owns the [`Parameter`]s. A [`Graph`] describes a computation,
//! and checks shapes as it is built. A [`Plan`] runs it any number of times in memory that was set
//! aside when it was compiled, with the same bits at any thread count.
//!
//! ```
//! use unsnag::{Tensor, View};
//! use unsnag_backend::{Device, Graph, Optimizer};
//!
//! let device = Device::builder().threads(2).build()?;
//! let weights = device.parameter("weights", Tensor::zeros(&[2, 2])?)?;
//!
//! let mut graph = Graph::new();
//! let points = graph.input("points", &[2, 2])?;
//! let classes = graph.input("classes", &[2, 2])?;
//! let weights = graph.parameter(&weights);
//! let logits = graph.matmul(points, weights)?;
//! let loss = graph.softmax_cross_entropy(logits, classes)?;
//! let step = graph.minimize(loss, Optimizer::sgd(1.0))?;
//! let mut plan = device.compile(&graph, &[step])?;
//!
//! let data = View::new(&[1.0, 0.0, 0.0, 1.0], &[2, 2])?;
//! let mut losses = Vec::new();
//! for _ in 0..20 {
//!     let outputs = plan.run(&[(points, data.clone()), (classes, data.clone())])?;
//!     losses.extend(outputs[0].iter());
//! }
//! assert!(losses[19] < losses[0] / 4.0);
//! # Ok::<(), unsnag_backend::Error>(())
//! ```

mod array;
mod cache;
mod checkpoint;
mod compile;
mod constant;
mod device;
mod dtype;
mod error;
mod fair_lock;
mod function;
mod graph;
mod kernels;
mod memory;
mod op;
mod optimizer;
mod order;
mod parameter;
mod parameter_lock;
mod plan;
mod pooling;
mod process;
mod recycling;
mod shared;
mod slot;
mod step;
mod trace;
mod wave;
mod window;

pub use array::{Array, ArrayView};
pub use cache::KeyValueCache;
pub use checkpoint::Checkpoint;
pub use constant::Constant;
pub use device::{Device, DeviceBuilder};
pub use dtype::{Dtype, Scalar};
pub use error::Error;
pub use function::{Function, Operator};
pub use graph::{Attention, Border, Graph, Interpolation, Moments, Quantized, Resampling, Value};
pub use memory::Memory;
pub use optimizer::Optimizer;
pub use parameter::Parameter;
pub use plan::Plan;
pub use shared::{SharedPlan, Workspace};
pub use trace::Trace;
pub use window::Window;
