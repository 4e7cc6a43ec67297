//! Winograd's method, against the direct one.

use unsnag::{Padding, Tensor};
use unsnag_backend::{Graph, Window};
use unsnag_testkit::cases;

use crate::{Outcome, distance, random, traced};

/// A residual block on images whose channels are last. Only a constant filter takes Winograd's method.
fn block(
    images: &Tensor<f32>,
    outs: usize,
    zeros: [(usize, usize); 2],
    is_constant: bool,
) -> Outcome<Vec<f32>> {
    let (mut graph, taps) = (Graph::new(), random(&[outs, images.shape()[3], 3, 3], 2));
    let (pixels, given) = (graph.input("x", images.shape())?, graph.input("filter", taps.shape())?);
    let (x, filter) = (
        graph.permute(pixels, &[0, 3, 1, 2])?,
        if is_constant { graph.constant(taps.clone()) } else { given },
    );
    let (sums, bias) = (
        graph.conv(x, filter, &Window::new().padding(Padding::Explicit(&zeros)))?,
        graph.constant(random(&[outs, 1, 1], 3)),
    );
    let mut y = graph.multiply(sums, bias).and_then(|it| graph.add(it, bias))?;
    if graph.shape(y)? == graph.shape(x)? {
        y = graph.add(y, x)?;
    }
    let y = graph.silu(y)?;
    let (result, ops) =
        traced(&graph, y, &[(pixels, images.view().into()), (given, taps.view().into())])?;
    assert!(!is_constant || ops.iter().all(|op| op == "conv_winograd" || op == "copy"), "{ops:?}");
    Ok(result.as_slice()?.to_vec())
}

#[test]
fn it_is_near_the_direct_result_and_the_same_in_any_batch() {
    cases(20, |dice| {
        let ([height, width], ins) =
            ([(); 2].map(|()| 14 + dice.up_to(15)), dice.pick(&[32, 48, 144]));
        let (outs, zeros) = (
            dice.pick(&[ins, 80, 128]),
            [(); 2].map(|()| dice.pick(&[(1, 1), (1, 1), (0, 0), (2, 5)])),
        );
        // What follows a ReLU is never negative, which is the hard case.
        let mut images = random(&[3, height, width, ins], 1);
        images.as_mut_slice().iter_mut().for_each(|x| *x = x.abs());
        let got = block(&images, outs, zeros, true).unwrap();
        assert!(distance(&got, &block(&images, outs, zeros, false).unwrap()) < 1e-5);
        let last = Tensor::from_vec(
            images.view().index_axis(0, 2).unwrap().to_vec().unwrap(),
            &[1, height, width, ins],
        )
        .unwrap();
        assert!(got.ends_with(&block(&last, outs, zeros, true).unwrap()));
    });
}

#[test]
fn infinities_and_nan_stay_in_their_windows() -> Outcome {
    let mut images = random(&[1, 16, 16, 32], 1);
    (images.as_mut_slice()[(5 * 16 + 6) * 32], images.as_mut_slice()[200 * 32 + 7]) =
        (f32::INFINITY, f32::NAN);
    let [got, wanted] =
        [true, false].map(|is_constant| block(&images, 48, [(1, 1); 2], is_constant).unwrap());
    let agree = |(got, wanted): (&f32, &f32)| {
        got == wanted || got.is_nan() && wanted.is_nan() || (got - wanted).abs() < 1e-3
    };
    assert!(got.iter().zip(&wanted).all(agree) && wanted.contains(&f32::INFINITY));
    Ok(())
}
