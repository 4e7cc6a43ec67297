//! Turns a product into a route. Nothing here sees a pointer, a global or a number of threads.
//!
//! No choice changes the order of summation, but those in `squares` and `split` for sums over several axes.
//! Those do not see the machine.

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
pub use direct::{Chunks, Direct, Kernel, Reading};
pub use machine::Machine;
pub use regions::InRegions;
pub use small::Small;
pub use split::{Split, SplitBox};
pub use squares::Squares;
pub use staged::{Staged, StagedBox, Staging};
pub use tiles::Tiles;

use super::product::{Level, Product};
use orient::Placement;

/// A reason, as a route prints it.
pub type Why = &'static str;

#[inline(always)]
pub fn require(holds: bool, why: Why) -> Result<(), Why> {
    if holds { Ok(()) } else { Err(why) }
}

/// How a product is computed. Its `Display` gives the reasons.
pub struct Route<'a> {
    pub product: &'a Product,
    pub machine: Machine,
    pub method: Method,
    why_not_small: Option<Why>,
}

/// Each has its rule in the file of its name here, and its loop nest in `driver`.
#[expect(clippy::large_enum_variant, reason = "a box would cost each call an allocation")]
pub enum Method {
    Empty,
    Regions(InRegions),
    Small(Small),
    Squares(Squares),
    Split(Split),
    Staged(Staged),
    Direct(Direct),
    Blocked(Blocked),
}

/// The first method that suits, in the order of [`Method`]. It puts the product in the form that the
/// method needs: perhaps transposed, and with its axes in order.
#[inline(always)]
pub fn route(product: &mut Product, machine: Machine) -> Route<'_> {
    let to = |method, why_not_small, product| Route { product, machine, method, why_not_small };
    if product.level == Level::Call {
        if product.outputs() == 0 {
            return to(Method::Empty, None, product);
        }
        if let Some(regions) = product.regions {
            return to(Method::Regions(InRegions::new(product, regions, &machine)), None, product);
        }
        squares::order_terms(product);
        return match Small::new(product, &machine) {
            Ok(small) => to(Method::Small(small), None, product),
            Err(why) => to(beyond_small(product, &machine), Some(why), product),
        };
    }
    to(beyond_small(product, &machine), None, product)
}

fn beyond_small(product: &mut Product, machine: &Machine) -> Method {
    let level = product.level;
    if level <= Level::Edge
        && let Some(squares) = Squares::new(product)
    {
        return Method::Squares(squares);
    }
    if level <= Level::Squares
        && let Some(split) = Split::new(product)
    {
        return Method::Split(split);
    }
    if level != Level::Box {
        if orient::is_column_major(product) {
            product.transpose();
        }
        orient::orient(product, machine, Placement::Fixed);
    }
    let direct = Direct::new(product, machine);
    if level <= Level::Split
        && let Some(staged) = Staged::new(product, direct.as_ref(), machine)
    {
        return Method::Staged(staged);
    }
    direct.map_or_else(
        || {
            product.n.spell_out(product.unit, [0, 1, 1, 1]);
            Method::Blocked(Blocked::new(product, machine))
        },
        Method::Direct,
    )
}
