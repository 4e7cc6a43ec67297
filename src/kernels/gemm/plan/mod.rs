//! Turns a product into a route. Nothing here has a pointer, a side effect or a number of threads.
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

use std::borrow::Cow;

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
    /// Transposed, and with its axes in order, if the method needs that.
    pub product: Cow<'a, Product>,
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

/// The first method that suits, in the order of [`Method`].
#[inline]
pub fn route(product: &Product, machine: Machine) -> Route<'_> {
    let as_given =
        |method| Route { product: Cow::Borrowed(product), machine, method, why_not_small: None };
    if product.level != Level::Call {
        return beyond_small(Cow::Borrowed(product), machine, None);
    }
    if product.outputs() == 0 {
        return as_given(Method::Empty);
    }
    if let Some(regions) = product.regions {
        return as_given(Method::Regions(InRegions::new(product, regions, &machine)));
    }
    match Small::new(product, &machine) {
        Ok(small) => as_given(Method::Small(small)),
        Err(why) => {
            let mut product = product.clone();
            if orient::is_column_major(&product) {
                product.transpose();
            }
            orient::orient(&mut product, &machine, Placement::Fixed);
            beyond_small(Cow::Owned(product), machine, Some(why))
        }
    }
}

#[inline(always)]
fn beyond_small(
    mut product: Cow<'_, Product>,
    machine: Machine,
    why_not_small: Option<Why>,
) -> Route<'_> {
    let level = product.level;
    let method = if level <= Level::Edge
        && let Some(squares) = Squares::new(&product)
    {
        Method::Squares(squares)
    } else if level <= Level::Squares
        && let Some(split) = Split::new(&product)
    {
        Method::Split(split)
    } else if level <= Level::Split
        && let Some(direct) = Direct::new(&product, &machine)
    {
        Method::Direct(direct)
    } else if level <= Level::Squares
        && let Some(staged) = Staged::new(&product, &machine)
    {
        Method::Staged(staged)
    } else {
        if product.is_complex() {
            blocked::spell_out(product.to_mut());
        }
        Method::Blocked(Blocked::new(&product, &machine))
    };
    Route { product, machine, method, why_not_small }
}
