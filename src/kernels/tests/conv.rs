//! Random convolutions and their gradients, against the definition.

use num_complex::{Complex32, Complex64};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng as _, SeedableRng};

use super::executors::Pretender;
use super::operand::{Number, Operand, Role};
use super::{instruction_sets, seeded};
use crate::{Activation, Conv, Error, Layout, PackedFilter, Padding, Serial, Tensor, View};

#[derive(Clone, Copy, Debug)]
struct Side {
    len: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: (usize, usize),
}

impl Side {
    fn outputs(&self) -> usize {
        (self.padding.0 + self.len + self.padding.1 - (self.taps - 1) * self.dilation - 1)
            / self.stride
            + 1
    }

    /// Each position of the input with the tap and the output that it meets.
    fn meetings(&self) -> Vec<[usize; 3]> {
        let meeting = |(output, tap): (usize, usize)| {
            let position =
                (output * self.stride + tap * self.dilation).checked_sub(self.padding.0)?;
            (position < self.len).then_some([position, tap, output])
        };
        (0..self.outputs())
            .flat_map(|output| (0..self.taps).map(move |tap| (output, tap)))
            .filter_map(meeting)
            .collect()
    }
}

/// Checks the convolution or one of its gradients: whichever of input, filter and output is `sought`
/// is the sum of products of the other two.
fn check<T: Number>(
    random: &mut SmallRng,
    [batch, groups, ins, outs]: [usize; 4],
    sides: &[Side],
    sought: usize,
) {
    let shape = |first: [usize; 2], len: fn(&Side) -> usize| {
        first.into_iter().chain(sides.iter().map(len)).collect::<Vec<_>>()
    };
    let shapes = [
        shape([batch, groups * ins], |it| it.len),
        shape([groups * outs, ins], |it| it.taps),
        shape([batch, groups * outs], Side::outputs),
    ];
    let channels_last = random.random_bool(0.5);
    // As the backend orders a filter: the channels that are written, the others, and space.
    let filter_channels = [[1, 0], [0, 1]][usize::from(sought == 2 && random.random())];
    let mut operands = [0, 1, 2].map(|index| {
        let role = if index == sought { Role::Output } else { Role::Input };
        match channels_last {
            true => Operand::<T>::in_order(
                random,
                &shapes[index],
                role,
                match (index, (2..2 + sides.len()).rev()) {
                    (1, space) => filter_channels.into_iter().chain(space).collect(),
                    (_, space) => [1].into_iter().chain(space).chain([0]).collect(),
                },
            ),
            false => Operand::<T>::draw(random, &shapes[index], role),
        }
    });
    let bias_shape = if random.random() { &shapes[sought][1..2] } else { &shapes[sought][..] };
    let bias = (sought != 1 && random.random())
        .then(|| Operand::<T>::draw(random, bias_shape, Role::Input));
    let alpha = [T::ONE, T::draw(random)][random.random_range(0..2)];
    let beta = [T::ZERO, T::ONE, T::draw(random)][random.random_range(0..3)];
    let relu = sought != 1 && random.random_bool(0.3);
    if beta == T::ZERO {
        operands[sought].view_mut().fill(T::nan());
    }

    let values =
        operands.each_ref().map(|it| it.view().iter().map(|it| it.widen().re).collect::<Vec<_>>());
    let space = shapes.each_ref().map(|shape| shape[2..].iter().product::<usize>());
    let meetings = sides.iter().fold(vec![[0; 3]], |outer, side| {
        let (lens, own) = ([side.len, side.taps, side.outputs()], side.meetings());
        outer
            .iter()
            .flat_map(|outer| own.iter().map(|own| [0, 1, 2].map(|i| outer[i] * lens[i] + own[i])))
            .collect()
    });
    let mut sums = vec![0.0; values[sought].len()];
    for index in 0..batch * groups * outs * ins {
        let (image, out, own) =
            (index / ins / (groups * outs), index / ins % (groups * outs), index % ins);
        let planes = [
            (image * groups + out / outs) * ins + own,
            out * ins + own,
            image * groups * outs + out,
        ];
        for meeting in &meetings {
            let at = [0, 1, 2].map(|i| planes[i] * space[i] + meeting[i]);
            sums[at[sought]] += values[(sought + 1) % 3][at[(sought + 1) % 3]]
                * values[(sought + 2) % 3][at[(sought + 2) % 3]];
        }
    }
    let biases = bias.as_ref().map(|bias| bias.view().to_vec().unwrap());
    let finish = |(index, sum): (usize, &f64)| {
        let mut value = alpha.widen().re * sum
            + if beta == T::ZERO { 0.0 } else { beta.widen().re * values[sought][index] };
        let at = if bias_shape.len() == 1 { index / space[sought] % bias_shape[0] } else { index };
        value += biases.as_ref().map_or(0.0, |biases| biases[at].widen().re);
        Complex64::from(if relu { value.max(0.0) } else { value })
    };
    let wanted: Vec<_> = sums.iter().enumerate().map(finish).collect();
    let terms = [outs * space[1], batch * space[2], ins * space[1]][sought];

    let [input, filter, output] = operands.each_ref().map(Operand::view);
    let [stride, dilation] = [shape([0; 2], |it| it.stride), shape([0; 2], |it| it.dilation)];
    let padding: Vec<_> = sides.iter().map(|side| side.padding).collect();
    for isa in instruction_sets() {
        let packed = (sought == 2 && random.random())
            .then(|| PackedFilter::for_isa(filter.clone(), groups, isa).unwrap());
        let mut conv = match (sought, &packed) {
            (0, _) => Conv::transposed(&output, &filter),
            (1, _) => Conv::filter_gradient(&input, &output, &shapes[1][2..]),
            (_, Some(packed)) => Conv::with_packed(&input, packed),
            (_, None) => Conv::new(&input, &filter),
        };
        conv = conv
            .groups(groups)
            .stride(&stride[2..])
            .dilation(&dilation[2..])
            .padding(Padding::Explicit(&padding))
            .alpha(alpha)
            .beta(beta);
        conv = if relu { conv.activation(Activation::Relu) } else { conv };
        conv = if let Some(bias) = &bias { conv.bias(bias.view()) } else { conv };
        let mut alone = operands[sought].clone();
        conv.run_on(isa, &Serial, &mut alone.view_mut()).unwrap();
        alone.assert_near(&wanted, T::tolerance(terms), isa);
        for threads in [2, 48] {
            let mut shared = operands[sought].clone();
            conv.run_on(isa, &Pretender { threads, calls: 2 }, &mut shared.view_mut()).unwrap();
            assert!(shared.bits() == alone.bits(), "{isa}: other bits on {threads} threads");
        }
    }
}

