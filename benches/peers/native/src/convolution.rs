//! Our forward convolution, with the same three functions as `onednn.cpp`.

use unsnag::{Conv, CurrentPool, PackedFilter, Padding, Tensor, View};

/// Each is for rows and then columns.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Case {
    input: [usize; 4],
    filter: [usize; 4],
    output: [usize; 4],
    stride: [usize; 2],
    dilation: [usize; 2],
    before: [usize; 2],
    after: [usize; 2],
    groups: usize,
}

/// The images have their channels last.
pub struct Prepared {
    case: Case,
    input: Tensor<f32>,
    filter: PackedFilter<f32>,
    output: Tensor<f32>,
}

const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

/// # Safety
/// The input is NHWC and the filter OIHW, with the case's shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn conv_prepare(
    case: &Case,
    input: *const f32,
    filter: *const f32,
) -> Box<Prepared> {
    // SAFETY: the caller's promise.
    let [input, filter] = [(input, case.input), (filter, case.filter)]
        .map(|(first, shape)| unsafe { std::slice::from_raw_parts(first, shape.iter().product()) });
    let channels_last = |[n, c, h, w]: [usize; 4]| [n, h, w, c];
    Box::new(Prepared {
        case: *case,
        input: Tensor::from_fn(&channels_last(case.input), |i| input[i]).unwrap(),
        filter: PackedFilter::new(View::new(filter, &case.filter).unwrap(), case.groups).unwrap(),
        output: Tensor::zeros(&channels_last(case.output)).unwrap(),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn conv_run(Prepared { case, input, filter, output }: &mut Prepared, calls: usize) {
    for _ in 0..calls {
        Conv::with_packed(input.view().permute(&TO_CHANNELS_FIRST).unwrap(), filter)
            .stride(&case.stride)
            .dilation(&case.dilation)
            .padding(Padding::Explicit(&[0, 1].map(|axis| (case.before[axis], case.after[axis]))))
            .run(&CurrentPool, output.view_mut().permute(&TO_CHANNELS_FIRST).unwrap())
            .unwrap();
    }
}

/// Frees it, and gives its last result.
///
/// # Safety
/// The output has room for that, as NHWC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn conv_finish(prepared: Box<Prepared>, output: *mut f32) {
    let result = prepared.output.as_slice();
    // SAFETY: the caller's promise.
    unsafe { output.copy_from(result.as_ptr(), result.len()) };
}
