//! Matrix products.

use unsnag::{Activation, Complex, Error, Matmul, Serial, Tensor, View, matmul};
use unsnag_testkit::trials::product::matmul_with;
use unsnag_testkit::{Pretender, cases, cases_of};

/// One shape for each way through the engine: several passes, blocks and bands; streamed and
/// compact B; dot products; a split sum; outer products.
const LARGE: [[usize; 3]; 18] = [
    [260, 600, 520],
    [200, 300, 530],
    [97, 1100, 300],
    [2100, 70, 40],
    [1, 1500, 700],
    [13, 900, 600],
    [9, 68, 3000],
    [20, 250, 1900],
    [5, 130, 7000],
    [900, 1, 2500],
    [700, 3, 300],
    [300, 10, 500],
    [400, 24, 2100],
    [20, 20, 9000],
    [3, 40, 20_000],
    [1, 1, 600_000],
    [500, 600, 1],
    [2, 9000, 3],
];

#[test]
fn every_edge_tile_matches_the_reference() {
    cases(3000, |dice| {
        let extents = [19, 139, 39].map(|most| dice.up_to(most));
        matmul_with(dice, &extents);
    });
}

#[test]
fn batches_broadcast() {
    cases(3000, |dice| {
        let mut extents = Vec::from_iter((0..=dice.up_to(2)).map(|_| dice.up_to(4)));
        extents.extend([1 + dice.up_to(7), 1 + dice.up_to(33), dice.up_to(19)]);
        matmul_with(dice, &extents);
    });
}

#[test]
fn large_shapes_match_the_reference() {
    cases_of(&LARGE, 60, |dice, [m, n, k]| {
        let extents = [2, m + dice.up_to(1), n + dice.up_to(1), k + dice.up_to(8)];
        let has_batch = dice.one_in(5);
        matmul_with(dice, &extents[usize::from(!has_batch)..]);
    });
}

/// Shapes that are cheap enough to meet every kind of epilogue on each route.
#[test]
fn each_route_scales_adds_and_activates() {
    let shapes =
        [[3, 16, 5], [1, 70, 300], [70, 1, 300], [2, 3, 90_000], [67, 131, 300], [40, 40, 0]];
    cases_of(&shapes, 360, |dice, extents| matmul_with(dice, extents));
}

/// The rows of B overlap, so that it counts as larger than any cache and takes little memory.
#[test]
fn few_rows_times_a_huge_matrix_is_exact() {
    let small = |i: usize| (i * 7919 % 11) as f32 - 5.0;
    let data: Vec<f32> = (0..140_000).map(small).collect();
    for [m, n, k, step] in
        [[1, 2053, 2100, 3], [2, 2053, 2100, 64], [3, 4096, 1031, 3], [8, 1100, 4001, 3]]
    {
        let (a, b) = (
            View::strided(&data, 9, &[m, k], &[5, 1]),
            View::strided(&data, 0, &[k, n], &[step as isize, 1]),
        );
        let product = Matmul::new(a.unwrap(), b.unwrap()).alpha(2.0).beta(-1.0);
        let sum = |i: usize| {
            (0..k).map(|p| data[9 + i / n * 5 + p] * data[step * p + i % n]).sum::<f32>()
        };
        let wanted = Tensor::from_fn(&[m, n], |i| 2.0 * sum(i) - small(i)).unwrap();
        let mut out = Tensor::from_fn(&[m, n], small).unwrap();
        product.run(&Pretender { threads: 3, calls: 3 }, &mut out).unwrap();
        assert_eq!(out, wanted);
    }
}

#[test]
fn vectors_lose_their_axis_as_in_numpy() {
    let matrix = Tensor::from_fn(&[2, 3], |i| i as f32).unwrap();
    let ones = |len| View::strided(&[1.0], 0, &[len], &[0]).unwrap();
    assert_eq!(matmul(&matrix, ones(3)), Tensor::from_vec(vec![3.0, 12.0], &[2]));
    assert_eq!(matmul(ones(2), &matrix), Tensor::from_vec(vec![3.0, 5.0, 7.0], &[3]));
    assert_eq!(matmul(ones(7), ones(7)), Tensor::from_vec(vec![7.0], &[]));
}

#[test]
fn zero_alpha_reads_neither_factor_and_relu_keeps_nan() {
    let nan = Tensor::from_fn(&[20, 20], |_| f32::NAN).unwrap();
    let mut out = Tensor::from_fn(&[20, 20], |_| 2.0).unwrap();
    Matmul::new(&nan, &nan).alpha(0.0).beta(3.0).run(&Serial, &mut out).unwrap();
    assert_eq!(out.as_slice(), [6.0; 400]);
    Matmul::new(&nan, &nan).activation(Activation::Relu).run(&Serial, &mut out).unwrap();
    assert!(out.as_slice().iter().all(|x| x.is_nan()));
}

