//! A thread pool whose waits cannot starve, and fast, reproducible tensor kernels on it.
//!
//! ```
//! use unsnag::{Matmul, Pool, Tensor};
//!
//! let pool = Pool::builder().threads(4).build()?;
//! let a = Tensor::from_fn(&[64, 32], |i| i as f32)?;
//! let b = Tensor::from_fn(&[32, 48], |i| 1.0 / (i + 1) as f32)?;
//!
//! // A short form allocates its result, and runs on the current pool.
//! let c = unsnag::matmul(&a, &b)?;
//!
//! // A builder writes into your memory, on your executor. The bits are the same on any.
//! let mut again = Tensor::zeros(&[64, 48])?;
//! Matmul::new(&a, &b).run(&pool, &mut again)?;
//! assert_eq!(c, again);
//!
//! // Kernels nest in tasks, and tasks in each other, at any depth.
//! let (left, right) = pool.join(|| unsnag::matmul(&a, &b), || unsnag::matmul(a.view().t(), &c));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | run closures in parallel | [`Pool`], or the free forms such as [`join`] and [`for_each`] |
//! | wait inside a task | [`Barrier`], [`Latch`], [`team`], [`blocking`] |
//! | stop work early | [`CancelToken`] |
//! | see why work has stalled | [`Pool::report`] |
//! | describe your data | [`View`], [`ViewMut`], [`Tensor`] |
//! | multiply | [`matmul`], [`Matmul`], [`PackedMatrix`] |
//! | multiply by weights of fewer bits | [`Half`], [`IntegerMatmul`], [`QuantizedMatrix`] |
//! | contract and permute tensors | [`contract`], [`Contract`], [`einsum()`], [`Einsum`], [`copy_into`] |
//! | convolve | [`conv`], [`Conv`], [`PackedFilter`] |
//! | use your own threads | [`Executor`], and with the feature `rayon`, `CurrentRayonPool` |
//!
//! The pool is also a crate of its own, `unsnag-pool`, for programs that need no tensors. Examples
//! that name an item as `unsnag_pool::join` work just as well with `unsnag::join`.

mod einsum;
mod executor;
mod kernels;
pub mod math;
mod ops;
mod tensor;

pub use einsum::{Einsum, EinsumBuilder, EinsumSpec, Label};
#[cfg(feature = "rayon")]
pub use executor::rayon::CurrentRayonPool;
pub use executor::{Executor, Serial};
pub use half::{bf16, f16};
pub use kernels::{
    Activation, Activations, BlockFormat, Byte, Contract, Conv, Half, IntegerMatmul, Isa, Matmul,
    Operand, PackedFilter, PackedIntegers, PackedMatrix, Padding, QuantizedMatrix, Scratch,
    ScratchSpace, ZeroPoints, copy_into, for_each_on,
};
pub use num_complex::Complex;
pub use ops::{contract, conv, einsum, matmul};
pub use tensor::{Element, Error, Layout, Stored, Tensor, View, ViewMut};
pub use unsnag_pool::{
    Barrier, BuildError, CancelToken, CurrentPool, Latch, LoopError, Member, Pool, PoolBuilder,
    Recoveries, Report, Scope, Task, TeamError, ThreadBudget, WaitError, blocking, for_each,
    for_each_chunk_mut, is_cancelled, join, map_reduce, scope, spawn, team, try_for_each,
    with_cancel, without_cancel,
};
