//! A filter that is narrow or spread out, and whose windows are read in place. Some of its output channels at a time
//! are copied into scratch, and summed in the order of the whole.

use super::regions::{InPlace, Memo, dense_steps};
use crate::Executor;
use crate::kernels::axes::{Axes, Axis, B, C};
use crate::kernels::copy::Permute;
use crate::kernels::gemm::{self, Form, PanelFormat, Piece};
use crate::kernels::pieces::{even_piece, next_piece};
use crate::kernels::runtime::{Arena, Dispatcher, Purpose};
use crate::kernels::simd::SimdReal;
use crate::kernels::slide::Slide;
use crate::kernels::tuning::conv::SLICE_BYTES;
use crate::tensor::Error;

pub struct Slices<'a, T> {
    windows: &'a InPlace<'a, T>,
    /// The most groups in a slice, and the most channels of each. A group's room is whole panels.
    groups: usize,
    outs: usize,
}

impl<'a, T: SimdReal> Slices<'a, T> {
    /// There is none if the filter can be read where it lies.
    pub fn new(windows @ InPlace { whole, .. }: &'a InPlace<'a, T>) -> Option<Self> {
        if matches!(whole.operands.forms[B], Form::Plain) && !windows.is_spread {
            return None;
        }
        let room = SLICE_BYTES / size_of::<T>() / whole.terms();
        let panels = || gemm::panel_format(size_of::<T>(), whole.terms(), whole.outs.len);
        let multiple = whole.packed_b.unwrap_or_else(panels).width();
        let outs = even_piece(whole.outs.len, (room / multiple).max(1) * multiple, multiple)
            .next_multiple_of(multiple);
        let groups = even_piece(whole.groups.len, (room / outs).max(1), 1);
        Some(Self { windows, groups, outs })
    }

    pub fn bytes(&self) -> usize {
        (self.groups * self.outs)
            .saturating_mul(self.windows.whole.terms())
            .saturating_mul(size_of::<T>())
    }

    /// # Safety
    /// The windows must be valid. A memo must be that of their filter.
    pub unsafe fn run(&self, memo: Option<&Memo>, executor: &dyn Executor) -> Result<(), Error> {
        let (whole, dispatcher) = (self.windows.whole, Dispatcher::new(executor));
        let len = whole.outs.len.div_ceil(self.outs) * whole.groups.len.div_ceil(self.groups);
        let threads = dispatcher.threads_for(usize::MAX);
        dispatcher.with_helpers(threads, len, &|index, executor| {
            Arena::with(Purpose::Stage, self.bytes(), |mut arena| {
                let to = arena.take_elements::<T>(self.bytes() / size_of::<T>());
                // SAFETY: the caller promises valid windows, and each slice is given to one thread.
                unsafe { self.compute(index, to, memo, executor) }
            })?
        })
    }

    /// # Safety
    /// As for `run`, with room for a slice. No other thread may use its outputs.
    unsafe fn compute(
        &self,
        mut index: usize,
        to: *mut T,
        memo: Option<&Memo>,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let (whole, terms) = (self.windows.whole, self.windows.whole.terms());
        let (outs, mut slice) = (next_piece(&mut index, whole.outs.len, self.outs), whole.clone());
        slice.narrow(whole.slides.len() + 1, next_piece(&mut index, whole.groups.len, self.groups));
        let origin = slice.operands.b.addr();
        slice.advance(outs.start, whole.outs.strides);
        slice.outs.len = outs.len();

        let group_step = self.outs * terms;
        let (mut steps, form) =
            ((self.windows.term_step, self.windows.tap_steps.clone()), whole.operands.forms[B]);
        if let Some((coded, format)) = form.coded().zip(whole.packed_b) {
            for group in 0..slice.groups.len {
                let origin = origin + group * whole.groups.strides[B] as usize;
                let piece = Piece { origin, columns: outs.clone(), terms: 0..terms };
                let format = PanelFormat::stored(format.width(), terms);
                // SAFETY: the caller promises these terms of these panels, and room for them. `T` is `f32`.
                unsafe { coded.decode(&piece, to.add(group * group_step).cast(), format) };
            }
        } else {
            steps = (self.outs as isize, dense_steps(&whole.slides, self.outs * whole.ins.len));
            let taps = slice.slides.iter().map(Slide::taps).zip(steps.1.iter().copied());
            let channels =
                [(slice.outs, 1), (slice.ins, steps.0), (slice.groups, group_step as isize)];
            let mut axes: Axes = taps
                .chain(channels)
                .map(|(it, to)| Axis::copying(it.len, it.strides[B], to))
                .collect();
            axes.arrange(C);
            // SAFETY: the caller promises this slice of the filter, and room for it. A narrow one has `T` of `f32`.
            unsafe {
                match form.widening() {
                    Some(widening) => widening.copy(slice.operands.b, to, &axes),
                    None => Permute::new(slice.operands.b, to, &axes).run(),
                }
            };
        }
        (slice.operands.forms[B], slice.groups.strides[B]) = (Form::Plain, group_step as isize);
        let mut windows: InPlace<'_, T> = self.windows.clone();
        (windows.whole, windows.term_step, windows.tap_steps) = (&slice, steps.0, steps.1);
        // SAFETY: the caller promises the rest of the slice, and the copy lies as the steps say.
        unsafe { windows.run_with(to, memo, executor) }
    }
}
