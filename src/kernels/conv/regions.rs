//! Windows whose channels are adjacent. They are read where they lie, in regions that each have the
//! same taps inside the input, so padding costs nothing.

use once_cell::race::OnceBox;
use smallvec::{SmallVec, smallvec};

use super::geometry::PerAxis;
use super::windows::{Slide, Stretch, Windows};
use crate::executor::Executor;
use crate::kernels::Isa;
use crate::kernels::gemm::{
    self, A, Arena, Axes, Axis, B, BIAS, C, Columns, Offsets, Purpose, Region, Regions, Run,
    Scratch, Source, even_piece,
};
use crate::tensor::{Element, Error};

/// Each region lists its taps, and with many regions most are too thin for whole tiles.
pub const MAX_TAPS: usize = 256;
const MAX_REGIONS: usize = 256;
/// The lists are made anew for each call, and past 9 regions of 9 runs, on the heap.
const MAX_LISTED: usize = 8192;
/// The terms of one pass, if that is more than one tap.
const DEPTH_BYTES: usize = 6 << 10;
const _: () = assert!(MAX_TAPS <= DEPTH_BYTES / size_of::<f64>(), "depthwise takes one pass");
/// A filter that is not packed is read in place if it is this small, or is one panel anyway.
const SMALL_FILTER_BYTES: usize = 32 << 10;
/// A depthwise filter that needs a larger copy goes through patches, some groups at a time.
const MAX_COPIED_BYTES: usize = 512 << 10;

const INLINE_REGIONS: usize = 9;
type List = SmallVec<[Region; INLINE_REGIONS]>;

/// The regions of the first convolution with a packed filter. Most later ones are the same, and
/// listing regions and passing them to other cores is a tenth of a small layer's time.
pub type Memo = OnceBox<Listed>;

#[derive(Clone)]
pub struct Listed {
    /// With the filter, these decide the regions.
    axes: (PerAxis<Slide>, [Axis; 2]),
    regions: Vec<Region>,
}

/// The most that a [`Memo`] comes to hold, for a filter of so many taps.
pub fn memo_bytes(taps: usize) -> usize {
    size_of::<Listed>() + INLINE_REGIONS * region_bytes(taps.min(MAX_TAPS))
}

/// The most that a region takes, with its axes and its runs on the heap.
fn region_bytes(taps: usize) -> usize {
    let run = size_of::<Run>() + size_of::<usize>();
    size_of::<Region>() + size_of::<[Axis; 4]>() + taps.next_power_of_two() * run
}

/// What a stretch of one axis adds to a region.
struct Side {
    origin: Offsets,
    outputs: Axis,
    /// Where each is in the input and in the filter, and among all the taps.
    taps: SmallVec<[[isize; 3]; 3]>,
}

pub struct InPlace<'a, T> {
    whole: &'a Windows<T>,
    storage: Columns,
    /// Between the terms of one tap in the filter, and between the taps along each axis.
    term_step: isize,
    tap_steps: PerAxis<isize>,
    regions: usize,
    taps_per_pass: usize,
}

