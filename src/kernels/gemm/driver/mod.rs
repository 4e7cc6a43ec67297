//! The loop nest of each route.

mod blocked;
mod direct;
mod macro_kernel;
mod regions;
mod small;
mod split;
mod staged;
mod write_c;

pub use macro_kernel::even_tiles;
pub use regions::{Region, run as run_in_regions};

use super::operands::Operands;
use super::plan::{Machine, Method, Route, route};
use super::product::Product;
use crate::kernels::runtime::{Dispatcher, Scratch};
use crate::kernels::simd::SimdReal;
use crate::tensor::Error;

/// `operands` are those of the user's call, also if the product is only a piece of that.
///
/// # Safety
/// They must be valid for the product, which has no regions.
pub unsafe fn run<T: SimdReal>(
    product: &mut Product,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    // SAFETY: the caller promises valid operands, and a route only changes which elements are called what.
    unsafe { follow(&route(product, Machine::current(size_of::<T>())), operands, dispatcher) }
}

/// # Safety
/// The operands must be valid for the route's product, and its machine have this CPU's instruction set.
#[inline]
unsafe fn follow<T: SimdReal>(
    route: &Route<'_>,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    // SAFETY: each driver needs what the caller promises, and the pieces of a valid product are valid.
    unsafe {
        match &route.method {
            Method::Empty => Ok(()),
            Method::Regions(_) => unreachable!("such a product comes with its list of regions"),
            Method::Small(plan) => small::run(route, plan, operands, dispatcher),
            Method::Squares(squares) => {
                let mut pieces = squares.pieces(route.product);
                let len = pieces.len();
                pieces.iter_mut().enumerate().try_for_each(|(index, piece)| {
                    let epilogue = operands.epilogue.for_pass(index, len);
                    run(piece, &Operands { epilogue, ..*operands }, dispatcher)
                })
            }
            Method::Split(plan) => split::run(route, plan, operands, dispatcher),
            Method::Direct(plan) => direct::run(route, plan, operands, dispatcher),
            Method::Staged(plan) => staged::run(route, plan, operands, dispatcher),
            Method::Blocked(plan) => blocked::run(route, plan, operands, dispatcher),
        }
    }
}

/// The most that [`run`] takes on any one thread.
pub fn scratch<T: SimdReal>(product: &mut Product) -> Scratch {
    let route = &route(product, Machine::current(size_of::<T>()));
    let none = Scratch::default();
    match &route.method {
        Method::Empty | Method::Regions(_) | Method::Small(_) => none,
        Method::Squares(squares) => {
            squares.pieces(route.product).iter_mut().map(scratch::<T>).fold(none, Scratch::max)
        }
        Method::Split(plan) => split::scratch::<T>(route, plan),
        Method::Direct(plan) => direct::scratch::<T>(route, plan),
        Method::Staged(plan) => staged::scratch::<T>(route, plan),
        Method::Blocked(plan) => blocked::scratch::<T>(route, plan),
    }
}
