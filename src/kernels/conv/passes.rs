//! A window that is too large for a patch is summed in passes, each over some of its terms.

use smallvec::SmallVec;

use super::windows::Windows;
use crate::kernels::gemm::{self, B, Source, even_piece};
use crate::kernels::{Activation, Isa};
use crate::tensor::Element;

/// The taps along an axis of space, or after those the channels: in all, and in one pass.
struct Cut {
    axis: usize,
    len: usize,
    extent: usize,
}

pub struct Passes {
    /// The fastest first. A pass is a range of terms in this order.
    cuts: SmallVec<[Cut; 4]>,
    isa: Isa,
}

impl Passes {
    /// Each has at most `room` terms. The windows must have some.
    pub fn new<T: Element>(whole: &Windows<T>, mut room: usize, isa: Isa) -> Self {
        let lens = whole.slides.iter().map(|slide| slide.span.taps).chain([whole.ins.len]);
        let mut cuts: SmallVec<[Cut; 4]> =
            lens.enumerate().map(|(axis, len)| Cut { axis, len, extent: len }).collect();
        // Cutting channels copies nothing twice, but panels have them fastest.
        if whole.source != Source::Strided {
            cuts.rotate_right(1);
        }
        for cut in &mut cuts {
            cut.extent = even_piece(cut.len, room, 1);
            room = (room / cut.len).max(1);
        }
        Self { cuts, isa }
    }

    pub fn len(&self) -> usize {
        self.cuts.iter().map(|cut| cut.len.div_ceil(cut.extent)).product()
    }

    /// One pass of `whole`, whose terms must be those that were given to `new`.
    pub fn get<T: Element>(&self, whole: &Windows<T>, mut index: usize) -> Windows<T> {
        let mut pass = whole.clone();
        if index > 0 {
            pass.scales[1] = T::ONE;
        }
        if index + 1 < self.len() {
            (pass.bias, pass.activation) = (None, Activation::Identity);
        }
        let mut in_panel = gemm::panel_width::<T::RealPart>(self.isa, whole.outs.len) as isize;
        for &Cut { axis, len, extent } in &self.cuts {
            let start = index % len.div_ceil(extent) * extent;
            index /= len.div_ceil(extent);
            let mut strides = match pass.slides.get_mut(axis) {
                Some(slide) => {
                    slide.span.start += (start * slide.span.dilation) as isize;
                    slide.span.taps = extent.min(len - start);
                    [0, slide.strides[B], 0, 0]
                }
                None => {
                    pass.ins.len = extent.min(len - start);
                    pass.ins.strides
                }
            };
            if whole.source != Source::Strided {
                strides[B] = in_panel;
                in_panel = in_panel.wrapping_mul(len as isize);
            }
            pass.advance(start, strides);
        }
        pass
    }
}
