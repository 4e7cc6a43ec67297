//! Turns a product into a route. Nothing here sees a pointer, a global or a number of threads.
//!
//! Only choices that leave the order of summation alone depend on caches or addresses.

mod blocked;
mod direct;
mod explain;
mod machine;
mod orient;
mod regions;
mod small;
mod split;
mod squares;
mod staged;
#[cfg(test)]
mod tests;
mod tiles;

pub use blocked::{Access, AccessB, Blocked};
pub use direct::Direct;
pub use machine::Machine;
pub use regions::{InRegions, RegionBlocks};
pub use small::Small;
pub use split::Split;
pub use squares::Squares;
pub use staged::{Staged, StagedBox};
pub use tiles::{Kernel, Tiles};

use super::product::{Level, Product};
use orient::Placement;

/// A reason, as a route prints it.
pub type Why = &'static str;

/// How a product is computed. Its `Display` gives the reasons.
pub struct Route<'a> {
    pub product: &'a Product,
    pub machine: Machine,
    pub method: Method,
    why_not_small: Option<Why>,
}

/// Each has its rule in the file of its name here, and its loop nest in `driver`.
pub enum Method {
    Empty,
    Regions(InRegions),
    Small(Small),
    Squares(Squares),
    Split(Split),
    Direct(Direct),
    Staged(Staged),
    Blocked(Blocked),
}

/// The first method that suits, in the order of [`Method`]. It puts the product in the form that the
/// method needs: perhaps transposed, and with its axes in order.
#[inline(always)]
pub fn route(product: &mut Product, machine: Machine) -> Route<'_> {
    let to = |method, why_not_small, product| Route { product, machine, method, why_not_small };
    match product.regions {
        _ if product.level != Level::Call => to(beyond_small(product, &machine), None, product),
        _ if product.outputs() == 0 => to(Method::Empty, None, product),
        Some(it) => to(Method::Regions(InRegions::new(product, it, &machine)), None, product),
        None => match Small::new(product, &machine) {
            Ok(small) => to(Method::Small(small), None, product),
            Err(why) => to(beyond_small(product, &machine), Some(why), product),
        },
    }
}

fn beyond_small(product: &mut Product, machine: &Machine) -> Method {
    let level = product.level;
    if level == Level::Call {
        if orient::is_column_major(product) {
            product.transpose();
        }
        orient::orient(product, machine, Placement::Fixed);
    }
    if level <= Level::Edge
        && let Some(squares) = Squares::new(product)
    {
        Method::Squares(squares)
    } else if level <= Level::Squares
        && let Some(split) = Split::new(product)
    {
        Method::Split(split)
    } else if level <= Level::Split
        && let Some(direct) = Direct::new(product, machine)
    {
        Method::Direct(direct)
    } else if level <= Level::Squares
        && let Some(staged) = Staged::new(product, machine)
    {
        Method::Staged(staged)
    } else {
        blocked::spell_out(product);
        Method::Blocked(Blocked::new(product, machine))
    }
}
