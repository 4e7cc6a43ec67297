//! Random contractions and copies.

use num_complex::{Complex32, Complex64};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng as _, SeedableRng};

use super::executors::Pretender;
use super::operand::{Number, Operand, Role};
use super::reference::{Factor, sum_of_products};
use super::{instruction_sets, seeded};
use crate::kernels::contract::copy_on;
use crate::tensor::MAX_RANK;
use crate::{Activation, Contract, Error, Serial, Tensor, View, contract};

/// The labels of A, B and C, which are indices into the extents.
type Terms = [Vec<usize>; 3];

/// Checks one contraction with random strides and options, and that threads do not change its bits.
fn check<T: Number>(random: &mut SmallRng, terms: &Terms, extents: &[usize]) {
    let shapes =
        terms.each_ref().map(|term| term.iter().map(|&it| extents[it]).collect::<Vec<_>>());
    let [a, b] = [0, 1].map(|index| Operand::<T>::draw(random, &shapes[index], Role::Input));
    let bias_shape: Vec<_> =
        shapes[2].iter().map(|&len| if random.random() { len } else { 1 }).collect();
    let bias =
        random.random_bool(0.4).then(|| Operand::<T>::draw(random, &bias_shape, Role::Input));
    let mut before = Operand::<T>::draw(random, &shapes[2], Role::Output);
    let alpha = [T::ONE, T::draw(random)][random.random_range(0..2)];
    let beta = [T::ZERO, T::ONE, T::draw(random)][random.random_range(0..3)];
    let relu = !T::IS_COMPLEX && random.random_bool(0.3);
    let conjugate: [bool; 2] = random.random();
    if beta == T::ZERO {
        before.view_mut().fill(T::nan());
    }

    let factors =
        [0, 1].map(|index| Factor::new(&[&a, &b][index].view(), &terms[index], conjugate[index]));
    let (mut wanted, count) = sum_of_products(&factors, &terms[2], extents);
    let mut biases = bias.as_ref().map(|bias| bias.view().broadcast(&shapes[2]).unwrap().iter());
    for (value, old) in wanted.iter_mut().zip(before.view().iter()) {
        *value *= alpha.widen();
        *value += if beta == T::ZERO { Complex64::ZERO } else { beta.widen() * old.widen() };
        *value += biases.as_mut().and_then(Iterator::next).map_or(Complex64::ZERO, T::widen);
        value.re = if relu { value.re.max(0.0) } else { value.re };
    }

    let mut product = Contract::new(a.view(), &terms[0], b.view(), &terms[1], &terms[2]).unwrap();
    product = product.alpha(alpha).beta(beta);
    product = if relu { product.activation(Activation::Relu) } else { product };
    product = if let Some(bias) = &bias { product.bias(bias.view()) } else { product };
    product = if conjugate[0] { product.conjugate_a() } else { product };
    product = if conjugate[1] { product.conjugate_b() } else { product };
    for isa in instruction_sets() {
        let mut alone = before.clone();
        product.run_on(isa, &Serial, &mut alone.view_mut()).unwrap();
        alone.assert_near(&wanted, T::tolerance(count), isa);
        for threads in [2, 48] {
            let mut shared = before.clone();
            product.run_on(isa, &Pretender { threads, calls: 3 }, &mut shared.view_mut()).unwrap();
            assert!(shared.bits() == alone.bits(), "{isa}: other bits on {threads} threads");
        }
    }
}

fn check_any_type(random: &mut SmallRng, terms: &Terms, extents: &[usize]) {
    let checks = [check::<f32>, check::<f32>, check::<f64>, check::<Complex32>, check::<Complex64>];
    checks.choose(random).unwrap()(random, terms, extents);
}

