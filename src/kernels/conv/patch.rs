//! Windows that meet padding. The input of some positions at a time is copied into scratch, once
//! and with its zeros around it, where strides alone describe the windows again.

use smallvec::SmallVec;

use super::geometry::Span;
use super::geometry::inside;
use super::windows::Windows;
use crate::executor::{Executor, Limited};
use crate::kernels::Isa;
use crate::kernels::gemm::{
    self, A, Arena, Axis, Crew, Purpose, Scratch, Source, even_piece, useful_threads,
};
use crate::kernels::simd::CACHE_LINE;
use crate::tensor::{Element, Error};

/// A patch is larger only if one window is.
const MAX_BYTES: usize = 512 << 10;
/// Each patch reads the whole filter, so it needs more positions the larger that is, and many more
/// if it must pack the filter too.
const FILTER_BYTES_PER_POSITION: usize = 256;
const POSITIONS: [usize; 2] = [100, 256];
const POSITIONS_TO_PACK_FOR: usize = 1024;
/// In vector multiply-adds: enough to hide the cost of planning a patch.
const AMPLE_WORK: usize = 1 << 18;
const FEWEST_PATCHES: usize = 4;

type Extents = SmallVec<[usize; 4]>;

pub struct Patches<'a, T> {
    whole: &'a Windows<T>,
    /// The positions along each axis of space and the batch: in all, and in one patch.
    lens: Extents,
    extents: Extents,
    is_channels_last: bool,
    work: usize,
}

/// How one axis of a patch is filled: runs of `len` positions of the input, `step` apart. The run
/// of index `i` starts at `start + i · gap`.
#[derive(Clone, Copy)]
struct Runs {
    count: usize,
    len: usize,
    step: usize,
    gap: usize,
}

impl Runs {
    /// One run that covers all the windows, or one for each tap if that is shorter.
    fn new(span: &Span, outputs: usize) -> Self {
        let covering = (outputs - 1) * span.stride + (span.taps - 1) * span.dilation + 1;
        match covering <= span.taps.saturating_mul(outputs) {
            true => Self { count: 1, len: covering, step: 1, gap: 0 },
            false => Self { count: span.taps, len: outputs, step: span.stride, gap: span.dilation },
        }
    }
}

/// An axis of space as a patch holds it.
struct Side {
    runs: Runs,
    span: Span,
    from: isize,
    to: isize,
}

impl<'a, T: Element> Patches<'a, T> {
    pub fn new(whole: &'a Windows<T>) -> Self {
        let Windows { batch, groups, ins, outs, slides, source, .. } = whole;
        let is_depthwise = ins.len == 1 && outs.len == 1;
        // Vectors can follow a row of the input only if the windows do.
        let follows_rows = slides[0].outputs().strides[A] == 1 && *source == Source::Strided;
        let bytes_of = |terms: usize| {
            (groups.len * outs.len).saturating_mul(terms).saturating_mul(size_of::<T>())
        };
        let (filter_bytes, per_position) =
            (bytes_of(whole.terms()), bytes_of(whole.terms() + 8) / CACHE_LINE + 1);
        let for_filter = match *source == Source::Panels || is_depthwise {
            true => (filter_bytes / FILTER_BYTES_PER_POSITION).clamp(POSITIONS[0], POSITIONS[1]),
            false => POSITIONS_TO_PACK_FOR,
        };
        let positions = for_filter
            .max((AMPLE_WORK / per_position).min(whole.positions().div_ceil(FEWEST_PATCHES)));

        let lens: Extents =
            slides.iter().map(|slide| slide.span.outputs).chain([batch.len]).collect();
        let (extents, work) =
            (Extents::from_elem(1, lens.len()), whole.positions().saturating_mul(per_position));
        let mut patches = Self { whole, lens, extents, is_channels_last: !follows_rows, work };
        for axis in 0..patches.lens.len() {
            let len = patches.lens[axis];
            let mut extent = (positions / patches.extents.iter().product::<usize>()).clamp(1, len);
            loop {
                patches.extents[axis] = even_piece(len, extent, 1);
                if extent == 1 || patches.bytes() <= MAX_BYTES {
                    break;
                }
                extent = extent * 3 / 4;
            }
            if extent < len {
                break;
            }
        }
        patches
    }

    /// How many elements the channels of one position take.
    fn channels(&self) -> usize {
        let (Windows { groups, ins, .. }, line) = (self.whole, CACHE_LINE / size_of::<T>());
        match groups.len * ins.len {
            // Vectors run along these. An odd number of lines spreads a window over the cache's sets.
            all if self.is_channels_last && ins.len == 1 && all >= line => {
                (all.div_ceil(line) | 1) * line
            }
            all => all,
        }
    }

    fn bytes(&self) -> usize {
        let runs = self
            .whole
            .slides
            .iter()
            .zip(&self.extents)
            .map(|(slide, &outputs)| Runs::new(&slide.span, outputs));
        let others = [self.channels(), self.extents[self.extents.len() - 1], size_of::<T>()];
        runs.map(|runs| runs.count * runs.len).chain(others).fold(1, usize::saturating_mul)
    }

    fn len(&self) -> usize {
        self.lens.iter().zip(&self.extents).map(|(len, extent)| len.div_ceil(*extent)).product()
    }

