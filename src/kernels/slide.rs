//! A window that slides along one axis, and where it meets padding.

use std::ops::Range;

use super::axes::{Axis, BIAS, C, Offsets};

/// Along one axis of space, tap `t` of output `y` reads the input at `start + y · stride + t · dilation`,
/// which is a zero unless it is within `0..len`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub len: usize,
    pub outputs: usize,
    pub taps: usize,
    pub start: isize,
    pub stride: usize,
    pub dilation: usize,
}

impl Span {
    #[inline]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        self.start + (output * self.stride + tap * self.dilation) as isize
    }

    #[inline]
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        inside(self.position(output, 0), self.dilation, self.taps, self.len)
    }
}

/// An axis of space, with its strides in the input, the filter, the output and the bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slide {
    pub span: Span,
    pub strides: Offsets,
}

/// Outputs along one axis that all have the same taps inside the input, and those taps.
pub type Stretch = [Range<usize>; 2];

impl Slide {
    /// It has one output, which reads one position, and so changes nothing.
    pub const UNIT: Self = Self {
        span: Span { len: 1, outputs: 1, taps: 1, start: 0, stride: 1, dilation: 1 },
        strides: [0; 4],
    };

    /// Keeps only these outputs, and returns how far that moves the operands.
    #[inline]
    pub fn narrow(&mut self, outputs: Range<usize>) -> Offsets {
        (self.span.start, self.span.outputs) =
            (self.span.position(outputs.start, 0), outputs.len());
        [0, 0, self.strides[C], self.strides[BIAS]]
            .map(|it| it.wrapping_mul(outputs.start as isize))
    }

    /// How many phases it has. With a stride of 1, the outputs that are a dilation apart are each a phase, whose
    /// windows overlap as if there were no dilation.
    #[inline]
    pub fn phases(&self) -> usize {
        let Span { outputs, taps, stride, dilation, .. } = self.span;
        if stride == 1 && taps > 1 && outputs >= 2 * dilation { dilation } else { 1 }
    }

    /// Keeps only one of several phases, and returns how far that moves the operands.
    pub fn keep_phase(&mut self, phase: usize) -> Offsets {
        let Self { span: span @ Span { len, outputs, dilation, .. }, strides: [a, b, c, bias] } =
            *self;
        let (first, gap) = (span.position(phase, 0), dilation as isize);
        let skipped = first.rem_euclid(gap);
        self.span = Span {
            len: len.saturating_sub(skipped as usize).div_ceil(dilation),
            outputs: (outputs - phase).div_ceil(dilation),
            start: first.div_euclid(gap),
            dilation: 1,
            ..span
        };
        self.strides = [a.wrapping_mul(gap), b, c.wrapping_mul(gap), bias.wrapping_mul(gap)];
        [a.wrapping_mul(skipped), 0, c * phase as isize, bias * phase as isize]
    }

    /// They cover the outputs.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let span @ Span { len, outputs, stride, .. } = self.span;
        let of_tap = move |tap: usize| inside(span.position(0, tap), stride, outputs, len);
        let mut output = 0;
        std::iter::from_fn(move || {
            let first = (output < outputs).then_some(output)?;
            let own = span.taps_inside(first);
            // They end where the tap before them comes in, or their last goes out.
            let ends = [
                own.start.checked_sub(1).map(|tap| of_tap(tap).start),
                own.clone().last().map(|tap| of_tap(tap).end),
            ];
            output = ends.into_iter().flatten().min().unwrap_or(outputs).max(first + 1);
            Some([first..output, own])
        })
    }

    /// The outputs whose windows meet no padding.
    pub fn interior(&self) -> Range<usize> {
        let Span { len, outputs, taps, start, stride, dilation } = self.span;
        inside(start, stride, outputs, len.saturating_sub(taps.saturating_sub(1) * dilation))
    }

    pub fn outputs(&self) -> Axis {
        let [input, _, output, bias] = self.strides;
        let input = input.wrapping_mul(self.span.stride as isize);
        Axis { len: self.span.outputs, strides: [input, 0, output, bias] }
    }

    pub fn taps(&self) -> Axis {
        let [input, filter, ..] = self.strides;
        let input = input.wrapping_mul(self.span.dilation as isize);
        Axis { len: self.span.taps, strides: [input, filter, 0, 0] }
    }
}

/// The indices `i` below `len` for which `first + i · step` is below `limit` and not negative.
#[inline]
pub fn inside(first: isize, step: usize, len: usize, limit: usize) -> Range<usize> {
    let reaching = |position: isize| {
        let distance = (position - first).max(0) as usize;
        // Some cores take a hundred cycles to divide, and the step is most often 1.
        if step == 1 { distance } else { distance.div_ceil(step) }.min(len)
    };
    reaching(0)..reaching(limit as isize)
}
