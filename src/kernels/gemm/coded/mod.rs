//! A B that is packed once in a narrow code, with the kernel that reads it. The blocked route knows it only as
//! a [`Coded`](super::Coded).

mod integers;
mod kernels;
mod panels;
mod prepare;

pub use integers::Integers;
pub use kernels::{Arithmetic, Dots, bf16_arithmetic, dequantizing, widening, widening_pairs};
pub use panels::Panels;

#[cfg(test)]
pub use super::ukernel::coded::{Chains, Dotted, Exact, InAmx, Kernel};
