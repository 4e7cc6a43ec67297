//! A range of one dimension of an operand, cut into strips of a vector's length.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice::from_raw_parts;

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

/// Cuts ranges of some axes of an operand into [`Strips`], and remembers the last.
pub struct StripTable<'a> {
    /// With none, the indices are the offsets.
    of: Option<(&'a Axes, usize)>,
    vector: usize,
    strips: &'a mut [MaybeUninit<Strip>],
    lanes: &'a mut [MaybeUninit<isize>],
    /// The last range, and how many strips and lanes it has.
    held: (Range<usize>, [usize; 2]),
}

impl<'a> StripTable<'a> {
    /// For up to `len` indices, and vectors of `lanes`.
    #[inline(always)]
    pub fn new(
        arena: &mut Arena<'a>,
        of: Option<(&'a Axes, usize)>,
        len: usize,
        lanes: usize,
    ) -> Self {
        let is_even = of.is_none_or(|(axes, operand)| matches!(axes.step(operand), Some(0 | 1)));
        let room = (arena.take(len.div_ceil(lanes)), arena.take(if is_even { 0 } else { len }));
        Self::on(room, of, lanes)
    }

    /// In room of the caller's. That for lanes may be empty if the indices are adjacent or all the same.
    #[inline]
    pub fn on(
        (strips, lanes): (&'a mut [MaybeUninit<Strip>], &'a mut [MaybeUninit<isize>]),
        of: Option<(&'a Axes, usize)>,
        vector: usize,
    ) -> Self {
        Self { of, vector, strips, lanes, held: (0..0, [0; 2]) }
    }

    #[inline]
    pub fn cut(&mut self, range: Range<usize>) -> Strips<'_> {
        if range != self.held.0 {
            self.held = (range.clone(), self.fill(range));
        }
        let [strips, lanes] = self.held.1;
        // SAFETY: `fill` has written so many of each.
        unsafe {
            let strips = from_raw_parts(self.strips.as_ptr().cast(), strips);
            Strips { strips, lanes: from_raw_parts(self.lanes.as_ptr().cast(), lanes) }
        }
    }

    #[inline]
    fn even(&mut self, range: Range<usize>, spacing: Spacing) -> [usize; 2] {
        let offset = |start| if spacing == Spacing::Adjacent { start as isize } else { 0 };
        let strip =
            |own: Range<usize>| Strip { offset: offset(own.start), len: own.len(), spacing };
        [fill(self.strips, pieces(range, self.vector).map(strip)).len(), 0]
    }

    /// Returns how many strips and lanes are then written.
    fn fill(&mut self, range: Range<usize>) -> [usize; 2] {
        let Some((axes, operand)) = self.of else { return self.even(range, Spacing::Adjacent) };
        match axes.step(operand) {
            Some(0) => return self.even(range, Spacing::Repeated),
            Some(1) => return self.even(range, Spacing::Adjacent),
            _ => {}
        }
        // Chunks of two lengths often take turns, and have their first strips in common.
        let held = &self.held.0;
        let common = if held.start == range.start { held.len().min(range.len()) } else { 0 };
        let (kept, first) = (common / self.vector, common - common % self.vector);
        let offsets =
            axes.tabulate(operand, range.start + first, &mut self.lanes[first..range.len()]);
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
        let new = fill(&mut self.strips[kept..], offsets.chunks(self.vector).map(strip));
        [kept + new.len(), range.len()]
    }
}
