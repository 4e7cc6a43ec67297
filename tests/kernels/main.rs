//! Views, kernels and einsum through the public API, on each instruction set that the CPU has.
//!
//! Random tests run the trials of `unsnag-testkit`, with the same cases every time.
//! `UNSNAG_TEST_CASES` and `UNSNAG_TEST_SEED` ask for more or others, and a failure prints the
//! settings that replay it.

mod ambient;
mod bits;
mod contract;
mod conv;
mod dense;
mod einsum;
mod epilogue;
mod executors;
mod instruction_sets;
mod matmul;
mod narrow;
mod verbose;
mod views;
