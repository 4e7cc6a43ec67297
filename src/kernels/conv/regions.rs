//! Windows whose channels are adjacent. They are read where they lie, in regions that each have the
//! same taps inside the input, so padding costs nothing.

use once_cell::race::OnceBox;
use smallvec::{SmallVec, smallvec};

use super::geometry::PerAxis;
use super::slices::Slices;
use super::windows::Windows;
use crate::Executor;
use crate::kernels::axes::{A, Axis, B, BIAS, C, Offsets, add};
use crate::kernels::gemm::{self, BLOCK, Operands, Product, Region, Regions, Run, Why, require};
use crate::kernels::pieces::even_piece;
use crate::kernels::runtime::{Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::slide::{Slide, Stretch};
use crate::kernels::tuning::conv::{
    DEPTH_BYTES, FEWEST_TERM_BYTES, MAX_LISTED, MAX_REGIONS, MAX_SLICED_TERMS, MAX_TAPS,
    NEAR_TERM_BYTES, SMALL_FILTER_BYTES,
};
use crate::tensor::Error;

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

#[derive(Clone)]
pub struct InPlace<'a, T> {
    pub(super) whole: &'a Windows<T>,
    /// Between the terms of one tap in the filter, and between the taps along each axis.
    pub(super) term_step: isize,
    pub(super) tap_steps: PerAxis<isize>,
    /// Whether the filter's terms are too far apart to be read where they lie.
    pub(super) is_spread: bool,
    regions: usize,
    taps_per_pass: usize,
}

impl<'a, T: SimdReal> InPlace<'a, T> {
    /// The windows must have some terms, and not be depthwise. An error says why the operands do not suit.
    pub fn new(whole: &'a Windows<T>) -> Result<Self, Why> {
        let Windows { groups, ins, outs, slides, .. } = whole;
        whole.check_in_place(*outs, MAX_TAPS)?;
        let (mut term_step, mut tap_steps): (_, PerAxis<_>) =
            (ins.strides[B], slides.iter().map(|slide| slide.strides[B]).collect());
        require(whole.taps() > 1 || ins.len <= BLOCK, "one tap has more than a block of terms")?;
        require(ins.len == 1 || ins.strides[A] == 1, "the input's channels are not adjacent")?;
        let regions: usize = slides.iter().map(|slide| slide.stretches().count()).product();
        let mut is_spread = false;
        if let Some(format) = whole.packed_b {
            term_step = format.row(0, 1) as isize;
            tap_steps = dense_steps(slides, format.row(0, ins.len));
        } else {
            let len = (groups.len * outs.len).saturating_mul(whole.terms());
            is_spread = term_step.unsigned_abs() > NEAR_TERM_BYTES / size_of::<T>()
                && len > SMALL_FILTER_BYTES / size_of::<T>();
            // Without borders a plain product is as quick, and needs no slices.
            let repays_slices = regions > 1 && whole.terms() <= MAX_SLICED_TERMS;
            let is_wide = outs.len > FEWEST_TERM_BYTES / size_of::<T>();
            let suits = outs.strides[B] == 1 && is_wide && (!is_spread || repays_slices);
            require(suits, "the filter needs packing")?;
        }
        let taps_per_pass =
            even_piece(whole.taps(), (DEPTH_BYTES / size_of::<T>() / ins.len).max(1), 1);
        let is_short_list = regions <= MAX_REGIONS && regions * whole.taps() <= MAX_LISTED;
        require(is_short_list, "it has many borders")?;
        Ok(Self { whole, term_step, tap_steps, is_spread, regions, taps_per_pass })
    }

    /// The offsets of its rows and terms in A are those that `list` gives.
    pub fn product(&self) -> (Product, Operands<T>) {
        let (whole, mut product) = (self.whole, Product::new::<T>());
        product.batch.push(whole.groups);
        product.m.push(Axis { len: whole.positions(), strides: [0; 4] });
        product.n.push(whole.outs);
        product.sum(whole.terms(), [0, self.term_step]);
        product.packed_b = whole.packed_b;
        product.regions = Some(Regions {
            passes: whole.taps().div_ceil(self.taps_per_pass),
            depth: self.taps_per_pass * whole.ins.len,
        });
        let operands = whole.operands.bind(&mut product);
        (product, operands)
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
        let origin = add(add(xs.origin, ys.origin), zs.origin);
        regions.push(Region { origin, ..Region::default() });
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
                outputs: Axis::UNIT,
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
            let first = span.position(outputs.start, taps.start);
            let tap = |tap: usize| {
                let in_input = (tap - taps.start) as isize * slide.taps().strides[A];
                [in_input, tap as isize * self.tap_steps[axis], (tap * below) as isize]
            };
            let origin = [reads * first * slide.strides[A], 0, c, bias];
            Side { origin, outputs: along, taps: taps.clone().map(tap).collect() }
        };
        slide.stretches().map(side).collect()
    }

    /// Lengthens the last run, if this one follows it in both operands.
    fn add_run(&self, region: &mut Region, run: Run, pass: usize) {
        let is_next = |last: &&mut Run| {
            let len = last.len as isize;
            region.passes.last() == Some(&pass)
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

    pub fn scratch(&self) -> Scratch {
        // There are at most two more sides than regions, and they are smaller.
        let lists = 2 * (self.regions + 2) * region_bytes(self.whole.taps());
        let copied = Slices::new(self).map_or(0, |it| it.bytes());
        Scratch::of(Purpose::Stage, copied).max(Scratch::of_lists(lists))
    }

    /// # Safety
    /// The windows must be valid. A memo must be that of their filter.
    pub unsafe fn run(&self, memo: Option<&Memo>, executor: &dyn Executor) -> Result<(), Error> {
        // SAFETY: the caller promises valid windows, and `tap_steps` are the filter's own.
        unsafe {
            match Slices::new(self) {
                Some(slices) => slices.run(memo, executor),
                None => self.run_with(self.whole.operands.b, memo, executor),
            }
        }
    }

    /// # Safety
    /// As for `run`, and `b` must be the filter as `tap_steps` describes it.
    pub(super) unsafe fn run_with(
        &self,
        b: *const T,
        memo: Option<&Memo>,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let (axes, mut own) =
            ((self.whole.slides.clone(), [self.whole.batch, self.whole.ins]), List::new());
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
        let (mut product, operands) = self.product();
        // SAFETY: the caller promises valid windows. The regions cover the output once, and their
        // runs are the taps that lie inside the input.
        unsafe {
            gemm::run_in_regions(&mut product, &Operands { b, ..operands }, regions, executor)
        }
    }
}

/// Between the taps along each axis, if each has so many elements and there are no gaps.
pub fn dense_steps(slides: &[Slide], mut len: usize) -> PerAxis<isize> {
    let step = |slide: &Slide| {
        let step = len as isize;
        len *= slide.span.taps;
        step
    };
    slides.iter().map(step).collect()
}
