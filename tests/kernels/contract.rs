//! Contractions and copies.

use unsnag::{Contract, Error, Tensor, View, contract};
use unsnag_testkit::trials::product::{contraction_of, contraction_with, labelled_contraction};
use unsnag_testkit::trials::product::{copy, copy_of};
use unsnag_testkit::{Dice, cases, cases_of};

/// From `fewest` to `most` extents of many kinds, whose product is at most `size`.
fn extents(dice: &mut Dice<'_>, [fewest, most]: [usize; 2], size: usize) -> Vec<usize> {
    let count = fewest + dice.up_to(most - fewest);
    let mut extents =
        Vec::from_iter((0..count).map(|_| dice.pick(&[1, 2, 3, 5, 8, 16, 17, 24, 32, 50])));
    while extents.iter().product::<usize>() > size {
        let extent = &mut extents[dice.up_to(count - 1)];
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

#[test]
fn small_contractions_match_the_reference() {
    cases(2500, |dice| {
        let mut extents = extents(dice, [0, 7], 4000);
        if let Some(extent) = extents.get_mut(dice.up_to(79)) {
            *extent = 0;
        }
        contraction_with(dice, &extents);
    });
}

#[test]
fn larger_contractions_match_the_reference() {
    cases(150, |dice| {
        let extents = extents(dice, [3, 7], 300_000);
        contraction_with(dice, &extents);
    });
}

#[test]
fn large_cases_of_each_route_match_the_reference() {
    cases_of(&LARGE, 150, |dice, (spec, extents)| {
        let number = |term: &str| term.bytes().map(|it| usize::from(it - b'a')).collect();
        let labels = Vec::from_iter(spec.split(',').map(number)).try_into().unwrap();
        labelled_contraction(dice, &labels, extents);
    });
}

/// Chunks of two lengths take turns, with and without a stage. The longest runs have wider chunks.
#[test]
fn few_terms_into_permuted_runs_are_right() {
    for [k, b, c, a] in
        [[1, 5, 701, 20], [2, 4, 333, 40], [3, 9, 7, 100], [4, 3, 101, 100], [1, 2, 1, 300_001]]
    {
        let terms = Tensor::from_fn(&[k], |it| 2.0 + it as f32).unwrap();
        let factor = Tensor::from_fn(&[k, b, c, a], |it| (it % 1009) as f32).unwrap();
        let wanted = Tensor::from_fn(&[c, b, a], |it| {
            let at = (it / a % b * c + it / a / b) * a + it % a;
            (0..k)
                .map(|it| terms.as_slice()[it] * factor.as_slice()[it * b * c * a + at])
                .sum::<f32>()
        });
        let product = unsnag::einsum("k,kbca->cba", &[terms.view(), factor.view()]);
        assert!(product.unwrap() == wanted.unwrap(), "{:?}", factor.shape());
    }
}

#[test]
fn copy_keeps_every_element() {
    cases_of(&[500, 200_000], 150, |dice, &size| {
        let shape = extents(dice, [0, 6], size);
        copy(dice, &shape);
    });
}

/// Over 16 MiB, an output is written past the caches.
#[test]
fn huge_outputs_are_right() {
    let shapes = [[24, 20, 59, 150], [3, 1500, 7, 135], [2, 2, 1030, 1031]];
    cases_of(&shapes, 10, |dice, &[a, b, c, d]| {
        copy_of::<f32>(dice, &[a, b, c, d]);
        let labels = [vec![0, 4, 2], vec![1, 3, 4], vec![0, 1, 2, 3]];
        contraction_of::<f64>(dice, &labels, &[a, b, c, d.div_ceil(2), 2]);
    });
}

/// Each tensor has 64 axes.
#[test]
fn highest_rank_contracts() {
    let extents = Vec::from_iter((0..96).map(|label| 1 + usize::from(label % 6 == 0)));
    cases(4, |dice| {
        let mut labels = |first| dice.shuffled(64).iter().map(|it| (first + it) % 96).collect();
        let labels = [labels(0), labels(32), labels(64)];
        labelled_contraction(dice, &labels, &extents);
    });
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
    assert_eq!(message(["ij", "k", ""]), "operand 1 has 1 labels, but its shape is [4, 5]");
    assert_eq!(message(["ij", "kl", "ii"]), "label 'i' is in the output more than once");
    assert_eq!(message(["ij", "kl", "z"]), "label 'z' is in the output, but in no operand");

    let long = View::strided(&[1.0f32], 0, &[1 << 40], &[0]).unwrap();
    assert!(matches!(Contract::new(&long, [0], &long, [1], []), Err(Error::TooLarge(_))));
}
