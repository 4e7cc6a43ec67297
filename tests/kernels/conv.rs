//! Convolutions and their gradients.

use unsnag::{Complex, Conv, Error, Layout, PackedFilter, Padding, Serial, Tensor, View};
use unsnag_testkit::trials::conv::{Channels, FILTER, INPUT, OUTPUT, Side, convolution_with};
use unsnag_testkit::{Dice, cases, cases_of};

fn side(dice: &mut Dice<'_>, longest: usize) -> Side {
    let (taps, stride) = (dice.pick(&[1, 2, 3, 3, 5]), dice.pick(&[1, 1, 1, 2, 3, 4]));
    let dilation = dice.pick(&[1, 1, 1, 2, 3, 7]);
    let [before, after] = [(); 2].map(|()| dice.pick(&[0, 0, 1, 2, 9]));
    let shortest = usize::saturating_sub((taps - 1) * dilation + 1, before + after);
    Side::new([shortest + dice.up_to(longest - 1), taps, stride, dilation], (before, after))
}

const fn same(len: usize, taps: usize, stride: usize, dilation: usize) -> Side {
    let half = (taps - 1) * dilation / 2;
    Side::new([len, taps, stride, dilation], (half, half))
}

/// Batch, groups and their channels, and the sides: several patches; an interior read in place; a
/// dilation too wide for one run; a long depthwise; a first layer; many channels; groups
/// that fill the cache; a depthwise layer whose groups are copied and summed in pieces.
const LARGE: [(Channels, &[Side]); 9] = [
    ([1, 3, 160, 70], &[same(4, 3, 1, 1), same(3, 3, 1, 1)]),
    ([2, 1, 20, 40], &[same(37, 3, 1, 1), same(41, 3, 1, 1)]),
    ([1, 1, 4, 18], &[same(90, 3, 1, 1), same(100, 3, 1, 1)]),
    ([2, 2, 16, 17], &[same(5000, 2, 1, 64)]),
    ([1, 1, 90, 9], &[same(60, 3, 1, 25), same(50, 3, 2, 21)]),
    ([2, 70, 1, 1], &[same(30, 3, 1, 1), same(29, 3, 2, 1)]),
    ([1, 1, 3, 24], &[same(70, 7, 2, 1), same(64, 7, 2, 1)]),
    ([1, 1, 300, 130], &[same(5, 3, 1, 1), same(6, 3, 1, 1)]),
    ([1, 2700, 1, 1], &[same(2, 7, 1, 1), same(3, 7, 1, 1)]),
];

/// Windows that take several passes: cut between taps or channels, with several panels; within the
/// channels; along one row; and depthwise, with a last patch of one group.
const WIDE: [(Channels, &[Side]); 5] = [
    ([1, 1, 1900, 66], &[same(1, 3, 1, 1), same(2, 3, 1, 1)]),
    ([1, 2, 17_001, 2], &[same(2, 3, 1, 1)]),
    ([2, 2, 1, 2], &[same(9, 20_001, 2, 3)]),
    ([2, 97, 1, 1], &[same(5, 17, 1, 1), same(10, 19, 2, 1)]),
    ([1, 19, 1, 1], &[same(300, 601, 1, 1)]),
];

#[test]
fn small_convolutions_match_the_reference() {
    let channels =
        [[1, 3, 5], [1, 17, 2], [2, 3, 19], [3, 1, 2], [5, 1, 1], [19, 1, 1], [1, 0, 2], [2, 2, 0]];
    cases_of(&channels, 2000, |dice, &[groups, ins, outs]| {
        let (axes, longest) = dice.pick(&[(1, 40), (2, 9), (3, 3)]);
        let sides = Vec::from_iter((0..axes).map(|_| side(dice, longest)));
        let batch = dice.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 3]);
        let sought = dice.pick(&[INPUT, FILTER, OUTPUT]);
        convolution_with(dice, [batch, groups, ins, outs], &sides, sought);
    });
}

#[test]
fn large_convolutions_match_the_reference() {
    cases_of(&LARGE, 100, |dice, &(channels, sides)| {
        let sought = dice.pick(&[INPUT, FILTER, OUTPUT, OUTPUT]);
        convolution_with(dice, channels, sides, sought);
    });
}

#[test]
fn wide_windows_match_the_reference() {
    cases_of(&WIDE, 100, |dice, &(channels, sides)| {
        let sought = dice.pick(&[INPUT, OUTPUT, OUTPUT, OUTPUT]);
        convolution_with(dice, channels, sides, sought);
    });
}

