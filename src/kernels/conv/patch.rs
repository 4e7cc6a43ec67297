//! Windows that cannot be read where they lie. The input of some positions and groups at a time is
//! copied into scratch with its zeros around it, where strides alone describe the windows again.

use std::mem::replace;

use smallvec::SmallVec;

use super::depthwise::Depthwise;
use super::fill::{PatchAxis, Runs, fill};
use super::passes::Passes;
use super::windows::Windows;
use crate::Executor;
use crate::kernels::axes::{A, Axes, Axis, C};
use crate::kernels::copy::Permute;
use crate::kernels::gemm::{self, Stage};
use crate::kernels::pieces::{even_piece, next_piece};
use crate::kernels::runtime::{Arena, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::{CACHE_LINE, SimdReal};
use crate::kernels::slide::Span;
use crate::kernels::tuning::conv::*;
use crate::kernels::tuning::depthwise;
use crate::kernels::tuning::regions::TILE_TERMS;
use crate::tensor::Error;

type Extents = SmallVec<[usize; 5]>;

pub struct Patches<'a, T> {
    whole: &'a Windows<T>,
    passes: Passes,
    /// The first pass over the groups of one patch. No other is larger.
    largest: Windows<T>,
    /// The outputs along each axis of space, the batch and the groups: in all, and in one patch.
    lens: Extents,
    extents: Extents,
    is_channels_last: bool,
    /// Whether the outputs are summed beside the patch, since their groups are not adjacent.
    is_staged: bool,
    work: usize,
}

impl<'a, T: SimdReal> Patches<'a, T> {
    /// The windows must have some terms.
    pub fn new(whole: &'a Windows<T>) -> Self {
        let Windows { batch, groups, ins, outs, slides, packed_b, .. } = whole;
        let (is_depthwise, channels) =
            (whole.suits_depthwise_kernel(), CHANNEL_BYTES / size_of::<T>());
        let multiple = if is_depthwise { CACHE_LINE / size_of::<T>() } else { 1 };
        let together = even_piece(groups.len, (channels / ins.len).max(1), multiple);
        let room = WINDOW_BYTES / size_of::<T>() / together;
        let passes =
            Passes::new(whole, if is_depthwise { room.min(depthwise::MAX_TAPS) } else { room });
        let mut largest = passes.get(whole, 0);
        largest.groups.len = together;

        // Vectors can follow a row of the input only if the windows do.
        let follows_rows = slides[0].outputs().strides[A] == 1 && packed_b.is_none();
        let bytes_of = |terms: usize| {
            (together * outs.len).saturating_mul(terms).saturating_mul(size_of::<T>())
        };
        let (filter_bytes, per_position) =
            (bytes_of(largest.terms()), bytes_of(whole.terms() + TILE_TERMS) / CACHE_LINE + 1);
        let for_filter = match packed_b.is_some() || whole.is_depthwise() {
            true => (filter_bytes / FILTER_BYTES_PER_POSITION).clamp(MIN_POSITIONS, MAX_POSITIONS),
            false => POSITIONS_TO_PACK_FOR,
        };
        let all = whole.positions() * groups.len.div_ceil(together);
        let positions =
            for_filter.max((AMPLE_WORK / per_position).min(all.div_ceil(FEWEST_PATCHES)));

        let lens: Extents =
            slides.iter().map(|slide| slide.span.outputs).chain([batch.len, groups.len]).collect();
        let mut patches = Self {
            whole,
            passes,
            largest,
            extents: lens[1..].iter().map(|_| 1).chain([together]).collect(),
            lens,
            is_channels_last: is_depthwise || !follows_rows,
            is_staged: is_depthwise && groups.strides[C] != 1,
            work: all.saturating_mul(per_position),
        };
        patches.grow_to(positions);
        patches
    }