impl<'a, T: Element> InPlace<'a, T> {
    /// None if the operands do not suit. The windows must have some terms.
    pub fn new(whole: &'a Windows<T>, isa: Isa) -> Option<Self> {
        let Windows { groups, ins, outs, slides, .. } = whole;
        let (terms, width) = (whole.terms(), gemm::panel_width::<T::RealPart>(isa, outs.len));
        let is_depthwise = whole.is_depthwise();
        let across = if is_depthwise { groups } else { outs };
        let [a, b, c, bias] = across.strides;
        if whole.taps() > MAX_TAPS || across.len < 2 || c != 1 || !matches!(bias, 0 | 1) {
            return None;
        }
        // An empty input's strides were never checked against any memory.
        if slides.iter().any(|slide| slide.span.len == 0) {
            return None;
        }
        let (mut term_step, mut tap_steps): (_, PerAxis<_>) =
            (ins.strides[B], slides.iter().map(|slide| slide.strides[B]).collect());
        let storage = match whole.source {
            Source::Strided if is_depthwise && a == 1 && groups.len >= 4 => {
                if b != 1 {
                    tap_steps = dense_steps(slides, groups.len);
                }
                Columns::Single
            }
            _ if is_depthwise || isa == Isa::Portable || ins.len > 1 && ins.strides[A] != 1 => {
                return None;
            }
            Source::Panels(terms) => {
                term_step = width as isize;
                tap_steps = dense_steps(slides, ins.len * width);
                Columns::Panels(terms)
            }
            Source::Strided => {
                let is_near = term_step.unsigned_abs() <= width
                    || (groups.len * outs.len).saturating_mul(terms)
                        <= SMALL_FILTER_BYTES / size_of::<T>();
                (b == 1 && 2 * outs.len > width && is_near)
                    .then_some(Columns::Adjacent(term_step))?
            }
        };
        let taps_per_pass =
            even_piece(whole.taps(), (DEPTH_BYTES / size_of::<T>() / ins.len).max(1), 1);
        let regions: usize = slides.iter().map(|slide| slide.stretches().count()).product();
        let are_few = regions <= MAX_REGIONS && regions * whole.taps() <= MAX_LISTED;
        let windows = Self { whole, storage, term_step, tap_steps, regions, taps_per_pass };
        (are_few && windows.copied_bytes() <= MAX_COPIED_BYTES).then_some(windows)
    }

    fn list(&self, regions: &mut List) {
        regions.reserve_exact(self.regions);
        let sides = [self.sides(0), self.sides(1), self.sides(2)];
        for z in &sides[2] {
            for y in &sides[1] {
                sides[0].iter().for_each(|x| self.add_region(regions, [x, y, z]));
            }
        }
    }

    /// Adds the region that is these stretches of the three axes.
    fn add_region(&self, regions: &mut List, [xs, ys, zs]: [&Side; 3]) {
        let origin = std::array::from_fn(|operand| {
            xs.origin[operand] + ys.origin[operand] + zs.origin[operand]
        });
        regions.push(Region {
            origin,
            rows: Axes::new(),
            runs: SmallVec::new(),
            passes: SmallVec::new(),
        });
        let region = regions.last_mut().expect("it was just added");
        for axis in [xs.outputs, ys.outputs, zs.outputs, self.whole.batch] {
            region.rows.push(axis);
        }
        let is_one_pass = self.taps_per_pass == self.whole.taps();
        for z in &zs.taps {
            for y in &ys.taps {
                for x in &xs.taps {
                    let [a, b, tap] = [0, 1, 2].map(|i| x[i] + y[i] + z[i]);
                    let pass = if is_one_pass { 0 } else { tap as usize / self.taps_per_pass };
                    self.add_run(region, Run { a, b, len: self.whole.ins.len }, pass);
                }
            }
        }
    }

    fn sides(&self, axis: usize) -> SmallVec<[Side; 3]> {
        let Some(slide @ Slide { span, .. }) = self.whole.slides.get(axis) else {
            return smallvec![Side {
                origin: [0; 4],
                outputs: Axis { len: 1, strides: [0; 4] },
                taps: smallvec![[0; 3]]
            }];
        };
        let below: usize = self.whole.slides[..axis].iter().map(|slide| slide.span.taps).product();
        let side = |[outputs, taps]: Stretch| {
            let mut along = Axis { len: outputs.len(), ..slide.outputs() };
            // Windows that miss the input may be any distance from it, and from each other.
            let reads = isize::from(!taps.is_empty());
            along.strides[A] *= reads;
            let [c, bias] =
                [C, BIAS].map(|operand| outputs.start as isize * along.strides[operand]);
            let first =
                span.start + (outputs.start * span.stride + taps.start * span.dilation) as isize;
            let tap = |tap: usize| {
                [
                    (tap - taps.start) as isize * slide.taps().strides[A],
                    tap as isize * self.tap_steps[axis],
                    (tap * below) as isize,
                ]
            };
            Side {
                origin: [reads * first * slide.strides[A], 0, c, bias],
                outputs: along,
                taps: taps.clone().map(tap).collect(),
            }
        };
        slide.stretches().map(side).collect()
    }

