//! A convolution as a product: rows are positions, columns are output channels, and terms are the
//! taps and channels of a window. Where no window meets padding, strides alone describe that.

use std::ops::Range;

use super::geometry::{PerAxis, Span, inside};
use crate::kernels::axes::{A, Axis, B, BIAS, C, Offsets};
use crate::kernels::gemm::{Operands, PanelFormat, Product};
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::conv::{MIN_GROUPS, MIN_ROW_GROUPS};
use crate::kernels::tuning::squares::SIDE_BYTES;
use crate::tensor::Real;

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
        let input = input.wrapping_mul(self.span.stride as isize);
        Axis { len: self.span.outputs, strides: [input, 0, output, bias] }
    }

    pub fn taps(&self) -> Axis {
        let [input, filter, ..] = self.strides;
        let input = input.wrapping_mul(self.span.dilation as isize);
        Axis { len: self.span.taps, strides: [input, filter, 0, 0] }
    }
}

/// It is valid if its operands are, but for the positions of A that are padding.
#[derive(Clone)]
pub struct Windows<T> {
    pub operands: Operands<T>,
    pub batch: Axis,
    pub groups: Axis,
    /// The channels of one group.
    pub ins: Axis,
    pub outs: Axis,
    /// From the last axis of space to the first.
    pub slides: PerAxis<Slide>,
    pub packed_b: Option<PanelFormat>,
}

impl<T: Real> Windows<T> {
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
    pub fn suits_depthwise_kernel(&self) -> bool {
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
        self.operands = self.operands.offset(strides.map(|it| it.wrapping_mul(count as isize)));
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

    /// The operands, with A at the first tap of the first output.
    pub fn at_first_window(&self) -> Operands<T> {
        let moved = |operands: Operands<T>, slide: &Slide| {
            operands.offset([slide.span.start.wrapping_mul(slide.strides[A]), 0, 0, 0])
        };
        self.slides.iter().fold(self.operands, moved)
    }

    /// How many channels a sum takes before it goes to the next tap. It follows the filter, but also uses
    /// whole cache lines of an input that has its channels last.
    fn fastest_channels(&self) -> usize {
        let Axis { len, strides: [input, filter, ..] } = self.ins;
        let is_faster =
            |it: &Slide| it.span.taps > 1 && it.strides[B].unsigned_abs() < filter.unsigned_abs();
        match self.packed_b.is_none() && self.slides.iter().any(is_faster) {
            true if input != 1 => 1,
            true => {
                let mut runs = (CACHE_LINE / size_of::<T>()..=SIDE_BYTES / size_of::<T>()).rev();
                runs.find(|&run| len.is_multiple_of(run)).unwrap_or(len.max(1))
            }
            false => len.max(1),
        }
    }

    /// It is valid if no window meets padding.
    pub fn product(&self) -> (Product, Operands<T>) {
        let mut product = Product::new::<T>();
        product.keep(self.outs);
        let (run, [a, b, ..]) = (self.fastest_channels(), self.ins.strides);
        product.has_fixed_order = true;
        product.sum(run, [a, b]);
        for slide in &self.slides {
            let Axis { len, strides: [a, b, ..] } = slide.taps();
            product.sum(len, [a, b]);
            product.keep(slide.outputs());
        }
        product.sum(self.ins.len / run, [a, b].map(|stride| stride.wrapping_mul(run as isize)));
        product.keep(self.batch);
        product.packed_b = self.packed_b;
        // Panels stay apart even if A is the same for all the groups.
        match self.packed_b {
            Some(_) => product.batch.push(self.groups),
            None => product.keep(self.groups),
        }
        let operands = self.at_first_window().bind(&mut product);
        (product, operands)
    }
}