#[test]
fn scaling_keeps_the_sign_of_zero() {
    let factor = Tensor::<f32>::zeros(&[20, 20]).unwrap();
    let mut out = Tensor::from_fn(&[20, 20], |i| [0.0, -0.0][i % 2]).unwrap();
    let scaling = Matmul::new(&factor, &factor).alpha(0.0).beta(2.0);
    scaling.run(&Serial, &mut out).unwrap();
    assert!(out.as_slice().iter().enumerate().all(|(i, x)| x.is_sign_negative() == (i % 2 == 1)));
}

#[test]
fn overflow_in_one_part_of_a_long_complex_sum_leaves_the_other() {
    let large = [Complex::new(1e19, 0.0)];
    let long = View::strided(&large, 0, &[1 << 20], &[0]).unwrap();
    assert_eq!(matmul(&long, &long).unwrap().as_slice(), [Complex::new(f32::INFINITY, 0.0)]);
}

#[test]
fn wrong_shapes_are_named_and_leave_the_output_alone() {
    let ones = |shape: &[usize]| Tensor::from_fn(shape, |_| 1.0f32).unwrap();
    let message = |a: &[usize], b: &[usize], bias: &[usize], shape: &[usize]| {
        let mut out = ones(shape);
        let error =
            Matmul::new(&ones(a), &ones(b)).bias(&ones(bias)).run(&Serial, &mut out).unwrap_err();
        assert_eq!(out, ones(shape));
        error.to_string()
    };
    assert!(
        message(&[2, 3], &[4, 5], &[], &[2, 5])
            .ends_with("3 terms in the first but 4 in the second")
    );
    assert!(
        message(&[2, 3], &[3, 5], &[], &[5, 2])
            .ends_with("has shape [2, 5], but the output has [5, 2]")
    );
    assert!(message(&[2, 3], &[3, 5], &[], &[1, 2, 5]).ends_with("the output has [1, 2, 5]"));
    assert!(message(&[2, 3], &[3, 5], &[2], &[2, 5]).starts_with("the bias does not fit"));
    assert!(message(&[7, 2, 3], &[6, 3, 5], &[], &[7, 2, 5]).contains("batch extents 7 and 6"));
    assert!(message(&[], &[3], &[], &[]).ends_with("each factor needs an axis"));

    let complex = Tensor::<Complex<f32>>::zeros(&[2, 2]).unwrap();
    let relu = Matmul::new(&complex, &complex).activation(Activation::Relu);
    assert!(matches!(relu.run(&Serial, &mut complex.clone()), Err(Error::Unsupported(_))));
}

#[test]
fn result_too_large_for_memory_is_an_error() {
    let ones = |shape: &[usize]| View::strided(&[1.0f32], 0, shape, &[0, 0]).unwrap();
    let outer = |len| matmul(ones(&[len, 1]), ones(&[1, len]));
    assert!(matches!(outer(1 << 28), Err(Error::OutOfMemory { .. })));
    assert!(matches!(outer(1 << 40), Err(Error::TooLarge(_))));
    assert!(matches!(matmul(ones(&[1, 1 << 62]), ones(&[1 << 62, 1])), Err(Error::TooLarge(_))));
}

#[test]
fn factors_that_do_not_lie_as_the_bias_does_are_refused() {
    let [a, mut out] = [(); 2].map(|()| Tensor::<f32>::zeros(&[4, 4]).unwrap());
    for factors in [a.view().t(), a.view().slice(0, 0..1).unwrap()] {
        let refusal = Matmul::new(&a, &a).scale_and_bias(factors, &a).run(&Serial, &mut out);
        assert!(refusal.unwrap_err().to_string().starts_with("the factors have"));
    }
}

#[test]
fn kernel_that_was_given_a_layout_plans_but_does_not_run() {
    let [a, mut out] = [(); 2].map(|()| Tensor::from_fn(&[300, 300], |_| 1.0f32).unwrap());
    let (layout, scratch) = (a.layout(), Matmul::new(&a, &a).bias(&a).scratch(a.layout()));
    let kernels = [
        Matmul::new(layout, &a).bias(&a),
        Matmul::new(&a, layout).bias(&a),
        Matmul::new(&a, &a).bias(layout),
        Matmul::new(&a, &a).scale_and_bias(layout, &a),
    ];
    for kernel in kernels {
        assert_eq!(kernel.scratch(layout), scratch);
        assert!(kernel.run(&Serial, &mut out).unwrap_err().to_string().ends_with("give it a view"));
    }
    let contract = unsnag::Contract::over(layout, &a, &[(1, 0)]).unwrap();
    assert!(matches!(contract.run(&Serial, &mut out), Err(Error::Unsupported(_))));
    let (image, filter) =
        (a.view().reshape(&[1, 300, 300]).unwrap(), layout.reshape(&[300, 300, 1]));
    let conv = unsnag::Conv::new(image, &filter.unwrap());
    let outcome = conv.run(&Serial, out.view_mut().reshape(&[1, 300, 300]).unwrap());
    assert!(matches!(outcome, Err(Error::Unsupported(_))));
    assert_eq!(out, a);
}
