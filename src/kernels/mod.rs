//! The kernels. They know threads only as an [`Executor`](crate::Executor).

mod activation;
mod axes;
mod contract;
mod conv;
mod copy;
mod cut;
mod gemm;
mod matmul;
mod narrow;
mod operand;
mod options;
mod packed;
mod pieces;
mod runtime;
mod simd;
mod slide;
mod tuning;

pub use activation::Activation;
pub use contract::Contract;
pub(crate) use contract::{reduce, scratch};
pub use conv::{Conv, PackedFilter, Padding};
pub use copy::copy_into;
pub(crate) use gemm::MAX_MULTIPLICATIONS;
pub use matmul::Matmul;
pub use narrow::{
    Activations, BlockFormat, Byte, Half, IntegerMatmul, PackedIntegers, QuantizedMatrix,
    ZeroPoints,
};
pub use operand::Operand;
pub use packed::PackedMatrix;
pub(crate) use runtime::float_modes;
pub use runtime::{Scratch, ScratchSpace, for_each_on};
pub use simd::Isa;
