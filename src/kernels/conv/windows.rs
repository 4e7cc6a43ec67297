//! A convolution as a product: rows are positions, columns are output channels, and terms are the
//! taps and channels of a window. Where no window meets padding, strides alone describe that.

use std::ops::Range;

use super::geometry::PerAxis;
use crate::kernels::axes::{A, Axis, B, BIAS, Offsets};
use crate::kernels::gemm::{Operands, PanelFormat, Product, Why, require};
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::slide::Slide;
use crate::kernels::tuning::depthwise::{MIN_GROUPS, MIN_ROW_GROUPS};
use crate::kernels::tuning::squares::SIDE_BYTES;
use crate::tensor::Real;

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

    /// What any kernel needs to read windows where they lie, with its vectors along these channels.
    pub fn check_in_place(&self, channels: Axis, most_taps: usize) -> Result<(), Why> {
        let Axis { len, strides: [.., c, bias] } = channels;
        require(self.taps() <= most_taps, "the window has many taps")?;
        require(len > 1 && c == 1, "the output's channels are not adjacent")?;
        require(matches!(bias, 0 | 1), "the bias's channels are not adjacent")?;
        // An empty input's strides were never checked against any memory.
        require(self.slides.iter().all(|it| it.span.len > 0), "the input is empty")
    }

    /// Moves the operands on by `count` times these strides.
    pub fn advance(&mut self, count: usize, strides: Offsets) {
        self.operands = self.operands.offset(strides.map(|it| it.wrapping_mul(count as isize)));
    }

    /// Keeps only these outputs along an axis: those of space, then the batch, then the groups.
    pub fn narrow(&mut self, axis: usize, range: Range<usize>) {
        let Some(slide) = self.slides.get_mut(axis) else {
            let axis = if axis == self.slides.len() { &mut self.batch } else { &mut self.groups };
            axis.len = range.len();
            let strides = axis.strides;
            return self.advance(range.start, strides);
        };
        self.operands = self.operands.offset(slide.narrow(range));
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