#[test]
fn depthwise_windows_of_any_width_match_the_reference() {
    cases(100, |dice| {
        let [height, width, stride, groups] = [2, 6, 1, 395].map(|most| dice.up_to(most));
        let sides = [same(3, 1 + height, 1, 1), same(19, 2 + width, 1 + stride, 1)];
        convolution_with(dice, [1, 4 + groups, 1, 1], &sides, OUTPUT);
    });
}

/// Lines of several tiles, in phases, in sweeps of four taps with some left, and too short to lead.
#[test]
fn depthwise_lines_of_any_kind_match_the_reference() {
    cases(300, |dice| {
        let (taps, stride) = (dice.pick(&[1, 2, 3, 3, 4, 5, 7, 10]), dice.pick(&[1, 1, 1, 2, 3]));
        let (dilation, padding) = (dice.pick(&[1, 1, 2, 5]), (dice.up_to(6), dice.up_to(6)));
        let shortest = usize::saturating_sub((taps - 1) * dilation + 1, padding.0 + padding.1);
        let len = shortest + dice.pick(&[0, 1, 7, 20, 37, 150]);
        let mut sides = Vec::from_iter((0..dice.up_to(2)).map(|_| side(dice, 5)));
        sides.push(Side::new([len, taps, stride, dilation], padding));
        let channels = [dice.pick(&[1, 1, 4]), dice.pick(&[4, 16, 21]), 1, 1];
        let sought = dice.pick(&[INPUT, OUTPUT, OUTPUT]);
        convolution_with(dice, channels, &sides, sought);
    });
}

/// There is one tile of outputs, so threads share the groups.
#[test]
fn depthwise_window_as_large_as_its_image_matches_the_reference() {
    let sides = [(); 2].map(|()| Side::new([7, 7, 1, 1], (0, 0)));
    cases_of(&[[8, 500, 1, 1], [5, 1100, 1, 1]], 12, |dice, &channels| {
        convolution_with(dice, channels, &sides, OUTPUT);
    });
}

/// Layers that are cheap enough to meet every kind of epilogue, dense and depthwise.
#[test]
fn each_method_scales_adds_and_activates() {
    let sides = [(); 2].map(|()| Side::new([24, 3, 1, 1], (0, 0)));
    cases_of(&[[2, 1, 24, 24], [2, 24, 1, 1]], 80, |dice, &channels| {
        convolution_with(dice, channels, &sides, OUTPUT);
    });
}

#[test]
fn packed_filter_serves_images_of_any_size_in_any_order() {
    let value = |i: usize| (i * 7 % 5) as f32 - 2.0;
    for (channels, groups) in [(83, 83), (8, 1)] {
        let filter = Tensor::from_fn(&[channels, channels / groups, 3, 3], value).unwrap();
        let packed = PackedFilter::new(&filter, groups).unwrap();
        for [batch, side, stride] in [[1, 13, 1], [1, 13, 1], [2, 13, 1], [1, 21, 2], [1, 13, 1]] {
            let image = Tensor::from_fn(&[batch, side, side, channels], value).unwrap();
            let image = image.view().permute(&[0, 3, 1, 2]).unwrap();
            let shape = [batch, side.div_ceil(stride), side.div_ceil(stride), channels];
            let run = |conv: Conv<'_, f32>| {
                let mut out = Tensor::zeros(&shape).unwrap();
                let conv = conv.groups(groups).stride(&[stride; 2]).padding(Padding::SameUpper);
                conv.run(&Serial, out.view_mut().permute(&[0, 3, 1, 2]).unwrap()).map(|()| out)
            };
            let planar = Tensor::from_vec(image.to_vec().unwrap(), image.shape()).unwrap();
            assert_eq!(run(Conv::with_packed(&image, &packed)), run(Conv::new(&planar, &filter)));
        }
    }
}

#[test]
fn scratch_is_bounded_however_large_a_window_is() {
    const MANY: usize = 1 << 20;
    let ones = |shape: &[usize]| View::new(&[1.0f64], &[]).unwrap().broadcast(shape).unwrap();
    for [groups, ins, taps] in
        [[MANY, 1, 3], [MANY, 2, 3], [1, MANY, 3], [1, 1, MANY], [64, 1, MANY]]
    {
        let conv = Conv::new(ones(&[1, groups * ins, 5]), ones(&[groups, ins, taps]));
        let conv = conv.groups(groups).padding(Padding::Causal);
        let bytes = conv.scratch(&Layout::row_major(&[1, groups, 5]).unwrap()).unwrap().bytes();
        assert!(bytes < 8 << 20, "{bytes} bytes for {groups} groups of {ins} and {taps} taps");
    }

    // Its channels are last, but those of its filter are not adjacent.
    let [image, filter] = [[1, 1, 200_000], [200_000, 1, 9]].map(|it| Tensor::<f64>::zeros(&it));
    let (image, filter) = (image.unwrap(), filter.unwrap());
    let image = image.view().permute(&[0, 2, 1]).unwrap();
    let conv = Conv::new(&image, &filter).groups(200_000).padding(Padding::Causal);
    assert!(conv.scratch(image.layout()).unwrap().bytes() < 8 << 20);
}

