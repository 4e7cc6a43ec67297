//! The Rust that the races in Python call.

mod contraction;
mod convolution;
mod limits;
mod narrow;
#[path = "../../../support/probe.rs"]
mod probe;