    /// Lengthens the last run, if this one follows it in both operands.
    fn add_run(&self, region: &mut Region, run: Run, pass: usize) {
        let is_next = |last: &&mut Run| {
            let len = last.len as isize;
            !matches!(self.storage, Columns::Single)
                && region.passes.last() == Some(&pass)
                && [last.a + len, last.b.wrapping_add(self.term_step.wrapping_mul(len))]
                    == [run.a, run.b]
        };
        match region.runs.last_mut().filter(is_next) {
            Some(last) => last.len += run.len,
            None => {
                region.runs.push(run);
                region.passes.push(pass);
            }
        }
    }

    /// Vectors run across the groups of a depthwise filter, so it is copied unless they are adjacent.
    fn copied_bytes(&self) -> usize {
        let Windows { groups, .. } = self.whole;
        let is_copied = matches!(self.storage, Columns::Single) && groups.strides[B] != 1;
        (usize::from(is_copied) * groups.len * self.whole.taps()).saturating_mul(size_of::<T>())
    }

    pub fn scratch(&self) -> Scratch {
        // There are at most two more sides than regions, and they are smaller.
        let lists = 2 * (self.regions + 2) * region_bytes(self.whole.taps());
        Scratch::of(Purpose::Stage, self.copied_bytes()).max(Scratch::of_lists(lists))
    }

    /// # Safety
    /// The windows must be valid, and the CPU must have `isa`, which is the one that was given to `new`.
    pub unsafe fn run(
        &self,
        memo: Option<&Memo>,
        isa: Isa,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let (Windows { b, groups, slides, .. }, bytes) = (self.whole, self.copied_bytes());
        if bytes == 0 {
            // SAFETY: the caller's promise.
            return unsafe { self.run_with(*b, memo, isa, executor) };
        }
        Arena::with(Purpose::Stage, bytes, |mut arena| {
            let copy = arena.take_elements::<T>(bytes / size_of::<T>());
            let axes = slides
                .iter()
                .map(Slide::taps)
                .zip(self.tap_steps.iter().copied())
                .chain([(*groups, 1)]);
            let axes = axes
                .map(|(Axis { len, strides }, to)| Axis { len, strides: [strides[B], 0, to, 0] });
            // SAFETY: the caller's promise, and the copy has room for every tap of every group.
            unsafe {
                gemm::permute(b.cast::<T::RealPart>(), copy.cast(), axes, isa);
                self.run_with(copy, memo, isa, executor)
            }
        })?
    }

    /// # Safety
    /// As for `run`, and `b` must be the filter as `tap_steps` describes it.
    unsafe fn run_with(
        &self,
        b: *const T,
        memo: Option<&Memo>,
        isa: Isa,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let &Windows { a, c, bias, groups, ins, outs, scales, activation, .. } = self.whole;
        let (axes, mut own) = ((self.whole.slides.clone(), [self.whole.batch, ins]), List::new());
        let regions = match memo.and_then(Memo::get).filter(|listed| listed.axes == axes) {
            Some(listed) => &listed.regions[..],
            None => {
                self.list(&mut own);
                if let Some(memo) = memo.filter(|memo| memo.get().is_none() && !own.spilled()) {
                    _ = memo.set(Box::new(Listed { axes, regions: own.to_vec() }));
                }
                &own
            }
        };
        let [alpha, beta] = scales.map(|scale| scale.parts()[0]);
        let regions = Regions {
            regions,
            a: a.cast(),
            b: b.cast(),
            c: c.cast(),
            bias: bias.map(gemm::Affine::cast),
            groups,
            columns: outs,
            storage: self.storage,
            passes: self.whole.taps().div_ceil(self.taps_per_pass),
            depth: self.taps_per_pass * ins.len,
            alpha,
            beta,
            activation,
        };
        // SAFETY: the caller's promise. The regions cover the output once, and their runs are the
        // taps that lie inside the input.
        unsafe { gemm::run_regions(&regions, isa, executor) }
    }
}

/// Between the taps along each axis, if each has so many elements and there are no gaps.
fn dense_steps(slides: &[Slide], mut len: usize) -> PerAxis<isize> {
    let step = |slide: &Slide| {
        let step = len as isize;
        len *= slide.span.taps;
        step
    };
    slides.iter().map(step).collect()
}