/// Gives each label to some of the three tensors, and now and then to a factor twice.
fn deal(random: &mut SmallRng, labels: usize) -> Terms {
    const HOLDERS: [&[usize]; 13] = [
        &[0, 2],
        &[0, 2],
        &[0, 2],
        &[1, 2],
        &[1, 2],
        &[1, 2],
        &[0, 1],
        &[0, 1],
        &[0, 1, 2],
        &[0],
        &[1],
        &[0, 0, 2],
        &[0, 1, 1],
    ];
    let mut terms = Terms::default();
    for label in 0..labels {
        HOLDERS.choose(random).unwrap().iter().for_each(|&holder| terms[holder].push(label));
    }
    terms.iter_mut().for_each(|term| term.shuffle(random));
    terms
}

/// Extents of many kinds, whose product is at most `most`.
fn extents(random: &mut SmallRng, labels: usize, most: usize) -> Vec<usize> {
    let mut extents: Vec<usize> =
        (0..labels).map(|_| *[1, 2, 3, 5, 8, 16, 17, 24, 32, 50].choose(random).unwrap()).collect();
    while extents.iter().product::<usize>() > most {
        let extent = &mut extents[random.random_range(0..labels)];
        *extent = extent.div_ceil(2);
    }
    extents
}

/// One for each way through the engine: a staged output, a sum whose axes cross, short dots in a
/// batch, elementwise products, and a split sum. Labels count from `a`.
const LARGE: [(&str, &[usize]); 10] = [
    ("adb,cd,cba", &[40, 50, 24, 20]),
    ("aged,cbfg,fedcba", &[24, 5, 3, 24, 4, 5, 9]),
    ("dac,bcd,ba", &[20, 33, 70, 90]),
    ("edac,bcde,ba", &[9, 20, 37, 3, 50]),
    ("abc,abc,ab", &[70, 300, 19]),
    ("acb,cab,ab", &[100, 130, 5]),
    ("ab,ba,ab", &[310, 270]),
    ("abd,bdc,cab", &[20, 33, 30, 12]),
    ("acd,dbc,ab", &[3, 5, 300, 170]),
    ("abc,b,ca", &[210, 9, 190]),
];

fn check_copy<T: Number>(random: &mut SmallRng, shape: &[usize]) {
    let (from, before) = (
        Operand::<T>::draw(random, shape, Role::Input),
        Operand::<T>::draw(random, shape, Role::Output),
    );
    for isa in instruction_sets() {
        let mut to = before.clone();
        copy_on(isa, &Pretender { threads: 3, calls: 3 }, &from.view(), &mut to.view_mut())
            .unwrap();
        assert!(to.view().iter().eq(from.view().iter()) && to.gaps_are_untouched(), "{isa}");
    }
}