fn side(random: &mut SmallRng, longest: usize) -> Side {
    let mut pick = |choices: &[usize]| *choices.choose(random).unwrap();
    let (taps, stride, dilation) =
        (pick(&[1, 2, 3, 3, 5]), pick(&[1, 1, 1, 2, 3, 4]), pick(&[1, 1, 1, 2, 3, 7]));
    let (before, after) = (pick(&[0, 0, 1, 2, 9]), pick(&[0, 0, 1, 2, 9]));
    let shortest = ((taps - 1) * dilation + 1).saturating_sub(before + after);
    Side {
        len: shortest + random.random_range(0..longest),
        taps,
        stride,
        dilation,
        padding: (before, after),
    }
}

const fn same(len: usize, taps: usize, stride: usize, dilation: usize) -> Side {
    let half = (taps - 1) * dilation / 2;
    Side { len, taps, stride, dilation, padding: (half, half) }
}

/// Batch, groups and their channels, and the sides: several patches; an interior read in place; a
/// dilation too wide for one run; a long depthwise; a first layer; many channels; groups
/// that fill the cache.
const LARGE: [([usize; 4], &[Side]); 8] = [
    ([1, 3, 160, 70], &[same(4, 3, 1, 1), same(3, 3, 1, 1)]),
    ([2, 1, 20, 40], &[same(37, 3, 1, 1), same(41, 3, 1, 1)]),
    ([1, 1, 4, 18], &[same(90, 3, 1, 1), same(100, 3, 1, 1)]),
    ([2, 2, 16, 17], &[same(5000, 2, 1, 64)]),
    ([1, 1, 90, 9], &[same(60, 3, 1, 25), same(50, 3, 2, 21)]),
    ([2, 70, 1, 1], &[same(30, 3, 1, 1), same(29, 3, 2, 1)]),
    ([1, 1, 3, 24], &[same(70, 7, 2, 1), same(64, 7, 2, 1)]),
    ([1, 1, 300, 130], &[same(5, 3, 1, 1), same(6, 3, 1, 1)]),
];

