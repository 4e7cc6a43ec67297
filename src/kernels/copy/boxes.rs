//! Cuts the output's axes into boxes that lie in long runs in every large operand at once.

use smallvec::SmallVec;

use crate::kernels::axes::{A, Axes, Axis, B, C, Offsets, add};
use crate::kernels::pieces::{even_piece, next_piece};
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::VERY_FAR_BYTES;
use crate::kernels::tuning::copy::{CACHED_WEIGHT, RUN_START_BYTES};

/// An axis, and how much of it is in one box.
#[derive(Clone, Copy)]
struct Side {
    axis: Axis,
    extent: usize,
}

impl Side {
    fn boxes(&self) -> usize {
        self.axis.len.div_ceil(self.extent)
    }
}

pub struct Boxes {
    /// In the order in which boxes follow each other.
    sides: SmallVec<[Side; 8]>,
}

/// What a box does with its part of A or B, beyond reading it.
#[derive(Clone, Copy)]
pub struct Factor {
    /// For each element, where fetching one from memory costs 1.
    pub cost: f32,
    /// The most elements in the part. If there is such a limit, boxes that share a part follow each other.
    pub limit: Option<usize>,
}

impl Factor {
    pub const PLAIN: Self = Self { cost: 0.0, limit: None };
}

/// An operand's axes from its smallest stride up, as indices into the sides.
struct Traffic {
    sides: SmallVec<[usize; 16]>,
    index: usize,
    weight: f32,
}

impl Boxes {
    /// Grows a box up to `bytes` of C, whose elements are `unit` reals and `element` bytes wide.
    /// Each step doubles the side that saves most traffic.
    pub fn new<'a>(
        kept: impl Iterator<Item = &'a Axis>,
        summed: &Axes,
        unit: isize,
        element: usize,
        bytes: usize,
        factors: [Factor; 2],
    ) -> Self {
        let mut sides: SmallVec<[_; 8]> = kept.map(|&axis| Side { axis, extent: 1 }).collect();
        sides.sort_by_key(|side| side.axis.strides[C].unsigned_abs());
        let kept = sides.len();
        sides.extend(summed.iter().map(|&axis| Side { axis, extent: axis.len.max(1) }));
        let (unit, most) = (unit as usize, bytes / element);
        let operands = [A, B, C].map(|index| Traffic::new(&sides, index, element));
        let cost = |sides: &[Side]| {
            let outputs: usize = sides[..kept].iter().map(|side| side.extent).product();
            let moving: f32 = operands.iter().map(|it| it.cost(sides, unit, element)).sum();
            let using = [A, B].map(|it| factors[it].cost * operands[it].len(sides) as f32);
            (moving + using[A] + using[B]) / outputs as f32
        };
        let fits = |sides: &[Side]| {
            [A, B]
                .iter()
                .all(|&it| factors[it].limit.is_none_or(|most| operands[it].len(sides) <= most))
        };

        let mut outputs = 1;
        loop {
            let (before, mut best) = (cost(&sides), None::<(f32, usize, usize)>);
            for index in 0..kept {
                let Side { axis, extent } = sides[index];
                let grown = axis.len.min(2 * extent);
                if grown > extent && outputs / extent * grown <= most {
                    sides[index].extent = grown;
                    let saving = (before - cost(&sides)) * extent as f32 / (grown - extent) as f32;
                    if fits(&sides) {
                        best =
                            best.filter(|best| best.0 >= saving).or(Some((saving, index, grown)));
                    }
                    sides[index].extent = extent;
                }
            }
            let Some((_, index, grown)) = best else { break };
            outputs = outputs / std::mem::replace(&mut sides[index].extent, grown) * grown;
        }

        let is_shared =
            |it: &usize| sides.iter().any(|side| side.axis.strides[*it] == 0 && side.boxes() > 1);
        let limited = [A, B].into_iter().filter(|&it| factors[it].limit.is_some());
        let stays = limited.filter(is_shared).max_by_key(|&it| operands[it].len(&sides));
        sides.truncate(kept);
        sides.sort_by_key(|side| stays.is_some_and(|it| side.axis.strides[it] != 0));
        for Side { axis, extent } in &mut sides {
            let is_unit = axis.strides[..=C].contains(&(unit as isize));
            let multiple = if is_unit { (CACHE_LINE / element).min(*extent) } else { 1 };
            *extent = even_piece(axis.len, *extent, multiple).min(*extent);
        }
        Self { sides }
    }

    pub fn len(&self) -> usize {
        self.sides.iter().map(Side::boxes).product()
    }

    /// Where a box starts in each operand, and its axes.
    pub fn get(&self, mut index: usize) -> (Offsets, SmallVec<[Axis; 8]>) {
        // It wraps only for layouts that no memory could hold, which may be asked for their scratch.
        let mut origin = [0; 4];
        let axis = |&Side { axis, extent }: &Side| {
            let own = next_piece(&mut index, axis.len, extent);
            origin = add(origin, axis.scaled(own.start as isize).strides);
            Axis { len: own.len(), ..axis }
        };
        let axes = self.sides.iter().map(axis).collect();
        (origin, axes)
    }

    /// A box of each shape.
    pub fn corners(&self) -> Vec<usize> {
        let (mut corners, mut step) = (vec![0], 1);
        for side in &self.sides {
            if side.axis.len % side.extent != 0 {
                let last = (side.boxes() - 1) * step;
                corners = corners.iter().flat_map(|&corner| [corner, corner + last]).collect();
            }
            step *= side.boxes();
        }
        corners
    }
}

impl Traffic {
    fn new(all: &[Side], index: usize, element: usize) -> Self {
        let stride = |side: &usize| all[*side].axis.strides[index].unsigned_abs();
        let mut sides: SmallVec<[_; 16]> = (0..all.len()).filter(|side| stride(side) > 0).collect();
        sides.sort_by_key(stride);
        let bytes =
            sides.iter().map(|&side| all[side].axis.len).fold(element, usize::saturating_mul);
        Self { sides, index, weight: if bytes > VERY_FAR_BYTES { 1.0 } else { CACHED_WEIGHT } }
    }

    /// Of its part of one box.
    fn len(&self, all: &[Side]) -> usize {
        self.sides.iter().map(|&side| all[side].extent).fold(1, usize::saturating_mul)
    }

    /// Of moving its part of one box.
    fn cost(&self, all: &[Side], unit: usize, element: usize) -> f32 {
        let (mut elements, mut run) = (1.0, 1);
        for &side in &self.sides {
            let Side { axis, extent } = all[side];
            elements *= extent as f32;
            run *= if axis.strides[self.index].unsigned_abs() == run * unit { extent } else { 1 };
        }
        self.weight * elements * (1.0 + RUN_START_BYTES / (run * element) as f32)
    }
}
