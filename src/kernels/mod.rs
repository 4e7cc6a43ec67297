//! The kernels. They know threads only as an [`Executor`](crate::Executor).

mod activation;
mod ambient;
mod contract;
mod conv;
pub(crate) mod float_modes;
mod gemm;
mod matmul;
mod options;
mod packed;
mod simd;
mod space;
#[cfg(test)]
pub(crate) mod tests;

pub use activation::Activation;
pub use contract::{Contract, copy_into};
pub(crate) use contract::{reduce, scratch};
pub use conv::{Conv, PackedFilter, Padding};
pub(crate) use gemm::MAX_MULTIPLICATIONS;
pub use gemm::Scratch;
pub use matmul::Matmul;
pub use packed::PackedMatrix;
pub use simd::Isa;
pub use space::ScratchSpace;
