//! A convolution as a product: rows are positions, columns are output channels, and terms are the
//! taps and channels of a window. Where no window meets padding, strides alone describe that.

use std::ops::Range;

use super::geometry::inside;
use super::geometry::{PerAxis, Span};
use super::regions::InPlace;
use crate::kernels::gemm::{A, Axis, B, BIAS, C, Offsets, Product, Source};
use crate::kernels::{Activation, Isa};
use crate::tensor::{Element, Error};

/// With fewer positions than this, or more than one in so many at the border, all go through patches.
const MIN_INTERIOR: usize = 4096;
const BORDER_SHARE: usize = 16;
/// With fewer groups, most lanes would be idle.
const MIN_GROUPS: usize = 4;
const MIN_ROW_GROUPS: usize = 16;

/// An axis of space, with its strides in the input, the filter, the output and the bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slide {
    pub span: Span,
    pub strides: Offsets,
}

/// Outputs along one axis that all have the same taps inside the input, and those taps.
pub type Stretch = [Range<usize>; 2];

impl Slide {
    /// They cover the outputs.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let Span { len, outputs, taps, start, stride, dilation } = self.span;
        let of_tap =
            move |tap: usize| inside(start + (tap * dilation) as isize, stride, outputs, len);
        let mut output = 0;
        std::iter::from_fn(move || {
            let first = (output < outputs).then_some(output)?;
            let own = inside(start + (first * stride) as isize, dilation, taps, len);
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
        Axis {
            len: self.span.outputs,
            strides: [input.wrapping_mul(self.span.stride as isize), 0, output, bias],
        }
    }

    pub fn taps(&self) -> Axis {
        let [input, filter, ..] = self.strides;
        Axis {
            len: self.span.taps,
            strides: [input.wrapping_mul(self.span.dilation as isize), filter, 0, 0],
        }
    }
}

/// It is valid as a [`Product`] is, but for the positions of A that are padding.
#[derive(Clone)]
pub struct Windows<T> {
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    pub bias: Option<crate::kernels::gemm::Affine<T>>,
    pub batch: Axis,
    pub groups: Axis,
    /// The channels of one group.
    pub ins: Axis,
    pub outs: Axis,
    /// From the last axis of space to the first.
    pub slides: PerAxis<Slide>,
    pub source: Source,
    /// α and β.
    pub scales: [T; 2],
    pub activation: Activation,
}

// SAFETY: threads only read through it, but for the parts of C that each has claimed.
unsafe impl<T: Send + Sync> Sync for Windows<T> {}

pub enum Part<'a, T: Element> {
    Whole(&'a mut Product<T::RealPart>),
    InPlace(&'a InPlace<'a, T>),
    Patched(&'a Windows<T>),
}

pub type Take<'a, T> = &'a mut dyn FnMut(Part<'_, T>) -> Result<(), Error>;

impl<T: Element> Windows<T> {
    pub fn positions(&self) -> usize {
        self.slides.iter().map(|slide| slide.span.outputs).product::<usize>() * self.batch.len
    }

    pub fn taps(&self) -> usize {
        self.slides.iter().map(|slide| slide.span.taps).product()
    }

    pub fn terms(&self) -> usize {
        self.taps() * self.ins.len
    }

    pub fn is_depthwise(&self) -> bool {
        self.ins.len == 1 && self.outs.len == 1
    }

    /// Whether it pays to copy the operands so that each lane of a vector is one group.
    pub fn suits_lanes(&self) -> bool {
        let Self { groups, slides, .. } = self;
        let beats_positions = match &slides[..] {
            // Vectors can run along a dense row too, and need no copy if it has no padding.
            [row] if row.outputs().strides[A] == 1 => {
                groups.len >= MIN_ROW_GROUPS && row.interior().len() < row.span.outputs
            }
            _ => groups.len >= MIN_GROUPS,
        };
        self.is_depthwise()
            && beats_positions
            && matches!(groups.strides[BIAS], 0 | 1)
            // Otherwise no input is used twice.
            && self.taps() > 1
            && self.positions() > self.batch.len
    }

    /// Moves the operands on by `count` times these strides.
    pub fn advance(&mut self, count: usize, strides: Offsets) {
        let [a, b, c, bias] = strides.map(|stride| stride.wrapping_mul(count as isize));
        (self.a, self.b, self.c) =
            (self.a.wrapping_offset(a), self.b.wrapping_offset(b), self.c.wrapping_offset(c));
        self.bias = self.bias.map(|first| first.wrapping_offset(bias));
    }

    /// Keeps only these outputs along an axis: those of space, then the batch, then the groups.
    pub fn narrow(&mut self, axis: usize, range: Range<usize>) {
        let Some(Slide { span, strides }) = self.slides.get_mut(axis) else {
            let axis = if axis == self.slides.len() { &mut self.batch } else { &mut self.groups };
            axis.len = range.len();
            let strides = axis.strides;
            return self.advance(range.start, strides);
        };
        (span.start, span.outputs) =
            (span.start + (range.start * span.stride) as isize, range.len());
        let strides = [0, 0, strides[C], strides[BIAS]];
        self.advance(range.start, strides);
    }

    /// Where the first tap of the first output is.
    pub fn first_window(&self) -> *const T {
        let moved = |a: *const T, slide: &Slide| {
            a.wrapping_offset(slide.span.start.wrapping_mul(slide.strides[A]))
        };
        self.slides.iter().fold(self.a, moved)
    }

    /// It is valid if no window meets padding.
    pub fn product(&self) -> Product<T::RealPart> {
        let mut product = Product::new(self.first_window(), self.b, self.c);
        product.keep(self.outs);
        product.sum(self.ins.len, [self.ins.strides[A], self.ins.strides[B]]);
        for slide in &self.slides {
            let Axis { len, strides: [a, b, ..] } = slide.taps();
            product.sum(len, [a, b]);
            product.keep(slide.outputs());
        }
        product.keep(self.batch);
        product.read_b_from(self.source);
        product.keep_as_batch(self.groups);
        product.scale(self.scales[0].parts(), self.scales[1].parts());
        product.finish_with(self.bias, self.activation);
        product
    }

    /// Calls `take` with parts that cover the output once.
    pub fn for_each_part(&self, isa: Isa, take: Take<'_, T>) -> Result<(), Error> {
        let all = self.positions();
        let interior = self.slides.iter().map(|slide| slide.interior().len()).product::<usize>()
            * self.batch.len;
        let is_matmul = interior == all && self.taps() == 1 && self.groups.len == 1;
        let reads_nothing = self.terms() == 0 || self.scales[0] == T::ZERO;
        if !is_matmul
            && !reads_nothing
            && let Some(in_place) = InPlace::new(self, isa)
        {
            return take(Part::InPlace(&in_place));
        }
        if !reads_nothing && self.suits_lanes() {
            return take(Part::Patched(self));
        }
        if interior == all || reads_nothing {
            return take(Part::Whole(&mut self.product()));
        }
        if interior < MIN_INTERIOR || all - interior > all / BORDER_SHARE {
            return take(Part::Patched(self));
        }
        let mut rest = self.clone();
        for (axis, slide) in self.slides.iter().enumerate().rev() {
            let interior = slide.interior();
            for border in [0..interior.start, interior.end..slide.span.outputs] {
                if !border.is_empty() {
                    let mut part = rest.clone();
                    part.narrow(axis, border);
                    take(Part::Patched(&part))?;
                }
            }
            rest.narrow(axis, interior);
        }
        take(Part::Whole(&mut rest.product()))
    }
}
