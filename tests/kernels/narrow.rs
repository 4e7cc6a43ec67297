//! Products with bf16, f16, 8-bit integers and quantised blocks.

use unsnag::{
    Activations, BlockFormat, Conv, CurrentPool, Error, IntegerMatmul, Isa, Layout, Matmul,
    PackedIntegers, PackedMatrix, QuantizedMatrix, Serial, Tensor, View, ZeroPoints, bf16, f16,
};
use unsnag_testkit::trials::conv::{FILTER, INPUT, OUTPUT, Side, convolution_with};
use unsnag_testkit::trials::narrow::{
    blocks, blocks_with, halves, integers, integers_with, with_halves,
};
use unsnag_testkit::trials::product::matmul_with;
use unsnag_testkit::{cases, cases_of};

/// Few rows and many, several passes, bands and claims, and more than a group of terms.
const LARGE: [[usize; 3]; 9] = [
    [1, 700, 1100],
    [2, 67, 17_000],
    [5, 300, 600],
    [31, 70, 2500],
    [35, 130, 520],
    [100, 20, 3000],
    [200, 200, 70],
    [1, 4200, 40],
    [3, 2, 40_000],
];

fn fractions(shape: &[usize], seed: u64) -> Tensor<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| 2.0 * random.f32() - 1.0).unwrap()
}

