//! The one engine behind every product. `docs/engine.md` explains the design.
//!
//! A [`Product`] says what to compute. `plan` turns it into a route, and `driver` has each route's
//! loop nest, which packs operands with `pack` and computes with the micro-kernels in `ukernel`.
//! Call all of it in the default floating-point modes.

pub mod coded;
mod driver;
mod form;
mod operands;
mod order;
mod pack;
mod plan;
mod product;
mod ukernel;
mod widening;

pub use driver::Region;
pub use form::{Coded, Form, Piece};
pub use operands::Operands;
pub use order::BLOCK;
pub use pack::{PanelFormat, Stage};
pub use product::{MAX_MULTIPLICATIONS, Product, Regions, is_countable};
pub use ukernel::{
    Bias, Conjugate, DEPTHWISE_WIDTH, Depthwise, Epilogue, InputLine, Residual, Run, lines_that_fit,
};
pub use widening::Widening;

use super::runtime::{self, Dispatcher, Scratch};
use crate::Executor;
use crate::tensor::{Error, Real, compiled_here};
use plan::Machine;
pub use plan::{Why, require};

type Entry<T> = unsafe fn(&mut Product, &Operands<T>, &Dispatcher<'_>) -> Result<(), Error>;
type RegionsEntry<T> =
    unsafe fn(&mut Product, &Operands<T>, &[Region], &dyn Executor) -> Result<(), Error>;

/// Computes a product that has no regions.
///
/// # Safety
/// The operands must be valid for it, as [`Operands`] says.
#[inline]
pub unsafe fn run<T: Real>(
    product: &mut Product,
    operands: &Operands<T>,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let run = compiled_here!(T, driver::run, Entry<T>);
    // SAFETY: the caller promises valid operands.
    unsafe { run(product, operands, &Dispatcher::new(executor)) }
}

/// The same for one that has. Only a program that calls this links the kernels for regions.
///
/// # Safety
/// The operands must be valid for each region's rows and runs, and the regions be as the product says.
pub unsafe fn run_in_regions<T: Real>(
    product: &mut Product,
    operands: &Operands<T>,
    regions: &[Region],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let run = compiled_here!(T, driver::run_in_regions, RegionsEntry<T>);
    // SAFETY: the caller promises valid operands and regions.
    unsafe { run(product, operands, regions, executor) }
}

/// The most that computing it takes on any one thread, wherever its operands are.
pub fn scratch<T: Real>(product: &mut Product) -> Scratch {
    // Factors that start on a cache line may need less.
    product.line_offsets = None;
    compiled_here!(T, driver::scratch::<T>, fn(&mut Product) -> Scratch)(product)
}

/// Prints the product's route, if `UNSNAG_VERBOSE` is set.
#[inline]
pub fn announce(call: &str, product: &Product) {
    if runtime::is_verbose() {
        let machine = Machine::current(product.real_bytes);
        runtime::report(format_args!("{call} {}", plan::route(&mut product.clone(), machine)));
    }
}

/// How to pack a real B of this size, once, for many products.
pub fn panel_format(real_bytes: usize, terms: usize, columns: usize) -> PanelFormat {
    PanelFormat::stored(Machine::current(real_bytes).tile_for(columns).width, terms)
}
