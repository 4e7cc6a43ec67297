//! A window that is too large for a patch is summed in passes, each over some of its terms.

use smallvec::SmallVec;

use super::windows::Windows;
use crate::kernels::axes::B;
use crate::kernels::pieces::{even_piece, next_piece};
use crate::tensor::Real;

/// The taps along an axis of space, or after those the channels: in all, and in one pass.
struct Cut {
    axis: usize,
    len: usize,
    extent: usize,
}

pub struct Passes {
    /// The fastest first. A pass is a range of terms in this order.
    cuts: SmallVec<[Cut; 4]>,
}

impl Passes {
    /// Each has at most `room` terms. The windows must have some.
    pub fn new<T: Real>(whole: &Windows<T>, mut room: usize) -> Self {
        let lens = whole.slides.iter().map(|slide| slide.span.taps).chain([whole.ins.len]);
        let mut cuts: SmallVec<[Cut; 4]> =
            lens.enumerate().map(|(axis, len)| Cut { axis, len, extent: len }).collect();
        // Cutting channels copies nothing twice, but panels have them fastest.
        if whole.packed_b.is_some() {
            cuts.rotate_right(1);
        }
        for cut in &mut cuts {
            cut.extent = even_piece(cut.len, room, 1);
            room = (room / cut.len).max(1);
        }
        Self { cuts }
    }

    pub fn len(&self) -> usize {
        self.cuts.iter().map(|cut| cut.len.div_ceil(cut.extent)).product()
    }

    /// One pass of `whole`, whose terms must be those that were given to `new`.
    pub fn get<T: Real>(&self, whole: &Windows<T>, mut index: usize) -> Windows<T> {
        let mut pass = whole.clone();
        pass.operands.epilogue = whole.operands.epilogue.for_pass(index, self.len());
        let mut terms_below = 1;
        for &Cut { axis, len, extent } in &self.cuts {
            let own = next_piece(&mut index, len, extent);
            let mut strides = match pass.slides.get_mut(axis) {
                Some(slide) => {
                    slide.span.start += (own.start * slide.span.dilation) as isize;
                    slide.span.taps = own.len();
                    [0, slide.strides[B], 0, 0]
                }
                None => {
                    pass.ins.len = own.len();
                    pass.ins.strides
                }
            };
            if let Some(format) = whole.packed_b {
                strides[B] = format.row(0, terms_below) as isize;
                terms_below *= len;
            }
            pass.advance(own.start, strides);
        }
        pass
    }
}