fn product(a: &Tensor<f32>, b: &PackedMatrix<f32>) -> Tensor<f32> {
    let mut out = Tensor::zeros(&[a.shape()[0], b.shape()[1]]).unwrap();
    Matmul::with_packed(a, b).run(&CurrentPool, &mut out).unwrap();
    out
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn halves_have_the_bits_of_widening_first() {
    cases(600, halves);
}

#[test]
fn large_products_of_halves_have_those_bits() {
    cases_of(&LARGE, 54, |dice, shape| with_halves(dice, |dice| matmul_with(dice, shape)));
}

/// The first three are widened in several slices, of which the last may be one channel.
#[test]
fn large_narrow_filters_have_those_bits() {
    let layers = [[1, 1, 200, 81], [1, 3, 160, 33], [1, 7400, 1, 1], [2, 6, 1, 17], [1, 1, 64, 48]];
    cases_of(&layers, 60, |dice, &channels| {
        let (sides, sought) = (
            [3, 4].map(|len| Side::new([len, 3, 1, 1], (1, 1))),
            dice.pick(&[OUTPUT, OUTPUT, INPUT, FILTER]),
        );
        with_halves(dice, |dice| convolution_with(dice, channels, &sides, sought));
    });
}

#[test]
fn every_half_is_widened_exactly() {
    fn check<H: unsnag::Half>(from_bits: fn(u16) -> H, widen: fn(H) -> f32) {
        let (all, one) = (
            Tensor::from_fn(&[1, 1 << 16], |bits| from_bits(bits as u16)).unwrap(),
            Tensor::from_vec(vec![1.0], &[1, 1]).unwrap(),
        );
        let mut unpacked = Tensor::zeros(all.shape()).unwrap();
        Matmul::new(&one, all.widened()).run(&Serial, &mut unpacked).unwrap();
        for out in [unpacked, product(&one, &PackedMatrix::from_halves(&all).unwrap())] {
            for (&got, wanted) in out.as_slice().iter().zip(all.view().iter().map(widen)) {
                assert!(got == wanted || got.is_nan() && wanted.is_nan(), "{got}, not {wanted}");
            }
        }
    }
    check(bf16::from_bits, bf16::to_f32);
    check(f16::from_bits, f16::to_f32);
}

#[test]
fn bf16_arithmetic_is_within_the_rounding_of_its_inputs() {
    for [m, n, k] in [[1, 70, 301], [5, 17, 33], [35, 130, 40], [100, 5, 2500]] {
        let (a, b) = (fractions(&[m, k], 1), fractions(&[k, n], 2));
        let b = Tensor::from_fn(&[k, n], |at| bf16::from_f32(b.as_slice()[at])).unwrap();
        let [exact, got] = [PackedMatrix::from_halves(&b), PackedMatrix::for_bf16_arithmetic(&b)]
            .map(|it| product(&a, &it.unwrap()));
        let tolerance = (k as f32).sqrt() / 256.0;
        assert!(
            got.view()
                .iter()
                .zip(exact.view().iter())
                .all(|(got, exact)| (got - exact).abs() < tolerance)
        );
    }
}

#[test]
fn integers_are_exact() {
    cases(500, integers);
}

#[test]
fn large_products_of_integers_are_exact() {
    cases_of(&LARGE, 36, |dice, &shape| integers_with(dice, shape));
}

#[test]
fn sum_that_could_overflow_is_refused_and_the_longest_other_is_exact() {
    let run = |terms: usize, weight: u8| {
        let a = View::new(&[255u8], &[]).unwrap().broadcast(&[1, terms]).unwrap();
        let (weight, mut out) = ([weight], Tensor::zeros(&[1, 1]).unwrap());
        let b = PackedIntegers::new(
            View::new(&weight, &[]).unwrap().broadcast(&[terms, 1]).unwrap(),
            &[0],
        )
        .unwrap();
        IntegerMatmul::new(a, &b).run(&Serial, &mut out).map(|()| out.as_slice()[0])
    };
    assert_eq!(run(33_025, 255), Ok(255 * 255 * 33_025));
    assert_refused(run(33_026, 255), "could reach 2147515650, which overflows i32");
    assert_eq!(run(1_000_000, 8), Ok(255 * 8 * 1_000_000));
}

#[test]
fn blocks_follow_their_definition() {
    cases(500, blocks);
}

#[test]
fn large_products_with_blocks_follow_it() {
    cases_of(&LARGE, 36, |dice, &shape| blocks_with(dice, shape));
}

/// With no oracle, so that it is quick enough for an emulator. The portable path has the same bits wherever it sums integers.
#[test]
fn each_form_has_the_same_bits_on_every_cpu() {
    let mut hashes = [0u64; 2];
    let mut note = |is_float: bool, out: &Tensor<f32>| {
        let hash = &mut hashes[usize::from(is_float)];
        out.view()
            .iter()
            .for_each(|it| *hash = (*hash ^ u64::from(it.to_bits())).wrapping_mul(0x100_0000_01b3));
    };
    for [n, k] in [[70, 300], [17, 33], [130, 40], [40, 1], [5, 1100]] {
        let floats = fractions(&[k, n], 1);
        let bf16s = Tensor::from_fn(&[k, n], |at| bf16::from_f32(floats.as_slice()[at])).unwrap();
        let f16s = Tensor::from_fn(&[n, k], |at| f16::from_f32(floats.as_slice()[at])).unwrap();
        let mut packed = vec![
            (true, PackedMatrix::from_halves(&bf16s)),
            (true, PackedMatrix::from_halves(f16s.view().t())),
        ];
        for (bits, block) in [(4, 16), (4, 128), (8, 32)] {
            let blocks = QuantizedMatrix::quantize(
                &floats,
                BlockFormat::new(bits, block).unwrap(),
                ZeroPoints::Fitted,
            )
            .unwrap();
            packed.extend(
                [Activations::F32, Activations::Int8]
                    .map(|it| (it == Activations::F32, PackedMatrix::from_blocks(&blocks, it))),
            );
        }
        let integers =
            Tensor::from_fn(&[k, n], |at| (floats.as_slice()[at] * 140.0) as i8).unwrap();
        let integers = PackedIntegers::new(&integers, &integers.as_slice()[..n]).unwrap();
        for m in [1, 2, 3, 4, 5, 6, 13, 33, 100] {
            let (a, mut out) = (fractions(&[m, k], 2), Tensor::zeros(&[m, n]).unwrap());
            packed
                .iter()
                .for_each(|(is_float, b)| note(*is_float, &product(&a, b.as_ref().unwrap())));
            for b in [bf16s.widened(), f16s.view().t().widened()] {
                Matmul::new(&a, b).run(&Serial, &mut out).map(|()| note(true, &out)).unwrap();
            }
            let bytes = Tensor::from_fn(&[m, k], |at| (a.as_slice()[at] * 300.0) as u8).unwrap();
            let product = IntegerMatmul::new(&bytes, &integers).zero_points(&bytes.as_slice()[..m]);
            product
                .scales(&[1.0], &floats.as_slice()[..n])
                .run(&Serial, &mut out)
                .map(|()| note(false, &out))
                .unwrap();
        }
    }
    assert_eq!(hashes[0], 0x610b_359d_c5bb_9e93);
    assert!(
        hashes[1] == 0x3e5c_442d_d286_0bbb || Isa::current() == Isa::Portable,
        "{:#x}",
        hashes[1]
    );
}

#[test]
fn row_that_is_not_finite_gives_nan_and_spoils_no_other() {
    let weights = QuantizedMatrix::quantize(
        &fractions(&[40, 3], 1),
        BlockFormat::new(4, 16).unwrap(),
        ZeroPoints::Middle,
    );
    let packed = PackedMatrix::from_blocks(&weights.unwrap(), Activations::Int8).unwrap();
    let firsts = [f32::NAN, f32::INFINITY, 0.0, 1e-42];
    let out = product(
        &Tensor::from_fn(&[4, 40], |at| if at % 40 == 39 { firsts[at / 40] } else { 0.0 }).unwrap(),
        &packed,
    );
    assert!(out.as_slice()[..6].iter().all(|it| it.is_nan()));
    assert_eq!(out.as_slice()[6..], [0.0; 6]);
}

#[test]
fn unused_terms_of_a_ragged_block_are_never_read() {
    let (format, ones) =
        (BlockFormat::new(8, 16).unwrap(), Tensor::from_fn(&[1, 1], |_| 1.0).unwrap());
    let data = [[129].as_slice(), &[255; 15]].concat();
    let matrix = QuantizedMatrix::new(format, [1, 1], &data, &[f32::MAX], None).unwrap();
    assert_eq!(
        product(&ones, &PackedMatrix::from_blocks(&matrix, Activations::F32).unwrap()).as_slice(),
        [f32::MAX]
    );
}

#[test]
fn quantiser_rounds_to_the_nearest_level() {
    let mut weights = fractions(&[100, 7], 1);
    for (at, weight) in weights.as_mut_slice().iter_mut().enumerate() {
        *weight =
            [*weight, 0.0, weight.abs(), -1e-30 * weight.abs(), *weight * 3e38, 1e-44, *weight]
                [at % 7];
    }
    for (bits, block, zero_points) in [
        (4, 16, ZeroPoints::Middle),
        (4, 32, ZeroPoints::Fitted),
        (8, 64, ZeroPoints::Fitted),
        (8, 256, ZeroPoints::Middle),
    ] {
        let format = BlockFormat::new(bits, block).unwrap();
        let own = QuantizedMatrix::quantize(&weights, format, zero_points).unwrap();
        assert_eq!(
            own,
            QuantizedMatrix::new(format, [100, 7], own.data(), own.scales(), own.zero_points())
                .unwrap()
        );
        for (at, got) in own.dequantize().unwrap().view().iter().enumerate() {
            let (step, wanted) = (
                own.scales()[at % 7 * 100usize.div_ceil(block) + at / 7 / block].abs(),
                weights.as_slice()[at],
            );
            // The level at the far side from the largest weight is missing.
            let is_cut_off = zero_points == ZeroPoints::Middle
                && wanted.abs() / step > (1 << (bits - 1)) as f32 - 1.0;
            assert!(
                (got - wanted).abs() <= step * if is_cut_off { 1.001 } else { 0.501 } + 1e-44,
                "{got} for {wanted}"
            );
        }
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (format, floats) = (BlockFormat::new(4, 32).unwrap(), fractions(&[2, 3], 1));
    assert_refused(BlockFormat::new(2, 32), "4 or 8 bits, not 2");
    assert_refused(BlockFormat::new(4, 48), "256 terms, not 48");
    let blocks = |data, scales, zeros| {
        QuantizedMatrix::new(
            format,
            [70, 2],
            &[0; 99][..data],
            &[0.0; 9][..scales],
            Some(&[0; 9][..zeros]),
        )
    };
    assert!(blocks(96, 6, 4).is_ok());
    assert_refused(
        blocks(70, 6, 4),
        "need 48 bytes of data for each of 2 columns, but there are 70",
    );
    assert_refused(blocks(96, 2, 4), "need 3 scales for each of 2 columns, but there are 2");
    assert_refused(blocks(96, 6, 3), "need 2 bytes of zero points");
    assert_refused(
        QuantizedMatrix::new(format, [1, 1], &[0; 16], &[f32::INFINITY], None),
        "scale 0 of the quantised weights is inf",
    );
    let nan = View::new(&[0.0, f32::NAN], &[2, 1]).unwrap();
    assert_refused(
        QuantizedMatrix::quantize(nan, format, ZeroPoints::Middle),
        "NaN, in row 1 and column 0",
    );

    let (a, b) = (Tensor::<u8>::zeros(&[2, 5]).unwrap(), Tensor::<i8>::zeros(&[5, 3]).unwrap());
    assert_refused(
        PackedIntegers::new(&b, &[0; 2]),
        "2 zero points, but there must be one, or one for each of the 3 columns",
    );
    let (b, out) = (PackedIntegers::new(&b, &[0]).unwrap(), Layout::row_major(&[2, 3]).unwrap());
    assert_refused(IntegerMatmul::new(&a, &b).zero_points(&[]).scratch(&out), "0 zero points");
    assert_refused(
        IntegerMatmul::new(&a, &b).scales(&[1.0; 3], &[1.0]).scratch(&out),
        "3 scales of rows",
    );
    assert_refused(
        IntegerMatmul::new(&a, &b).scales(&[1.0], &[1.0; 2]).scratch(&out),
        "2 scales of columns",
    );
    assert_refused(
        IntegerMatmul::new(a.view().t(), &b).scratch(&out),
        "2 terms in the first but 5",
    );
    assert_refused(
        IntegerMatmul::new(a.view().reshape(&[1, 2, 5]).unwrap(), &b).scratch(&out),
        "takes a matrix",
    );

    let (narrow, square) = (Tensor::<f16>::zeros(&[1, 1, 3]).unwrap(), fractions(&[3, 3], 2));
    assert_refused(
        Matmul::new(&floats, &square).bias(narrow.widened()).scratch(&out),
        "cannot be narrow",
    );
    assert_refused(
        Conv::new(narrow.widened(), narrow.widened()).scratch(&out),
        "input cannot be narrow",
    );
    assert_refused(PackedMatrix::from_halves(&narrow), "only a matrix");
    let huge = narrow
        .view()
        .slice(2, 0..1)
        .unwrap()
        .reshape(&[])
        .unwrap()
        .broadcast(&[1 << 28, 1 << 28])
        .unwrap();
    assert_refused(PackedMatrix::from_halves(huge), "cannot allocate");
}

/// Weights that span at most 128 take a kernel whose instruction would saturate on any more.
#[test]
fn integers_are_exact_on_both_sides_of_the_limit_for_small_weights() {
    for (least, most, zero) in
        [(-64, 64, 0), (-64, 65, 0), (-128, 0, -7), (-1, 127, 127), (100, 127, -128), (0, 0, 0)]
    {
        let weights = Tensor::from_fn(&[300, 37], |at| {
            [least, most, if at % 7 < 3 { least } else { most }][at % 37 % 3] as i8
        })
        .unwrap();
        let packed = PackedIntegers::new(&weights, &[zero as i8]).unwrap();
        let a = Tensor::from_fn(&[13, 300], |at| [0, 255, at as u8][at / 300 % 3]).unwrap();
        let mut sums = Tensor::zeros(&[13, 37]).unwrap();
        IntegerMatmul::new(&a, &packed).zero_points(&[3]).run(&CurrentPool, &mut sums).unwrap();
        let term = |at: usize, term: usize| {
            (i32::from(a.as_slice()[at / 37 * 300 + term]) - 3)
                * (i32::from(weights.as_slice()[term * 37 + at % 37]) - zero)
        };
        assert_eq!(
            sums,
            Tensor::from_fn(&[13, 37], |at| (0..300).map(|it| term(at, it)).sum::<i32>()).unwrap(),
            "{least} to {most}"
        );
    }
}
