//! A range of one dimension of an operand, cut into strips of a vector's length.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::arena::{Arena, fill};
use super::axes::Axes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    Adjacent,
    /// Two runs of adjacent lanes, the first this long.
    Broken(u8),
    /// Every lane is the same element.
    Repeated,
    Irregular,
}

#[derive(Clone, Copy, Debug)]
pub struct Strip {
    /// Of the first lane.
    pub offset: isize,
    /// Only the last strip of a range has fewer lanes than a vector.
    pub len: usize,
    pub spacing: Spacing,
}

#[derive(Clone, Copy)]
pub struct Strips<'a> {
    pub strips: &'a [Strip],
    /// The offset of every lane. Empty if all are adjacent.
    pub lanes: &'a [isize],
}

impl Strips<'_> {
    #[inline]
    pub fn part(self, strips: Range<usize>, lanes: usize) -> Self {
        let lane = |strip: usize| self.lanes.len().min(strip * lanes);
        Self {
            lanes: &self.lanes[lane(strips.start)..lane(strips.end)],
            strips: &self.strips[strips],
        }
    }
}

/// Room for [`Strips`].
pub struct StripTable<'a> {
    strips: &'a mut [MaybeUninit<Strip>],
    lanes: &'a mut [MaybeUninit<isize>],
}

impl<'a> StripTable<'a> {
    /// For up to `len` indices of `axes` in `operand`.
    #[inline]
    pub fn new(
        arena: &mut Arena<'a>,
        axes: &Axes,
        operand: usize,
        len: usize,
        lanes: usize,
    ) -> Self {
        let tabulated = if axes.step(operand) == Some(1) { 0 } else { len };
        Self { strips: arena.take(len.div_ceil(lanes)), lanes: arena.take(tabulated) }
    }

    #[inline]
    pub fn adjacent(&mut self, range: Range<usize>, lanes: usize) -> Strips<'_> {
        let strip = |start: usize| Strip {
            offset: start as isize,
            len: lanes.min(range.end - start),
            spacing: Spacing::Adjacent,
        };
        Strips { strips: fill(self.strips, range.clone().step_by(lanes).map(strip)), lanes: &[] }
    }

    #[inline]
    pub fn cut(
        &mut self,
        axes: &Axes,
        operand: usize,
        range: Range<usize>,
        lanes: usize,
    ) -> Strips<'_> {
        if self.lanes.is_empty() {
            return self.adjacent(range, lanes);
        }
        let offsets = axes.tabulate(operand, range.start, &mut self.lanes[..range.len()]);
        let strip = |lanes: &[isize]| {
            let run = |lanes: &[isize], step| {
                1 + lanes.windows(2).take_while(|pair| pair[1] - pair[0] == step).count()
            };
            let spacing = match run(lanes, 1) {
                first if first == lanes.len() => Spacing::Adjacent,
                _ if run(lanes, 0) == lanes.len() => Spacing::Repeated,
                first if first + run(&lanes[first..], 1) == lanes.len() => {
                    Spacing::Broken(first as u8)
                }
                _ => Spacing::Irregular,
            };
            Strip { offset: lanes[0], len: lanes.len(), spacing }
        };
        Strips { strips: fill(self.strips, offsets.chunks(lanes).map(strip)), lanes: offsets }
    }
}
