//! The kernels. They know threads only as an [`Executor`](crate::Executor).

mod activation;
mod contract;
mod conv;
mod gemm;
mod matmul;
mod options;
mod packed;
mod simd;
#[cfg(test)]
pub(crate) mod tests;

pub use activation::Activation;
pub use contract::{Contract, copy};
pub(crate) use contract::{reduce, scratch};
pub use conv::{Conv, PackedFilter, Padding};
pub use gemm::Scratch;

pub use matmul::Matmul;
pub use packed::Packed;
pub use simd::Isa;
