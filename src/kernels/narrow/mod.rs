//! Products with weights of fewer bits. `docs/narrow.md` defines each form.

mod blocks;
mod first_use;
mod halves;
mod integers;
mod quantizer;
#[cfg(test)]
mod tests;

pub use blocks::{Activations, BlockFormat, QuantizedMatrix};
pub use halves::Half;
pub(super) use halves::{pack_halves, raw_halves};
pub use integers::{Byte, IntegerMatmul, PackedIntegers};
pub use quantizer::ZeroPoints;