    /// Gives a patch about so many positions, or as many as fit.
    fn grow_to(&mut self, positions: usize) {
        for axis in 0..=self.whole.slides.len() {
            let len = self.lens[axis];
            let mut extent = (positions / self.positions()).clamp(1, len);
            loop {
                self.extents[axis] = even_piece(len, extent, 1);
                if extent == 1 || self.bytes() <= PATCH_BYTES {
                    break;
                }
                extent = extent * 3 / 4;
            }
            if extent < len {
                break;
            }
        }
    }

    /// Of one patch.
    fn positions(&self) -> usize {
        self.extents[..=self.whole.slides.len()].iter().product()
    }

    /// How many elements the channels of one position take.
    fn channels(&self) -> usize {
        let (Windows { groups, ins, .. }, line) = (&self.largest, CACHE_LINE / size_of::<T>());
        match groups.len * ins.len {
            // Vectors run along these. An odd number of lines spreads a window over the cache's sets.
            all if self.is_channels_last && ins.len == 1 && all >= line => {
                (all.div_ceil(line) | 1) * line
            }
            all => all,
        }
    }

    /// The most elements in a patch, and in its stage.
    fn room(&self) -> [usize; 2] {
        let slides = &self.largest.slides;
        let runs = slides.iter().zip(&self.extents).map(|(it, &len)| Runs::new(&it.span, len));
        let inputs = runs.map(|runs| runs.count * runs.len);
        let inputs = inputs.fold(self.extents[slides.len()], usize::saturating_mul);
        let outputs = usize::from(self.is_staged) * self.positions();
        [inputs, outputs].map(|positions| positions.saturating_mul(self.channels()))
    }

    fn bytes(&self) -> usize {
        let mut arena = Arena::counting();
        self.room().into_iter().for_each(|len| _ = arena.take::<T>(len));
        arena.used()
    }

    pub fn len(&self) -> usize {
        self.lens.iter().zip(&self.extents).map(|(len, extent)| len.div_ceil(*extent)).product()
    }

    /// The windows of one patch as they lie in the input.
    fn get(&self, mut index: usize) -> Windows<T> {
        let mut part = self.whole.clone();
        for (axis, (&len, &extent)) in self.lens.iter().zip(&self.extents).enumerate() {
            part.narrow(axis, next_piece(&mut index, len, extent));
        }
        part
    }

    /// Makes `part` read from `patch`. Returns the axes of the copy there: of space, and the rest.
    fn redirect(
        &self,
        part: &mut Windows<T>,
        patch: *const T,
    ) -> (SmallVec<[PatchAxis; 3]>, [Axis; 3]) {
        let mut step = if self.is_channels_last { self.channels() as isize } else { 1 };
        let mut sides = SmallVec::new();
        for slide in &mut part.slides {
            let (span, runs) = (slide.span, Runs::new(&slide.span, slide.span.outputs));
            sides.push(PatchAxis { runs, span, from: slide.strides[A], to: step });
            let (stride, dilation) =
                if runs.gap == 0 { (span.stride, span.dilation) } else { (1, runs.len) };
            (slide.span, slide.strides[A]) =
                (Span { len: runs.count * runs.len, start: 0, stride, dilation, ..span }, step);
            step *= slide.span.len as isize;
        }
        let (channel, image) =
            if self.is_channels_last { (1, step) } else { (step, step * self.channels() as isize) };
        let group = channel * part.ins.len as isize;
        let moved =
            |axis: &mut Axis, to| Axis::copying(axis.len, replace(&mut axis.strides[A], to), to);
        let Windows { ins, groups, batch, operands, .. } = part;
        operands.a = patch;
        (sides, [moved(ins, channel), moved(groups, group), moved(batch, image)])
    }

    /// Makes `part` write to `stage`, if it must. Returns the axes of the copy from there.
    fn redirect_outputs(&self, part: &mut Windows<T>, stage: *mut T) -> Option<Axes> {
        let mut axes = self.is_staged.then(Axes::new)?;
        part.operands.c = stage;
        let mut add = |len: usize, stride: &mut isize, step: usize| {
            axes.push(Axis::copying(len, step as isize, replace(stride, step as isize)));
        };
        add(part.groups.len, &mut part.groups.strides[C], 1);
        let mut step = self.channels();
        for slide in &mut part.slides {
            add(slide.span.outputs, &mut slide.strides[C], step);
            step *= slide.span.outputs;
        }
        add(part.batch.len, &mut part.batch.strides[C], step);
        axes.arrange(C);
        Some(axes)
    }

