//! A narrow filter whose windows are read in place. Some of its output channels at a time are widened into
//! scratch, and summed in the order of the whole.

use super::regions::{InPlace, Memo, dense_steps};
use crate::Executor;
use crate::kernels::axes::{Axes, Axis, B, C};
use crate::kernels::gemm::{Form, PanelFormat, Piece};
use crate::kernels::pieces::{even_piece, next_piece};
use crate::kernels::runtime::{Arena, Dispatcher, Purpose};
use crate::kernels::simd::{CACHE_LINE, SimdReal};
use crate::kernels::slide::Slide;
use crate::kernels::tuning::conv::WIDENED_BYTES;
use crate::tensor::Error;

pub struct Widened<'a, T> {
    windows: &'a InPlace<'a, T>,
    /// The most groups in a slice, and the most channels of each. A group's room is whole panels.
    groups: usize,
    outs: usize,
}

impl<'a, T: SimdReal> Widened<'a, T> {
    /// There is none if the filter is not narrow.
    pub fn new(windows @ InPlace { whole, .. }: &'a InPlace<'a, T>) -> Option<Self> {
        if matches!(whole.operands.forms[B], Form::Plain) {
            return None;
        }
        let (line, room) =
            (CACHE_LINE / size_of::<T>(), WIDENED_BYTES / size_of::<T>() / whole.terms());
        let multiple = whole.packed_b.map_or(line.min(whole.outs.len), PanelFormat::width);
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
        } else if let Some(widening) = form.widening() {
            steps = (self.outs as isize, dense_steps(&whole.slides, self.outs * whole.ins.len));
            let taps = slice.slides.iter().map(Slide::taps).zip(steps.1.iter().copied());
            let channels =
                [(slice.outs, 1), (slice.ins, steps.0), (slice.groups, group_step as isize)];
            let mut axes: Axes = taps
                .chain(channels)
                .map(|(it, to)| Axis::copying(it.len, it.strides[B], to))
                .collect();
            axes.arrange(C);
            // SAFETY: the caller promises this slice of the filter, and room for it. `T` is `f32`.
            unsafe { widening.copy(slice.operands.b, to, &axes) };
        }
        (slice.operands.forms[B], slice.groups.strides[B]) = (Form::Plain, group_step as isize);
        let mut windows: InPlace<'_, T> = self.windows.clone();
        (windows.whole, windows.term_step, windows.tap_steps) = (&slice, steps.0, steps.1);
        // SAFETY: the caller promises the rest of the slice, and the copy lies as the steps say.
        unsafe { windows.run_with(to, memo, executor) }
    }
}
