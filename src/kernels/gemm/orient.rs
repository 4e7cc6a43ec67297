//! Which factor's axes the vectors run along, by a rough count of the cycles each way.

use super::axes::{A, Axes, B, C};
use super::product::{Product, Source};
use super::routines::Routines;
use crate::tensor::Real;

/// Whether C's strides stand, or will be made to suit the factors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Fixed,
    Free,
}

/// One way to look at a product: as it is, or as its transpose.
struct Way<'a> {
    m: &'a Axes,
    n: &'a Axes,
    k: &'a Axes,
    a: usize,
    b: usize,
    unit: isize,
    placement: Placement,
}

impl Way<'_> {
    /// A rough count of the cycles.
    fn cost<T: Real>(&self, routines: &Routines<T>) -> f32 {
        let Self { m, n, k, a, b, unit, placement } = *self;
        let lanes = routines.lanes;
        let [rows, columns, terms] = [m.len(), n.len() * unit as usize, k.len() * unit as usize];
        let strips = columns.div_ceil(lanes);
        let vectors = |count: usize| count as f32 / lanes as f32;
        // Cycles to move one vector between scratch and an operand that is contiguous along the
        // vectors, across them, or neither.
        let moving = |along: &Axes, across: &Axes, operand| match () {
            () if along.len() == 1
                || along.unit_extent(operand, unit) * 4 >= lanes.min(along.len())
                    && along.unit_extent(operand, unit) > 1 =>
            {
                1.5
            }
            () if unit == 1 && across.unit_extent(operand, 1) >= 4 => 7.0,
            () => 1.5 * lanes as f32,
        };
        let a_is_in_place = k.unit_extent(a, unit) >= k.len().min(lanes);
        let c_follows_vectors = n.len() == 1 || n.unit_extent(C, unit) > 1;
        let writing = match placement {
            Placement::Free if c_follows_vectors && n.crosses(b, C, unit) => {
                1.5 + 5.5 * (terms as f32 / rows as f32).min(1.0)
            }
            Placement::Free if c_follows_vectors => 1.5,
            Placement::Free => 7.0,
            Placement::Fixed if c_follows_vectors => 0.0,
            Placement::Fixed => moving(n, m, C),
        };
        let per_row = match suits_dots(routines, unit, columns, terms) && a_is_in_place {
            true => dots_cycles(columns, terms, lanes),
            false => tile_cycles(strips, terms),
        };
        rows as f32 * per_row
            + terms as f32 * strips as f32 * moving(n, k, b)
            + if a_is_in_place { 0.0 } else { terms as f32 * vectors(rows) * moving(m, k, a) }
            + rows as f32 * strips as f32 * writing
    }
}

/// For one row. A tile one vector wide is bound by its loads, not its arithmetic.
fn tile_cycles(strips: usize, terms: usize) -> f32 {
    (terms + 4) as f32 * if strips == 1 { 0.65 } else { 0.5 * strips as f32 }
}

fn dots_cycles(columns: usize, terms: usize, lanes: usize) -> f32 {
    columns as f32 * (0.6 * terms.div_ceil(lanes) as f32 + 5.0)
}

#[inline]
pub fn suits_dots<T: Real>(
    routines: &Routines<T>,
    unit: isize,
    columns: usize,
    terms: usize,
) -> bool {
    let lanes = routines.lanes;
    unit == 1 && columns < lanes && dots_cycles(columns, terms, lanes) < tile_cycles(1, terms)
}

/// Of one item of the batch.
pub fn cycles<T: Real>(
    product @ Product { m, n, k, .. }: &Product<T>,
    routines: &Routines<T>,
) -> f32 {
    Way { m, n, k, a: A, b: B, unit: product.unit(), placement: Placement::Fixed }.cost(routines)
}

/// Transposes the product if that is cheaper, and orders the axes of each dimension.
#[inline]
pub fn orient<T: Real>(product: &mut Product<T>, routines: &Routines<T>, placement: Placement) {
    let Product { m, n, k, .. } = &*product;
    let unit = product.unit();
    let plain = Way { m, n, k, a: A, b: B, unit, placement };
    let transposed = Way { m: n, n: m, a: B, b: A, ..plain };
    // A tie goes to the product as it was given.
    if product.source == Source::Strided && transposed.cost(routines) < 0.98 * plain.cost(routines)
    {
        product.transpose();
    }
    let Product { batch, m, n, k, source, .. } = product;
    let is_contiguous = |axes: &Axes, operand| axes.unit_extent(operand, unit) > 1;
    // Where B and C cross, the smaller of the two is the one to transpose.
    let columns_follow_c = is_contiguous(n, C)
        && (placement == Placement::Fixed || m.len() > k.len() || !is_contiguous(n, B));
    let rows_follow_c = is_contiguous(m, C) && placement == Placement::Fixed;
    batch.arrange(C);
    n.arrange(if columns_follow_c { C } else { B });
    m.arrange(if rows_follow_c { C } else { A });
    k.arrange(if is_contiguous(k, A) && *source == Source::Strided { A } else { B });
}
