//! Ops on each element, from inputs with any strides.

use unsnag::{Error, Executor, View};

use super::parallel::for_each_piece;
use crate::op::Map;

/// A strided input is gathered this many elements at a time.
const BATCH: usize = 256;

/// Both inputs have the output's shape. An op of one input ignores the second.
pub fn run(
    map: Map,
    inputs: [&View<'_, f32>; 2],
    output: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    assert!(inputs.iter().all(|input| input.layout().len() == output.len()));
    for_each_piece(executor, output, 1, 1, |start, piece| {
        let mut buffers = [None, None];
        for (start, out) in (start..).step_by(BATCH).zip(piece.chunks_mut(BATCH)) {
            let [a, b] = &mut buffers;
            let a = elements(inputs[0], start, out.len(), a);
            let b = if std::ptr::eq(inputs[0], inputs[1]) {
                a
            } else {
                elements(inputs[1], start, out.len(), b)
            };
            let triples = out.iter_mut().zip(a).zip(b).map(|((out, &a), &b)| (out, a, b));
            match map {
                Map::Copy => triples.for_each(|(out, a, _)| *out = a),
                Map::Add => triples.for_each(|(out, a, b)| *out = a + b),
                Map::Multiply => triples.for_each(|(out, a, b)| *out = a * b),
                Map::Relu => triples.for_each(|(out, a, _)| *out = if a < 0.0 { 0.0 } else { a }),
                Map::WherePositive => {
                    triples.for_each(|(out, a, b)| *out = if a > 0.0 { b } else { 0.0 })
                }
                Map::Accumulate(factor) => triples.for_each(|(out, a, _)| *out += factor * a),
            }
        }
    })
}

/// `len` elements from position `start` in row-major order, in place if they are contiguous.
fn elements<'a>(
    view: &View<'a, f32>,
    start: usize,
    len: usize,
    buffer: &'a mut Option<[f32; BATCH]>,
) -> &'a [f32] {
    if let Some(all) = view.as_slice() {
        return &all[start..][..len];
    }
    let buffer = &mut buffer.get_or_insert([0.0; BATCH])[..len];
    let axes = || view.shape().iter().zip(view.layout().strides()).rev().filter(|axis| *axis.0 > 1);
    let (&row_len, &step) = axes().next().expect("a single element is contiguous");
    let mut done = 0;
    while done < len {
        let locate = |(rest, offset), (&len, stride): (&usize, &isize)| {
            (rest / len, offset + (rest % len) as isize * stride)
        };
        let (_, offset) = axes().fold((start + done, 0), locate);
        let run = (row_len - (start + done) % row_len).min(len - done);
        for (i, slot) in buffer[done..][..run].iter_mut().enumerate() {
            // SAFETY: the position is below the view's length, so this is one of its elements.
            *slot = unsafe { view.as_ptr().offset(offset + i as isize * step).read() };
        }
        done += run;
    }
    buffer
}