proptest! {
    #![proptest_config(seeded(2500))]

    #[test]
    fn small_contractions_match_the_reference(seed: u64, labels in 0..8usize) {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (terms, mut extents) = (deal(random, labels), extents(random, labels, 4000));
        if let Some(extent) = extents.get_mut(random.random_range(0..80)) {
            *extent = 0;
        }
        check_any_type(random, &terms, &extents);
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn larger_contractions_match_the_reference(seed: u64, labels in 3..8usize) {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (mut terms, extents) = (deal(random, labels), extents(random, labels, 300_000));
        // A diagonal this long would take too much memory.
        terms.iter_mut().for_each(|term| *term = term.iter().enumerate().filter(|(at, it)| !term[..*at].contains(it)).map(|(_, &it)| it).collect());
        check_any_type(random, &terms, &extents);
    }

    #[test]
    fn each_route_matches_the_reference(seed: u64, (spec, extents) in select(&LARGE)) {
        let mut terms = spec.split(',').map(|term| term.bytes().map(|it| usize::from(it - b'a')).collect());
        check_any_type(&mut SmallRng::seed_from_u64(seed), &[(); 3].map(|()| terms.next().unwrap()), extents);
    }

    #[test]
    fn copy_keeps_every_element(seed: u64, rank in 0..7usize, most in select(&[500, 200_000])) {
        let random = &mut SmallRng::seed_from_u64(seed);
        let shape = extents(random, rank, most);
        let checks = [check_copy::<f32>, check_copy::<f64>, check_copy::<Complex32>, check_copy::<Complex64>];
        checks.choose(random).unwrap()(random, &shape);
    }
}

proptest! {
    #![proptest_config(seeded(10))]

    /// Over 16 MiB, an output is written past the caches.
    #[test]
    fn huge_outputs_are_right(seed: u64, shape in select(&[[24, 20, 59, 150], [3, 1500, 7, 135], [2, 2, 1030, 1031]])) {
        let random = &mut SmallRng::seed_from_u64(seed);
        check_copy::<f32>(random, &shape);
        let terms = [vec![0, 4, 2], vec![1, 3, 4], vec![0, 1, 2, 3]];
        check::<f64>(random, &terms, &[shape[0], shape[1], shape[2], shape[3].div_ceil(2), 2]);
    }
}

#[test]
fn highest_rank_contracts() {
    let random = &mut SmallRng::seed_from_u64(1);
    let extents: Vec<_> = (0..96).map(|label| 1 + usize::from(label % 6 == 0)).collect();
    let mut terms =
        [(0..64).collect(), (32..96).collect(), (0..32).chain(64..96).collect::<Vec<_>>()];
    assert!(terms.iter().all(|term| term.len() == MAX_RANK));
    terms.iter_mut().for_each(|term| term.shuffle(random));
    check::<f32>(random, &terms, &extents);
}

#[test]
fn pairs_of_axes_contract_as_in_eigen() {
    let (a, b) = (
        Tensor::from_fn(&[2, 3], |i| i as f32).unwrap(),
        Tensor::from_fn(&[3, 2], |i| i as f32).unwrap(),
    );
    assert_eq!(
        contract(&a, &b, &[(1, 0)]),
        Tensor::from_vec(vec![10.0, 13.0, 28.0, 40.0], &[2, 2])
    );
    assert_eq!(contract(&a, &b, &[(1, 0), (0, 1)]), Tensor::from_vec(vec![50.0], &[]));
    assert_eq!(contract(&a, &b, &[]).unwrap().shape(), [2, 3, 3, 2]);
    let message = |pairs: &[(usize, usize)]| contract(&a, &b, pairs).unwrap_err().to_string();
    assert!(message(&[(0, 0)]).ends_with("the pair (0, 0) has extents 2 and 3"));
    assert!(message(&[(2, 0)]).ends_with("names an axis that does not exist"));
    assert!(message(&[(1, 0), (1, 1)]).ends_with("names an axis again"));
}

#[test]
fn wrong_labels_are_named() {
    let (a, b) = (Tensor::<f32>::zeros(&[2, 3]).unwrap(), Tensor::zeros(&[4, 5]).unwrap());
    let message = |[one, other, out]: [&str; 3]| {
        Contract::new(&a, one.chars(), &b, other.chars(), out.chars()).unwrap_err().to_string()
    };
    assert_eq!(
        message(["ij", "jk", "ik"]),
        "label 'j' is 3 in operand 0 (shape [2, 3]) but 4 in operand 1 (shape [4, 5])"
    );
    assert_eq!(message(["ii", "jk", ""]), "label 'i' is both 2 and 3 in operand 0 (shape [2, 3])");
    assert_eq!(message(["ij", "k", ""]), "operand 1 has 1 labels, but its shape [4, 5] has 2 axes");
    assert_eq!(message(["ij", "kl", "ii"]), "label 'i' is in the output more than once");
    assert_eq!(message(["ij", "kl", "z"]), "label 'z' is in the output, but in no operand");

    let long = View::strided(&[1.0f32], 0, &[1 << 40], &[0]).unwrap();
    assert!(matches!(Contract::new(&long, [0], &long, [1], []), Err(Error::TooLarge(_))));
}
