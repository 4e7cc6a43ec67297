//! A range of one dimension of an operand, cut into strips of a vector's length.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::kernels::axes::Axes;
use crate::kernels::pieces::{fill, pieces};
use crate::kernels::runtime::Arena;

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

#[derive(Clone, Copy, Default)]
pub struct Strips<'a> {
    pub strips: &'a [Strip],
    /// The offset of every lane. Empty if all are adjacent, or all the same.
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
    #[inline(always)]
    pub fn new(
        arena: &mut Arena<'a>,
        axes: &Axes,
        operand: usize,
        len: usize,
        lanes: usize,
    ) -> Self {
        let tabulated = if matches!(axes.step(operand), Some(0 | 1)) { 0 } else { len };
        Self { strips: arena.take(len.div_ceil(lanes)), lanes: arena.take(tabulated) }
    }

    /// In room of the caller's. `lanes` may be empty if the indices are adjacent or all the same.
    #[inline]
    pub fn on(strips: &'a mut [MaybeUninit<Strip>], lanes: &'a mut [MaybeUninit<isize>]) -> Self {
        Self { strips, lanes }
    }

    #[inline]
    pub fn adjacent(&mut self, range: Range<usize>, lanes: usize) -> Strips<'_> {
        self.even(range, lanes, Spacing::Adjacent)
    }

    #[inline]
    fn even(&mut self, range: Range<usize>, lanes: usize, spacing: Spacing) -> Strips<'_> {
        let offset = |start| if spacing == Spacing::Adjacent { start as isize } else { 0 };
        let strip =
            |own: Range<usize>| Strip { offset: offset(own.start), len: own.len(), spacing };
        Strips { strips: fill(self.strips, pieces(range, lanes).map(strip)), lanes: &[] }
    }

    #[inline]
    pub fn cut(
        &mut self,
        axes: &Axes,
        operand: usize,
        range: Range<usize>,
        lanes: usize,
    ) -> Strips<'_> {
        match axes.step(operand) {
            Some(0) => return self.even(range, lanes, Spacing::Repeated),
            Some(1) => return self.adjacent(range, lanes),
            _ => {}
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