    /// The windows of one patch as they lie in the input.
    fn get(&self, mut index: usize) -> Windows<T> {
        let mut part = self.whole.clone();
        for (axis, (&len, &extent)) in self.lens.iter().zip(&self.extents).enumerate() {
            let start = index % len.div_ceil(extent) * extent;
            part.narrow(axis, start..len.min(start + extent));
            index /= len.div_ceil(extent);
        }
        part
    }

    /// Makes `part` read from `patch`. Returns the axes of the copy there: of space, and the rest.
    fn redirect(&self, part: &mut Windows<T>, patch: *const T) -> (SmallVec<[Side; 3]>, [Axis; 3]) {
        let mut step = if self.is_channels_last { self.channels() as isize } else { 1 };
        let mut sides = SmallVec::new();
        for slide in &mut part.slides {
            let (span, runs) = (slide.span, Runs::new(&slide.span, slide.span.outputs));
            sides.push(Side { runs, span, from: slide.strides[A], to: step });
            let (stride, dilation) =
                if runs.gap == 0 { (span.stride, span.dilation) } else { (1, runs.len) };
            (slide.span, slide.strides[A]) =
                (Span { len: runs.count * runs.len, start: 0, stride, dilation, ..span }, step);
            step *= slide.span.len as isize;
        }
        let (channel, image) =
            if self.is_channels_last { (1, step) } else { (step, step * self.channels() as isize) };
        let strides = [channel, channel * part.ins.len as isize, image];
        let rest = [
            (&mut part.ins, strides[0]),
            (&mut part.groups, strides[1]),
            (&mut part.batch, strides[2]),
        ];
        part.a = patch;
        (
            sides,
            rest.map(|(axis, to)| Axis {
                len: axis.len,
                strides: [std::mem::replace(&mut axis.strides[A], to), 0, to, 0],
            }),
        )
    }

    pub fn scratch(&self, isa: Isa) -> Scratch {
        // Only one axis is cut unevenly.
        let inner = [0, self.len() - 1].map(|index| {
            let mut part = self.get(index);
            self.redirect(&mut part, std::ptr::dangling());
            gemm::scratch(&mut part.product(), isa)
        });
        inner.into_iter().fold(Scratch::of(Purpose::Patch, self.bytes()), Scratch::max)
    }

    /// # Safety
    /// The windows must be valid.
    pub unsafe fn run(&self, isa: Isa, executor: &dyn Executor) -> Result<(), Error> {
        let (len, bytes) = (self.len(), self.bytes());
        let threads = useful_threads(self.work, || executor.parallelism());
        Crew::new(executor).share_indices(threads, len, 1, &|indices| {
            Arena::with(Purpose::Patch, bytes, |mut arena| {
                let (mut part, patch) =
                    (self.get(indices.start), arena.take_elements::<T>(bytes / size_of::<T>()));
                let input = part.a;
                let (sides, rest) = self.redirect(&mut part, patch);
                // Threads that run out of patches help with the last ones.
                let helpers = if indices.start + threads < len { 1 } else { threads };
                // SAFETY: the caller's promise, the patch fits its room, and its outputs are this thread's.
                unsafe {
                    fill(isa, &sides, Some(input), patch, &mut rest.into_iter().collect());
                    gemm::run(&mut part.product(), isa, &Limited::new(executor, helpers))
                }
            })?
        })
    }
}

/// Fills a part of a patch: these sides whole, for each index of `axes`. There is no `from` if it is
/// all padding.
///
/// # Safety
/// The part must be writable, and the input readable where it is not padding.
unsafe fn fill<T: Element>(
    isa: Isa,
    sides: &[Side],
    from: Option<*const T>,
    to: *mut T,
    axes: &mut SmallVec<[Axis; 6]>,
) {
    let Some((side @ &Side { runs, span, .. }, inner)) = sides.split_last() else {
        let axes = axes.iter().map(|&Axis { len, strides: [a, _, c, _] }| Axis {
            len,
            strides: [from.map_or(0, |_| a), 0, c, 0],
        });
        // SAFETY: the caller's promise, and every stride of the zero is 0.
        return unsafe {
            gemm::permute(from.unwrap_or(&T::ZERO).cast::<T::RealPart>(), to.cast(), axes, isa)
        };
    };
    for run in 0..runs.count {
        let first = span.start + (run * runs.gap) as isize;
        let real = from.map_or(0..0, |_| inside(first, runs.step, runs.len, span.len));
        for (range, from) in
            [(0..real.start, None), (real.clone(), from), (real.end..runs.len, None)]
        {
            if !range.is_empty() {
                let position = first + (range.start * runs.step) as isize;
                let from = from.map(|from| from.wrapping_offset(position.wrapping_mul(side.from)));
                let to = to.wrapping_offset((run * runs.len + range.start) as isize * side.to);
                axes.push(Axis {
                    len: range.len(),
                    strides: [side.from.wrapping_mul(runs.step as isize), 0, side.to, 0],
                });
                // SAFETY: the caller's promise, for a part of it.
                unsafe { fill(isa, inner, from, to, axes) };
                axes.pop();
            }
        }
    }
}
