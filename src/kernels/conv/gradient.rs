//! Both gradients, from the axes of the forward convolution.

use super::geometry::{PerAxis, Span};
use super::windows::{Part, Slide, Stretch, Take, Windows};
use crate::kernels::Isa;
use crate::kernels::gemm::{A, Axis, B, BIAS, C, Product};
use crate::tensor::{Element, Error, refuse};

/// Each is planned by itself, even if only to measure its scratch.
const MAX_PHASES: usize = 1 << 20;

/// A holds the gradient of the output, and C gets that of the input. The positions of C that are a
/// stride apart are all reached by the same taps, so each such phase is a convolution of stride 1.
pub fn for_each_phase<T: Element>(
    forward: &Windows<T>,
    isa: Isa,
    take: Take<'_, T>,
) -> Result<(), Error> {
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
        for (axis, &Slide { span, strides: [input, filter, output, bias] }) in
            forward.slides.iter().enumerate()
        {
            let (phase, Span { stride, dilation, .. }) = (index % phases(&span), span);
            index /= phases(&span);
            // Tap `t` reaches this phase from the output at `offset(t) / stride`, if that is whole.
            let offset = |tap: usize| phase as isize - span.start - (tap * dilation) as isize;
            let mut reaching =
                (0..span.taps).rev().filter(|&tap| offset(tap) % stride as isize == 0);
            let last = reaching.next();
            let gap = last.zip(reaching.next()).map(|(last, before)| last - before);
            let span = Span {
                len: span.outputs,
                outputs: (span.len - phase).div_ceil(stride),
                taps: last.map_or(0, |last| gap.map_or(1, |gap| last / gap + 1)),
                start: last.map_or(0, |last| offset(last) / stride as isize),
                stride: 1,
                dilation: gap.map_or(1, |gap| gap * dilation / stride),
            };
            let times = |step: isize, count: usize| step.wrapping_mul(count as isize);
            let strides = [
                output,
                times(filter, gap.unwrap_or(0)).wrapping_neg(),
                times(input, stride),
                times(bias, stride),
            ];
            part.slides[axis] = Slide { span, strides };
            part.advance(phase, [0, 0, input, bias]);
            part.advance(last.unwrap_or(0), [0, filter, 0, 0]);
        }
        part.for_each_part(isa, take)?;
    }
    Ok(())
}

/// The first has all the taps, even if no output does.
fn regions(slide: &Slide) -> Vec<Stretch> {
    let taps = slide.span.taps;
    let borders = slide.stretches().filter(|[_, own]| (1..taps).contains(&own.len()));
    [[slide.interior(), 0..taps]].into_iter().chain(borders).collect()
}

/// A holds the input and B the gradient of the output, and C gets that of the filter. Each region
/// of the output adds to the taps that it has, so no padding is ever read.
pub fn for_each_region<T: Element>(forward: &Windows<T>, take: Take<'_, T>) -> Result<(), Error> {
    let regions: PerAxis<_> = forward.slides.iter().map(regions).collect();
    let swapped = |Axis { len, strides }: Axis| Axis {
        len,
        strides: [strides[A], strides[C], strides[B], strides[BIAS]],
    };
    for whole_index in 0..regions.iter().map(Vec::len).product() {
        let (mut part, mut index) = (forward.clone(), whole_index);
        for (axis, regions) in regions.iter().enumerate() {
            let [outputs, taps] = &regions[index % regions.len()];
            index /= regions.len();
            let slide = forward.slides[axis];
            part.advance(outputs.start, swapped(slide.outputs()).strides);
            part.advance(taps.start, swapped(slide.taps()).strides);
            part.slides[axis].span =
                Span { outputs: outputs.len(), taps: taps.len(), ..slide.span };
        }

        let mut product = Product::new(part.first_window(), part.b, part.c);
        let kept = [part.outs, part.ins].into_iter().chain(part.slides.iter().map(Slide::taps));
        kept.chain([part.groups]).for_each(|axis| product.keep(swapped(axis)));
        for Axis { len, strides } in part.slides.iter().map(Slide::outputs).chain([part.batch]) {
            product.sum(len, [strides[A], strides[C]]);
        }
        let [alpha, beta] = part.scales;
        product.scale(alpha.parts(), if whole_index == 0 { beta } else { T::ONE }.parts());
        take(Part::Whole(&mut product))?;
    }
    Ok(())
}
