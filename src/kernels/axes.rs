//! Several axes of the operands, counted through as one dimension of a product.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::pieces::fill;

/// Indices into [`Axis::strides`].
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
pub const BIAS: usize = 3;

pub type Offsets = [isize; 4];

#[inline]
pub fn add(one: Offsets, other: Offsets) -> Offsets {
    std::array::from_fn(|operand| one[operand].wrapping_add(other[operand]))
}

/// Room for offsets.
pub type Table<'a> = &'a mut [MaybeUninit<isize>];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub len: usize,
    /// In A, B, C and the bias; 0 in an operand that lacks the axis.
    pub strides: Offsets,
}

impl Axis {
    /// It has one index, and so changes nothing.
    pub const UNIT: Self = Self { len: 1, strides: [0; 4] };

    /// An axis of a copy, which reads as A and writes as C.
    #[inline]
    pub fn copying(len: usize, from: isize, to: isize) -> Self {
        Self { len, strides: [from, 0, to, 0] }
    }

    /// With every stride so many times as long. That of an axis too short to use it may be anything.
    #[inline]
    pub fn scaled(self, factor: isize) -> Self {
        Self { strides: self.strides.map(|stride| stride.wrapping_mul(factor)), ..self }
    }
}

/// The fastest axis comes first. None has length 1, so an empty list is a dimension of 1.
#[derive(Debug, PartialEq)]
pub struct Axes {
    axes: SmallVec<[Axis; 2]>,
    len: usize,
}

impl Axes {
    #[inline]
    pub fn new() -> Self {
        Self { axes: SmallVec::new(), len: 1 }
    }

    /// Adds the slowest axis so far.
    #[inline]
    pub fn push(&mut self, axis: Axis) {
        if axis.len != 1 {
            self.axes.push(axis);
            self.len *= axis.len;
        }
    }

    pub fn push_fastest(&mut self, axis: Axis) {
        self.axes.insert(0, axis);
        self.len *= axis.len;
    }

    /// Takes out the first axis that `is_wanted` accepts.
    pub fn remove(&mut self, is_wanted: impl FnMut(&Axis) -> bool) -> Option<Axis> {
        let index = self.axes.iter().position(is_wanted)?;
        let axis = self.axes.remove(index);
        self.len = self.iter().map(|axis| axis.len).product();
        Some(axis)
    }

    /// Adds the two parts of a complex element as an axis with these strides, if `unit` says that it is one.
    #[inline]
    pub fn spell_out(&mut self, unit: isize, strides: Offsets) {
        if unit == 2 {
            self.push_fastest(Axis { len: 2, strides });
        }
    }

    /// Gives `operand` the strides of elements that follow each other `step` apart.
    pub fn make_dense(&mut self, operand: usize, mut step: isize) {
        for (len, strides) in self.strides_mut() {
            strides[operand] = step;
            step = step.wrapping_mul(len as isize);
        }
    }

    /// Makes each of two operands take the other's strides.
    #[inline]
    pub fn swap(&mut self, one: usize, other: usize) {
        self.strides_mut().for_each(|(_, strides)| strides.swap(one, other));
    }

    pub fn without_fastest(&self) -> Self {
        self.iter().skip(1).copied().collect()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter()
    }

    #[inline]
    pub fn strides_mut(&mut self) -> impl Iterator<Item = (usize, &mut Offsets)> {
        self.axes.iter_mut().map(|axis| (axis.len, &mut axis.strides))
    }

    /// Orders the axes as they lie in `operand`, and fuses neighbours that every operand allows.
    #[inline]
    pub fn arrange(&mut self, operand: usize) {
        if self.axes.len() > 1 {
            // Repeats go last: they are no reason to break up a contiguous run.
            self.axes.sort_by_key(|axis| axis.strides[operand].unsigned_abs().wrapping_sub(1));
            self.fuse();
        }
    }

    pub fn fuse(&mut self) {
        self.axes.dedup_by(|slow, fast| {
            let follows =
                fast.strides.map(|stride| stride.wrapping_mul(fast.len as isize)) == slow.strides;
            fast.len *= if follows { slow.len } else { 1 };
            follows
        });
    }

    /// The extent of the axis that has stride `unit` in `operand`, or 1 if none has.
    #[inline]
    pub fn unit_extent(&self, operand: usize, unit: isize) -> usize {
        self.iter().find(|axis| axis.strides[operand] == unit).map_or(1, |axis| axis.len)
    }

    /// Whether two operands each have their unit stride here, on different axes.
    pub fn crosses(&self, one: usize, other: usize, unit: isize) -> bool {
        let fastest = |operand: usize| self.iter().position(|axis| axis.strides[operand] == unit);
        fastest(one).zip(fastest(other)).is_some_and(|(one, other)| one != other)
    }

    /// The distance between the first two indices in `operand`, and how many keep that distance.
    #[inline]
    pub fn even_run(&self, operand: usize) -> (isize, usize) {
        let step = self.axes.first().map_or(1, |axis| axis.strides[operand]);
        let mut run = 1;
        for axis in &self.axes {
            if axis.strides[operand] != step.wrapping_mul(run as isize) {
                break;
            }
            run *= axis.len;
        }
        (step, run)
    }

    /// The distance between neighbours in `operand`, if it is the same throughout.
    #[inline(always)]
    pub fn step(&self, operand: usize) -> Option<isize> {
        match self.axes[..] {
            [] => Some(1),
            [only] => Some(only.strides[operand]),
            _ => Some(self.even_run(operand)).filter(|it| it.1 == self.len).map(|it| it.0),
        }
    }

