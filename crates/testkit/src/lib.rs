//! What the tests, the soak and the fuzzers share: random [`trials`] of the library, each checked
//! against an oracle.
//!
//! A trial takes every choice from [`Dice`], so it does not matter whether the bytes come from a
//! fuzzer, from the soak's seed, or from a test's [`cases`].

mod cases;
mod deadline;
mod dice;
mod executors;
mod guarded;
mod halves;
mod number;
#[cfg(feature = "onnx")]
pub mod onnx;
mod operand;
mod oracle;
mod order;
pub mod trials;

pub use cases::{cases, cases_of, fingerprint};
pub use deadline::{deadline, eventually};
pub use dice::Dice;
pub use executors::Pretender;
pub use number::Number;
