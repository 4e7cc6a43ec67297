//! Depthwise windows whose groups are adjacent. They are read where they lie, a line or two of outputs at a
//! time, and padding is left out.

use std::mem::{MaybeUninit, replace};
use std::ops::Range;

use super::windows::Windows;
use crate::Executor;
use crate::kernels::axes::{A, Axes, Axis, B, BIAS, add};
use crate::kernels::copy::Permute;
use crate::kernels::gemm::{self, Form, InputLine, Operands, Why, require};
use crate::kernels::pieces::{even_piece, fill, next_piece, pieces};
use crate::kernels::runtime::{self, Arena, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::{CACHE_LINE, Isa, SimdReal};
use crate::kernels::slide::{Slide, Span};
use crate::kernels::tuning::depthwise::*;
use crate::kernels::tuning::{MAX_CLAIM, MIN_CLAIM};
use crate::tensor::Error;

pub struct Depthwise<'a, T> {
    whole: &'a Windows<T>,
    /// How many groups of the filter are copied at a time, or 0 if they are plain and adjacent as they lie.
    copied: usize,
}

impl<'a, T: SimdReal> Depthwise<'a, T> {
    /// The windows must be depthwise, and have some terms. An error says why the operands do not suit.
    pub fn new(whole: &'a Windows<T>) -> Result<Self, Why> {
        let Axis { len: groups, strides: [a, b, ..] } = whole.groups;
        require(groups >= MIN_GROUPS, "too few groups to fill a vector")?;
        whole.check_in_place(whole.groups, MAX_TAPS)?;
        require(a == 1 && whole.packed_b.is_none(), "the input's channels are not adjacent")?;
        let is_copied = b != 1 || !matches!(whole.operands.forms[B], Form::Plain);
        let fitting = MAX_COPIED_BYTES / CACHE_LINE / whole.taps() * (CACHE_LINE / size_of::<T>());
        let copied = if is_copied { groups.min(fitting) } else { 0 };
        Ok(Self { whole, copied })
    }

    fn copied_len(&self) -> usize {
        self.copied * self.whole.taps()
    }

    /// Prints what it is, in the words of a route.
    pub fn announce(&self, call: &str) {
        let (whole, bits, isa) = (self.whole, 8 * size_of::<T>(), Isa::current());
        let (batch, m, k) = (whole.groups.len, whole.positions(), whole.taps());
        let route = "depthwise (each group is one column)";
        runtime::report(format_args!(
            "{call} f{bits} {isa} batch={batch} m={m} n=1 k={k}: {route}"
        ));
    }

    pub fn scratch(&self) -> Scratch {
        Scratch::of(Purpose::Stage, self.copied_len() * size_of::<T>())
    }

    /// # Safety
    /// The windows must be valid.
    pub unsafe fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        if self.copied == 0 {
            // SAFETY: the caller promises valid windows, and `new` found them to suit.
            return unsafe { Lines::new(self.whole).run(executor) };
        }
        Arena::with(Purpose::Stage, self.copied_len() * size_of::<T>(), |mut arena| {
            let to = arena.take_elements::<T>(self.copied_len());
            pieces(0..self.whole.groups.len, self.copied).try_for_each(|groups| {
                let mut own = self.whole.clone();
                own.narrow(own.slides.len() + 1, groups);
                // SAFETY: the caller promises the windows, and the copy has room for every tap of these groups.
                unsafe {
                    copy_filter(&mut own, to);
                    Lines::new(&own).run(executor)
                }
            })
        })?
    }
}

/// Makes the windows read a dense copy of their filter, with the groups fastest.
///
/// # Safety
/// They must be valid and depthwise, and `to` have room for every tap of every group.
unsafe fn copy_filter<T: SimdReal>(
    Windows { operands, groups, slides, .. }: &mut Windows<T>,
    to: *mut T,
) {
    let (mut axes, taps) =
        (Axes::new(), slides.iter_mut().map(|it| (it.span.taps, &mut it.strides[B])));
    for (len, stride) in [(groups.len, &mut groups.strides[B])].into_iter().chain(taps) {
        let dense = axes.len() as isize;
        axes.push(Axis::copying(len, replace(stride, dense), dense));
    }
    axes.fuse();
    let (from, form) = (replace(&mut operands.b, to), replace(&mut operands.forms[B], Form::Plain));
    // SAFETY: the caller promises the filter and the room. Only a filter for `f32` is narrow.
    unsafe {
        match form.widening() {
            Some(widening) => widening.copy(from, to, &axes),
            None => Permute::new(from, to, &axes).run(),
        }
    }
}

/// The work, in units of some groups of some outputs of a tile's lines, in one phase.
struct Lines<'a, T> {
    operands: &'a Operands<T>,
    /// Along a line, across the lines, and the rest, with the batch. The taps of the first are the fastest in a sum.
    slides: [Slide; 4],
    groups: Axis,
    /// The most outputs along each slide in a unit.
    extents: [usize; 4],
}

