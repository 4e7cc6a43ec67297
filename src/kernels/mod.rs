//! The kernels. They know threads only as an [`Executor`](crate::Executor).

mod activation;
mod gemm;
mod matmul;
mod packed;
mod simd;
#[cfg(test)]
mod tests;

pub use activation::Activation;

pub use matmul::Matmul;
pub use packed::Packed;
pub use simd::Isa;
