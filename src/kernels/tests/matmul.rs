//! Random matrix products.

use num_complex::{Complex32, Complex64};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::SmallRng;
use rand::{Rng as _, SeedableRng};

use super::executors::Pretender;
use super::operand::{Number, Operand, Role};
use super::{instruction_sets, seeded};
use crate::{Activation, Error, Matmul, PackedMatrix, Serial, Tensor, View, matmul};

/// Checks one product with random strides and options, and that threads do not change its bits.
fn check<T: Number>(seed: u64, batch: &[usize], [m, n, k]: [usize; 3]) {
    let random = &mut SmallRng::seed_from_u64(seed);
    let shape = |batch: &[usize], rows, columns| [batch, &[rows, columns]].concat();
    let mut some_of = |shape: &[usize]| -> Vec<usize> {
        let first = random.random_range(0..=shape.len());
        shape[first..].iter().map(|&len| if random.random_bool(0.3) { 1 } else { len }).collect()
    };
    let out_shape = shape(batch, m, n);
    let (mut batches, bias_shape) = ([batch.to_vec(), some_of(batch)], some_of(&out_shape));
    batches.rotate_left(random.random_range(0..2));
    let a = Operand::<T>::draw(random, &shape(&batches[0], m, k), Role::Input);
    let b = Operand::<T>::draw(random, &shape(&batches[1], k, n), Role::Input);
    let bias =
        random.random_bool(0.4).then(|| Operand::<T>::draw(random, &bias_shape, Role::Input));
    let mut before = Operand::<T>::draw(random, &out_shape, Role::Output);

    let alpha = [T::ONE, T::draw(random)][random.random_range(0..2)];
    let beta = [T::ZERO, T::ONE, T::draw(random)][random.random_range(0..3)];
    let relu = !T::IS_COMPLEX && random.random_bool(0.3);
    let conjugate: [bool; 2] = random.random();
    if beta == T::ZERO {
        before.view_mut().fill(T::nan());
    }

    let wide = |view: View<'_, T>, shape: &[usize], conjugate: bool| -> Vec<Complex64> {
        let elements = view.broadcast(shape).unwrap().iter().map(T::widen);
        elements.map(|x| if conjugate { x.conj() } else { x }).collect()
    };
    let rows = wide(a.view(), &shape(batch, m, k), conjugate[0]);
    let columns = wide(b.view().t(), &shape(batch, n, k), conjugate[1]);
    let biases = bias.as_ref().map(|bias| wide(bias.view(), &out_shape, false));
    let reference = |(index, old): (usize, T)| {
        let (row, column) = (index / n, index / (m * n) * n + index % n);
        let terms = rows[row * k..][..k].iter().zip(&columns[column * k..]);
        let mut value = alpha.widen() * terms.map(|(a, b)| a * b).sum::<Complex64>();
        value += if beta == T::ZERO { Complex64::ZERO } else { beta.widen() * old.widen() };
        value += biases.as_ref().map_or(Complex64::ZERO, |biases| biases[index]);
        if relu { value.re.max(0.0).into() } else { value }
    };
    let wanted: Vec<Complex64> = before.view().iter().enumerate().map(reference).collect();

    for isa in instruction_sets() {
        let packed = (batches[1].is_empty() && random.random())
            .then(|| PackedMatrix::for_isa(b.view(), isa).unwrap());
        let mut product = match &packed {
            Some(packed) => Matmul::with_packed(a.view(), packed),
            None => Matmul::new(a.view(), b.view()),
        };
        product = product.alpha(alpha).beta(beta).activation(if relu {
            Activation::Relu
        } else {
            Activation::Identity
        });
        product = if let Some(bias) = &bias { product.bias(bias.view()) } else { product };
        product = if conjugate[0] { product.conjugate_a() } else { product };
        product = if conjugate[1] { product.conjugate_b() } else { product };

        let mut alone = before.clone();
        product.run_on(isa, &Serial, &mut alone.view_mut()).unwrap();
        alone.assert_near(&wanted, T::tolerance(k), isa);
        for threads in [2, 5, 48] {
            let mut shared = before.clone();
            product.run_on(isa, &Pretender { threads, calls: 3 }, &mut shared.view_mut()).unwrap();
            assert!(shared.bits() == alone.bits(), "{isa}: other bits on {threads} threads");
        }
    }
}

fn check_any_type(seed: u64, batch: &[usize], sizes: [usize; 3]) {
    let checks = [check::<f32>, check::<f32>, check::<f64>, check::<Complex32>, check::<Complex64>];
    checks[(seed % 5) as usize](seed, batch, sizes);
}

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

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn every_edge_tile_matches_the_reference(seed: u64, sizes in [0..20usize, 0..140usize, 0..40usize]) {
        check_any_type(seed, &[], sizes);
    }

    #[test]
    fn batches_broadcast(seed: u64, batch in prop::collection::vec(0..5usize, 1..4), sizes in [1..9usize, 1..35usize, 0..20usize]) {
        check_any_type(seed, &batch, sizes);
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn large_shapes_match_the_reference(seed: u64, sizes in select(&LARGE), more in [0..2usize, 0..2usize, 0..9usize], twice in prop::bool::weighted(0.2)) {
        check_any_type(seed, if twice { &[2] } else { &[] }, [0, 1, 2].map(|i| sizes[i] + more[i]));
    }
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
        for isa in instruction_sets() {
            let mut out = Tensor::from_fn(&[m, n], small).unwrap();
            product.run_on(isa, &Pretender { threads: 3, calls: 3 }, &mut out.view_mut()).unwrap();
            assert_eq!(out, wanted, "{isa}");
        }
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
    for isa in instruction_sets() {
        let mut out = Tensor::from_fn(&[20, 20], |_| 2.0).unwrap();
        Matmul::new(&nan, &nan)
            .alpha(0.0)
            .beta(3.0)
            .run_on(isa, &Serial, &mut out.view_mut())
            .unwrap();
        assert_eq!(out.as_slice(), [6.0; 400]);
        Matmul::new(&nan, &nan)
            .activation(Activation::Relu)
            .run_on(isa, &Serial, &mut out.view_mut())
            .unwrap();
        assert!(out.as_slice().iter().all(|x| x.is_nan()));
    }
}

#[test]
fn scaling_keeps_the_sign_of_zero() {
    let factor = Tensor::<f32>::zeros(&[20, 20]).unwrap();
    for isa in instruction_sets() {
        let mut out = Tensor::from_fn(&[20, 20], |i| [0.0, -0.0][i % 2]).unwrap();
        let scaling = Matmul::new(&factor, &factor).alpha(0.0).beta(2.0);
        scaling.run_on(isa, &Serial, &mut out.view_mut()).unwrap();
        assert!(
            out.as_slice().iter().enumerate().all(|(i, x)| x.is_sign_negative() == (i % 2 == 1))
        );
    }
}

#[test]
fn overflow_in_one_part_of_a_long_complex_sum_leaves_the_other() {
    let large = [Complex32::new(1e19, 0.0)];
    let long = View::strided(&large, 0, &[1 << 20], &[0]).unwrap();
    assert_eq!(matmul(&long, &long).unwrap().as_slice(), [Complex32::new(f32::INFINITY, 0.0)]);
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

    let complex = Tensor::<Complex32>::zeros(&[2, 2]).unwrap();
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