    fn depthwise<'b>(&self, pass: &'b Windows<T>) -> Option<Depthwise<'b, T>> {
        self.whole.suits_depthwise_kernel().then(|| Depthwise::new(pass).ok())?
    }

    /// One pass of one patch, only to be planned for.
    fn outline(&self, index: usize, pass: usize) -> Windows<T> {
        let mut part = self.get(index);
        self.redirect_outputs(&mut part, std::ptr::null_mut());
        let mut pass = self.passes.get(&part, pass);
        self.redirect(&mut pass, std::ptr::null());
        pass
    }

    /// Prints how the first patch is computed, after the words for the call.
    pub fn announce(&self, call: &str) {
        let pass = self.outline(0, 0);
        match self.depthwise(&pass) {
            Some(windows) => windows.announce(call),
            None => gemm::announce(call, &pass.product().0),
        }
    }

    pub fn scratch(&self) -> Scratch {
        // One axis of positions is cut unevenly, one of terms, and the groups.
        let (len, last_pass) = (self.len(), self.passes.len() - 1);
        let axis = self.lens.len() - 1;
        let per_groups = len / self.lens[axis].div_ceil(self.extents[axis]);
        let mut most = Scratch::of(Purpose::Patch, self.bytes());
        for index in [0, per_groups - 1, len - per_groups, len - 1] {
            for pass in [0, last_pass.min(1), last_pass].map(|pass| self.outline(index, pass)) {
                most = most.max(match self.depthwise(&pass) {
                    Some(windows) => windows.scratch(),
                    None => gemm::scratch::<T>(&mut pass.product().0),
                });
            }
        }
        most
    }

    /// # Safety
    /// The windows must be valid.
    pub unsafe fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        let (len, bytes, room) = (self.len(), self.bytes(), self.room());
        let dispatcher = Dispatcher::new(executor);
        let threads = dispatcher.threads_for(self.work);
        dispatcher.with_helpers(threads, len, &|index, executor| {
            Arena::with(Purpose::Patch, bytes, |mut arena| {
                let room = room.map(|len| arena.take_elements::<T>(len));
                // SAFETY: the caller promises valid windows, and each patch is given to one thread.
                unsafe { self.compute(index, room, executor) }
            })?
        })
    }

    /// # Safety
    /// As for `run`, with the room that a patch needs. No other thread may use its outputs.
    unsafe fn compute(
        &self,
        index: usize,
        [patch, stage]: [*mut T; 2],
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let mut part = self.get(index);
        let (to, reads_c) = (part.operands.c, part.operands.epilogue.reads_c());
        let outputs = self.redirect_outputs(&mut part, stage);
        let sum = |pass| {
            Dispatcher::new(executor).check_cancel()?;
            let mut pass = self.passes.get(&part, pass);
            let input = pass.operands.a;
            let (sides, rest) = self.redirect(&mut pass, patch);
            // SAFETY: the caller promises the input and the room, and the pass reads only what was just filled.
            unsafe {
                fill(&sides, Some(input), patch, &mut rest.into_iter().collect());
                if let Some(windows) = self.depthwise(&pass) {
                    return windows.run(executor);
                }
                let (mut product, operands) = pass.product();
                gemm::run(&mut product, &operands, executor)
            }
        };
        let all = || (0..self.passes.len()).try_for_each(sum);
        let Some(axes) = &outputs else { return all() };
        // SAFETY: the caller promises these outputs and the stage's room, all of which the first pass writes.
        unsafe { Stage(Permute::new(stage, to, axes)).around(reads_c, all) }
    }
}