impl<'a, T: SimdReal> Lines<'a, T> {
    fn new(Windows { operands, batch, groups, slides, .. }: &'a Windows<T>) -> Self {
        let [x, y, z] = [0, 1, 2].map(|axis| *slides.get(axis).unwrap_or(&Slide::UNIT));
        let span = Span { len: batch.len, outputs: batch.len, ..Slide::UNIT.span };
        let mut slides = [x, y, z, Slide { span, strides: batch.strides }];
        if x.span.outputs <= FEW_OUTPUTS {
            // Passing an axis of one tap, or being one, keeps the order of the sum.
            let has_one_tap = |it: &Slide| it.span.taps == 1;
            let may_lead =
                |axis| has_one_tap(&slides[axis]) || slides[..axis].iter().all(has_one_tap);
            let is_better =
                |&axis: &usize| slides[axis].span.outputs > FEW_OUTPUTS && may_lead(axis);
            let leader = (1..slides.len()).find(is_better).unwrap_or(0);
            slides[..=leader].rotate_right(1);
        }
        let longest = slides[0].span.outputs.div_ceil(slides[0].phases());
        let width = even_piece(longest, UNIT_OUTPUTS, gemm::DEPTHWISE_WIDTH);
        let extents = [width, gemm::lines_that_fit(Isa::current().registers()), 1, 1];
        Self { operands, slides, groups: *groups, extents }
    }

    /// # Safety
    /// The windows must be valid, and suit as they lie.
    unsafe fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        let (mut places, mut outputs, mut taps) = (1, 1, 1);
        for (slide @ Slide { span, .. }, extent) in self.slides.iter().zip(self.extents) {
            places *= span.outputs.div_ceil(slide.phases() * extent) * slide.phases();
            (outputs, taps) = (outputs * span.outputs.min(extent), taps * span.taps);
        }
        let (lanes, groups) = (Isa::current().lanes(size_of::<T>()), self.groups.len);
        let per_vector = COST * outputs * (taps + TILE_TERMS);
        let work = |groups: usize| groups.div_ceil(lanes).saturating_mul(per_vector);
        let dispatcher = Dispatcher::new(executor);
        let threads = dispatcher.threads_for(places.saturating_mul(work(groups)));
        // With too few places, the threads share the groups.
        let (share, line) =
            (groups.div_ceil(threads.div_ceil(places)), CACHE_LINE / size_of::<T>());
        let deepest = share.next_multiple_of(line).min(UNIT_BYTES / size_of::<T>());
        let depth = even_piece(groups, deepest, line);
        let (units, per_unit) = (places * groups.div_ceil(depth), work(depth));
        let least = MIN_CLAIM.div_ceil(per_unit);
        let most = (COST * MAX_CLAIM).div_ceil(least * per_unit);
        dispatcher.inwards(threads, units.div_ceil(least), most, &|claimed| {
            for unit in claimed.start * least..units.min(claimed.end * least) {
                // SAFETY: the caller promises the windows, and each unit is given to one thread.
                unsafe { self.compute(unit, depth) }
            }
        })
    }

    /// A unit has up to `depth` groups.
    ///
    /// # Safety
    /// As for `run`, and no other thread may use this unit's outputs.
    unsafe fn compute(&self, mut unit: usize, depth: usize) {
        let groups = next_piece(&mut unit, self.groups.len, depth);
        let (mut slides, mut origin) =
            (self.slides, self.groups.scaled(groups.start as isize).strides);
        for (slide, extent) in slides.iter_mut().zip(self.extents) {
            let (phases, outputs) = (slide.phases(), slide.span.outputs);
            if phases > 1 {
                origin = add(origin, slide.keep_phase(next_piece(&mut unit, phases, 1).start));
            }
            // Later phases may have an output less.
            let Range { start, end } = next_piece(&mut unit, outputs.div_ceil(phases), extent);
            if start == slide.span.outputs {
                return;
            }
            origin = add(origin, slide.narrow(start..end.min(slide.span.outputs)));
        }
        let ([along, down, inner, outer], mut len) = (&slides, 0);
        let mut room = [MaybeUninit::uninit(); 2 * MAX_TAPS];
        for [a, b] in taps_inside(outer) {
            for [own_a, own_b] in taps_inside(inner) {
                len += fill(&mut room[len..], input_lines(down, a + own_a, b + own_b)).len();
            }
        }
        let Operands { a, b, c, ref epilogue, .. } = self.operands.offset(origin);
        let kernel = gemm::Depthwise {
            a,
            b,
            c,
            epilogue,
            along,
            // SAFETY: so many were just written.
            lines: unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), len) },
            down: (down.span.outputs == 2).then_some(down.strides),
            groups: groups.len(),
            bias_repeats: self.groups.strides[BIAS] == 0,
        };
        // SAFETY: the caller promises these outputs and groups, and the lines are those inside the input.
        unsafe { kernel.run() }
    }
}

/// Where each tap of a slide's first output is in A and in B, unless it meets padding.
#[inline]
fn taps_inside(&Slide { span, strides }: &Slide) -> impl Iterator<Item = [isize; 2]> {
    span.taps_inside(0)
        .map(move |tap| [span.position(0, tap) * strides[A], tap as isize * strides[B]])
}

/// Each position inside the input that the one or two outputs of a slide read, in order, from these offsets.
#[inline]
fn input_lines(
    &Slide { span, strides }: &Slide,
    a: isize,
    b: isize,
) -> impl Iterator<Item = InputLine> {
    let mut taps: [Range<usize>; 2] =
        [0, 1].map(|output| if output < span.outputs { span.taps_inside(output) } else { 0..0 });
    std::iter::from_fn(move || {
        let next = [0, 1].map(|it| taps[it].clone().next().map(|tap| span.position(it, tap)));
        let position = next.into_iter().flatten().min()?;
        let tap = |output: usize| (next[output] == Some(position)).then(|| taps[output].next())?;
        let b = [0, 1].map(tap).map(|tap| Some(b + tap? as isize * strides[B]));
        Some(InputLine { a: a + position * strides[A], b })
    })
}