#[test]
fn padding_rules_put_their_zeros_where_they_say() {
    let signal = View::new(&[1.0f32, 2.0, 3.0, 4.0], &[1, 1, 4]).unwrap();
    let digits = View::new(&[10.0, 1.0], &[1, 1, 2]).unwrap();
    let run = |padding, stride| {
        let conv = Conv::new(&signal, &digits).padding(padding).stride(&[stride]);
        let mut out = Tensor::zeros(&conv.output_shape().unwrap()).unwrap();
        conv.run(&Serial, &mut out).map(|()| out.into_vec()).unwrap()
    };
    assert_eq!(run(Padding::Valid, 1), [12.0, 23.0, 34.0]);
    assert_eq!(run(Padding::SameUpper, 1), [12.0, 23.0, 34.0, 40.0]);
    assert_eq!(run(Padding::SameLower, 1), [1.0, 12.0, 23.0, 34.0]);
    assert_eq!(run(Padding::SameLower, 2), [12.0, 34.0]);
    assert_eq!(run(Padding::Causal, 2), [1.0, 23.0]);
    let upsampled = Conv::transposed(&signal, &digits).stride(&[3]);
    assert_eq!(upsampled.output_shape().unwrap(), [1, 1, 11]);
    assert_eq!(upsampled.padding(Padding::SameUpper).output_shape().unwrap(), [1, 1, 12]);
}

#[test]
fn mistakes_are_named_and_leave_the_output_alone() {
    let ones = |shape: &[usize]| Tensor::from_fn(shape, |_| 1.0f32).unwrap();
    let (input, filter, bias) = (ones(&[1, 4, 5, 5]), ones(&[6, 4, 3, 3]), ones(&[5]));
    let message = |conv: Conv<'_, f32>| {
        let mut out = ones(&[1, 6, 3, 3]);
        let error = conv.run(&Serial, &mut out).unwrap_err();
        assert_eq!(out, ones(&[1, 6, 3, 3]));
        error.to_string()
    };
    let conv = || Conv::new(&input, &filter);
    assert!(
        message(conv().groups(2))
            .ends_with("has 4 channels, but filter [6, 4, 3, 3] is for 4 in each of 2 groups")
    );
    assert!(message(conv().groups(0)).ends_with("do not make 0 groups"));
    assert!(message(conv().stride(&[2])).starts_with("the stride is for 1 axes of space"));
    assert!(message(conv().stride(&[1, 0])).starts_with("axis 1 of space has stride 0"));
    assert!(message(conv().stride(&[2, 2])).ends_with("gives [1, 6, 2, 2], not [1, 6, 3, 3]"));
    assert!(message(conv().dilation(&[3, 1])).contains("the window is 7 long"));
    assert!(message(conv().dilation(&[usize::MAX, 1])).contains("past the limit"));
    assert!(
        message(conv().padding(Padding::Explicit(&[(usize::MAX, 1); 2])))
            .contains("past the limit")
    );
    assert!(message(conv().bias(&bias)).ends_with("5 values, but the output has 6 channels"));
    assert!(message(Conv::new(&input, &bias)).starts_with("cannot convolve"));

    let huge = |shape: &[usize]| View::new(&[1.0f32], &[]).unwrap().broadcast(shape).unwrap();
    let scratch = |conv: Conv<'_, f32>| conv.scratch(&Layout::row_major(&conv.output_shape()?)?);
    let spread = Conv::transposed(huge(&[1, 1, 2]), huge(&[1, 1, 1])).stride(&[1 << 30]);
    assert!(matches!(scratch(spread), Err(Error::TooLarge(_))));
    let wide = Conv::new(huge(&[1, 1, 1]), huge(&[1 << 59, 1, 2])).padding(Padding::Causal);
    assert!(scratch(wide).unwrap().bytes() < 8 << 20);

    let complex = Tensor::<Complex<f32>>::zeros(&[1, 1, 1]).unwrap();
    assert!(matches!(
        Conv::new(&complex, &complex).run(&Serial, &mut complex.clone()),
        Err(Error::Unsupported(_))
    ));
}
