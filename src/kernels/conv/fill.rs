//! Copying a part of the input into a patch, with zeros where it is padding.

use smallvec::SmallVec;

use crate::kernels::axes::{Axes, Axis, C};
use crate::kernels::copy::Permute;
use crate::kernels::simd::SimdReal;
use crate::kernels::slide::{Span, inside};

/// How one axis of a patch is filled: runs of `len` positions of the input, `step` apart. The run
/// of index `i` starts at `start + i · gap`.
#[derive(Clone, Copy)]
pub struct Runs {
    pub count: usize,
    pub len: usize,
    step: usize,
    pub gap: usize,
}

impl Runs {
    /// One run that covers all the windows, or one for each tap if that is shorter.
    pub fn new(span: &Span, outputs: usize) -> Self {
        let covering = (outputs - 1) * span.stride + (span.taps - 1) * span.dilation + 1;
        match covering <= span.taps.saturating_mul(outputs) {
            true => Self { count: 1, len: covering, step: 1, gap: 0 },
            false => Self { count: span.taps, len: outputs, step: span.stride, gap: span.dilation },
        }
    }
}

/// An axis of space as a patch holds it.
pub struct PatchAxis {
    pub runs: Runs,
    pub span: Span,
    pub from: isize,
    pub to: isize,
}

/// Fills a part of a patch: these sides whole, for each index of `axes`. There is no `from` if it is
/// all padding.
///
/// # Safety
/// The part must be writable, and the input readable where it is not padding.
pub unsafe fn fill<T: SimdReal>(
    sides: &[PatchAxis],
    from: Option<*const T>,
    to: *mut T,
    axes: &mut SmallVec<[Axis; 6]>,
) {
    let Some((side @ &PatchAxis { runs, span, .. }, inner)) = sides.split_last() else {
        let own =
            |&Axis { len, strides: [a, _, c, _] }| Axis::copying(len, from.map_or(0, |_| a), c);
        let (mut axes, zero): (Axes, _) = (axes.iter().map(own).collect(), T::ZERO);
        axes.arrange(C);
        // SAFETY: the caller promises both sides, and every stride of the zero is 0.
        return unsafe { Permute::new(from.unwrap_or(&zero), to, &axes).run() };
    };
    let step = side.from.wrapping_mul(runs.step as isize);
    for run in 0..runs.count {
        let first = span.start + (run * runs.gap) as isize;
        let real = from.map_or(0..0, |_| inside(first, runs.step, runs.len, span.len));
        let parts = [(0..real.start, None), (real.clone(), from), (real.end..runs.len, None)];
        for (range, from) in parts {
            if !range.is_empty() {
                let position = first + (range.start * runs.step) as isize;
                let from = from.map(|from| from.wrapping_offset(position.wrapping_mul(side.from)));
                let to = to.wrapping_offset((run * runs.len + range.start) as isize * side.to);
                axes.push(Axis::copying(range.len(), step, side.to));
                // SAFETY: this is a part of what the caller promises, and `inside` left the padding out.
                unsafe { fill(inner, from, to, axes) };
                axes.pop();
            }
        }
    }
}
