//! The transposed convolution, from the axes of the forward convolution.

use super::parts::{self, Take};
use super::windows::Windows;
use crate::kernels::axes::{A, C};
use crate::kernels::simd::SimdReal;
use crate::kernels::slide::{Slide, Span};
use crate::tensor::{Error, refuse};

/// Each is planned by itself, even if only to measure its scratch.
const MAX_PHASES: usize = 1 << 20;

/// A holds the gradient of the output, and C gets that of the input. The positions of C that are a
/// stride apart are all reached by the same taps, so each such phase is a convolution of stride 1.
pub fn for_each_phase<T: SimdReal>(forward: &Windows<T>, take: Take<'_, T>) -> Result<(), Error> {
    let mut whole = Windows { ins: forward.outs, outs: forward.ins, ..forward.clone() };
    for axis in [&mut whole.batch, &mut whole.groups, &mut whole.ins, &mut whole.outs] {
        axis.strides.swap(A, C);
    }
    let phases = |span: &Span| span.stride.min(span.len);
    let all = forward.slides.iter().map(|slide| phases(&slide.span)).product();
    if all > MAX_PHASES {
        refuse!(
            TooLarge,
            "the strides of a transposed convolution multiply to {all}, past the limit of {MAX_PHASES}"
        );
    }
    for mut index in 0..all {
        let mut part = whole.clone();
        for (axis, &Slide { span, strides }) in forward.slides.iter().enumerate() {
            let [input, filter, output, bias] = strides;
            let (phase, Span { stride, dilation, .. }) = (index % phases(&span), span);
            index /= phases(&span);
            // Tap `t` reaches this phase from the output at `offset(t) / stride`, if that is whole.
            let offset = |tap: usize| phase as isize - span.start - (tap * dilation) as isize;
            let (last, gap) = reaching_taps(&span, phase).unzip();
            let gap = gap.filter(|&gap| last >= Some(gap));
            let span = Span {
                len: span.outputs,
                outputs: (span.len - phase).div_ceil(stride),
                taps: last.map_or(0, |last| gap.map_or(1, |gap| last / gap + 1)),
                start: last.map_or(0, |last| offset(last) / stride as isize),
                stride: 1,
                dilation: gap.map_or(1, |gap| gap * dilation / stride),
            };
            let times = |step: isize, count: usize| step.wrapping_mul(count as isize);
            let backwards = times(filter, gap.unwrap_or(0)).wrapping_neg();
            let strides = [output, backwards, times(input, stride), times(bias, stride)];
            part.slides[axis] = Slide { span, strides };
            part.advance(phase, [0, 0, input, bias]);
            part.advance(last.unwrap_or(0), [0, filter, 0, 0]);
        }
        parts::for_each(&part, take)?;
    }
    Ok(())
}

/// The last tap that reaches a phase, if any does, and how far apart those taps are.
fn reaching_taps(span: &Span, phase: usize) -> Option<(usize, usize)> {
    // Euclid's algorithm, which keeps `factor · dilation ≡ divisor` modulo the stride.
    let [mut divisor, mut factor, mut rest, mut next] =
        [span.stride as i128, 0, span.dilation as i128, 1];
    while rest > 0 {
        [divisor, factor, rest, next] =
            [rest, next, divisor % rest, factor - divisor / rest * next];
    }
    let (distance, gap) = (phase as i128 - span.start as i128, span.stride / divisor as usize);
    let first = (distance / divisor * factor).rem_euclid(gap as i128) as usize;
    let later = span.taps.checked_sub(first + 1).filter(|_| distance % divisor == 0)?;
    Some((first + later / gap * gap, gap))
}