/// Windows that take several passes: cut between taps or channels, with several panels; within the
/// channels; along one row; and depthwise, with a last patch of one group.
const WIDE: [([usize; 4], &[Side]); 5] = [
    ([1, 1, 1900, 66], &[same(1, 3, 1, 1), same(2, 3, 1, 1)]),
    ([1, 2, 17_001, 2], &[same(2, 3, 1, 1)]),
    ([2, 2, 1, 2], &[same(9, 20_001, 2, 3)]),
    ([2, 97, 1, 1], &[same(5, 17, 1, 1), same(10, 19, 2, 1)]),
    ([1, 19, 1, 1], &[same(300, 601, 1, 1)]),
];

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn small_convolutions_match_the_reference(seed: u64, axes in 1..4usize, sought in 0..3usize) {
        let random = &mut SmallRng::seed_from_u64(seed);
        let sides: Vec<_> = (0..axes).map(|_| side(random, [40, 9, 3][axes - 1])).collect();
        let channels = [[1, 3, 5], [1, 17, 2], [2, 3, 19], [3, 1, 2], [5, 1, 1], [19, 1, 1], [1, 0, 2], [2, 2, 0]];
        let [groups, ins, outs] = *channels.choose(random).unwrap();
        let batch = *[0, 1, 1, 1, 1, 1, 2, 2, 3].choose(random).unwrap();
        [check::<f32>, check::<f64>][(seed % 2) as usize](random, [batch, groups, ins, outs], &sides, sought);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn large_convolutions_match_the_reference(seed: u64, (channels, sides) in select(&LARGE), sought in 0..4usize) {
        [check::<f32>, check::<f64>][(seed % 2) as usize](&mut SmallRng::seed_from_u64(seed), channels, sides, sought.min(2));
    }

    #[test]
    fn wide_windows_match_the_reference(seed: u64, (channels, sides) in select(&WIDE), sought in select(&[0, 2, 2, 2])) {
        [check::<f32>, check::<f64>][(seed % 2) as usize](&mut SmallRng::seed_from_u64(seed), channels, sides, sought);
    }

    #[test]
    fn depthwise_windows_of_any_width_match_the_reference(seed: u64, taps in [1..4usize, 2..9usize], stride in 1..3usize, groups in 4..400usize) {
        let sides = [same(3, taps[0], 1, 1), same(19, taps[1], stride, 1)];
        [check::<f32>, check::<f64>][(seed % 2) as usize](&mut SmallRng::seed_from_u64(seed), [1, groups, 1, 1], &sides, 2);
    }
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

    let complex = Tensor::<Complex32>::zeros(&[1, 1, 1]).unwrap();
    assert!(matches!(
        Conv::new(&complex, &complex).run(&Serial, &mut complex.clone()),
        Err(Error::Unsupported(_))
    ));
}