    /// How many indices at a time are adjacent in `operand`.
    #[inline]
    pub fn contiguous(&self, operand: usize) -> usize {
        self.adjacent(operand, 1)
    }

    /// The same for elements of `unit` reals.
    #[inline]
    pub fn adjacent(&self, operand: usize, unit: isize) -> usize {
        match self.even_run(operand) {
            (step, run) if step == unit => run,
            _ => 1,
        }
    }

    /// Whether the indices are adjacent in `operand`, throughout or in multiples of `run`.
    #[inline]
    pub fn is_in_runs_of(&self, operand: usize, run: usize) -> bool {
        let contiguous = self.contiguous(operand);
        contiguous == self.len || contiguous.is_multiple_of(run)
    }

    /// Where `index` is along each axis.
    #[inline]
    fn digits(&self, mut index: usize) -> impl Iterator<Item = (usize, &Axis)> {
        self.axes.iter().map(move |axis| {
            let digit;
            (digit, index) = if index < axis.len.max(1) {
                (index, 0)
            } else {
                (index % axis.len, index / axis.len)
            };
            (digit, axis)
        })
    }

    /// Where `index` is in each operand.
    #[inline]
    pub fn locate(&self, index: usize) -> Offsets {
        self.digits(index)
            .fold([0; 4], |at, (digit, axis)| add(at, axis.scaled(digit as isize).strides))
    }

    /// `range` as runs along the fastest axis, each with where it starts.
    #[inline]
    pub fn runs(&self, mut range: Range<usize>) -> impl Iterator<Item = (Offsets, Axis)> {
        let [fastest, next] = [0, 1].map(|it| self.axes.get(it).copied().unwrap_or(Axis::UNIT));
        // Where the last run's line starts, and how many lines follow it along the next axis.
        let (mut line, mut left) = ([0; 4], 0);
        std::iter::from_fn(move || {
            let (start, mut within) = ((!range.is_empty()).then_some(range.start)?, 0);
            if left > 0 {
                (line, left) = (add(line, next.strides), left - 1);
            } else if start < fastest.len {
                (within, left) = (start, next.len - 1);
            } else {
                (within, left) =
                    (start % fastest.len, next.len - 1 - start / fastest.len % next.len);
                line = self.locate(start - within);
            }
            let len = range.len().min(fastest.len - within);
            range.start += len;
            Some((add(line, fastest.scaled(within as isize).strides), Axis { len, ..fastest }))
        })
    }

    /// Fills `table` with the offsets in `operand` of the indices from `start` on.
    #[inline]
    pub fn tabulate<'a>(&self, operand: usize, start: usize, table: Table<'a>) -> &'a [isize] {
        if let Some(step) = self.step(operand) {
            return count(table, start as isize * step, step);
        }
        self.tabulate_unevenly(operand, start, table);
        // SAFETY: `tabulate_unevenly` wrote every entry.
        unsafe { &*(std::ptr::from_mut(table) as *const [isize]) }
    }

    /// Short axes would make a loop over each run slow. So it lists the offsets of the fastest few once,
    /// and adds those to the start of each such line.
    #[inline(never)]
    fn tabulate_unevenly(&self, operand: usize, start: usize, mut table: Table<'_>) {
        const MOST: usize = 64;
        let (mut line, mut len, mut slow) = ([0; MOST], 1, &self.axes[..]);
        while let [axis, rest @ ..] = slow
            && len * axis.len <= MOST.min(table.len())
        {
            for index in len..len * axis.len {
                line[index] = line[index - len] + axis.strides[operand];
            }
            (len, slow) = (len * axis.len, rest);
        }
        let (mut digits, mut offset, mut within) = (SmallVec::<[usize; 64]>::new(), 0, start % len);
        slow.iter().fold(start / len, |index, axis| {
            digits.push(index % axis.len);
            offset += (index % axis.len) as isize * axis.strides[operand];
            index / axis.len
        });
        let next = slow.first().map_or((1, 0), |axis| (axis.len, axis.strides[operand]));
        let mut first = digits.first().copied().unwrap_or(0);
        while !table.is_empty() {
            let run;
            (run, table) = table.split_at_mut(table.len().min((next.0 - first) * len - within));
            if len == 1 {
                count(run, offset, next.1);
            } else {
                let (head, rest) = run.split_at_mut(run.len().min(len - within));
                fill(head, line[within..].iter().map(|it| it + offset));
                for (index, piece) in (1..).zip(rest.chunks_mut(len)) {
                    fill(piece, line.iter().map(|it| it + offset + index * next.1));
                }
            }
            (offset, first, within) = (offset - first as isize * next.1, 0, 0);
            for (digit, axis) in digits.iter_mut().zip(slow).skip(1) {
                if *digit + 1 < axis.len {
                    *digit += 1;
                    offset += axis.strides[operand];
                    break;
                }
                offset -= std::mem::take(digit) as isize * axis.strides[operand];
            }
        }
    }
}

impl Default for Axes {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Axes {
    /// The derived one copies an axis at a time, which shows in a small product.
    #[inline]
    fn clone(&self) -> Self {
        Self { axes: SmallVec::from_slice(&self.axes), len: self.len }
    }
}

impl FromIterator<Axis> for Axes {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Axis>>(fastest_first: I) -> Self {
        let mut axes = Self::new();
        fastest_first.into_iter().for_each(|axis| axes.push(axis));
        axes
    }
}

/// Fills `table` with offsets from `first`, `step` apart.
#[inline]
pub fn count(table: Table<'_>, first: isize, step: isize) -> &[isize] {
    let mut offset = first.wrapping_sub(step);
    fill(table, std::iter::repeat_with(|| (offset = offset.wrapping_add(step), offset).1))
}
