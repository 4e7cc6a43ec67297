//! The gradient of the filter, from the axes of the forward convolution.

use super::parts::{Part, Take};
use super::windows::Windows;
use crate::kernels::axes::{A, Axis, B, BIAS, C};
use crate::kernels::gemm::{Operands, Product};
use crate::kernels::simd::SimdReal;
use crate::kernels::slide::{Slide, Span, Stretch};
use crate::tensor::Error;

/// The first has all the taps, even if no output does.
fn regions(slide: &Slide) -> impl Iterator<Item = Stretch> {
    let taps = slide.span.taps;
    let borders = slide.stretches().filter(move |[_, own]| (1..taps).contains(&own.len()));
    [[slide.interior(), 0..taps]].into_iter().chain(borders)
}

fn swapped(Axis { len, strides }: Axis) -> Axis {
    Axis { len, strides: [strides[A], strides[C], strides[B], strides[BIAS]] }
}

/// A holds the input and B the gradient of the output, and C gets that of the filter. Each region
/// of the output adds to the taps that it has, so no padding is ever read. The first `uncut` axes
/// are yet to be cut into regions.
pub fn for_each_region<T: SimdReal>(
    forward: &Windows<T>,
    uncut: usize,
    take: Take<'_, T>,
) -> Result<(), Error> {
    let Some(axis) = uncut.checked_sub(1) else { return take(Part::Whole(&mut product(forward))) };
    let slide = forward.slides[axis];
    regions(&slide).enumerate().try_for_each(|(index, [outputs, taps])| {
        let mut part = forward.clone();
        part.operands.epilogue = part.operands.epilogue.for_pass(index, index + 1);
        part.advance(outputs.start, swapped(slide.outputs()).strides);
        part.advance(taps.start, swapped(slide.taps()).strides);
        part.slides[axis].span = Span { outputs: outputs.len(), taps: taps.len(), ..slide.span };
        for_each_region(&part, axis, take)
    })
}

fn product<T: SimdReal>(region: &Windows<T>) -> (Product, Operands<T>) {
    let mut product = Product::new::<T>();
    let kept = [region.outs, region.ins].into_iter().chain(region.slides.iter().map(Slide::taps));
    kept.chain([region.groups]).for_each(|axis| product.keep(swapped(axis)));
    for Axis { len, strides } in region.slides.iter().map(Slide::outputs).chain([region.batch]) {
        product.sum(len, [strides[A], strides[C]]);
    }
    let operands = region.at_first_window().bind(&mut product);
    (product, operands)
}
