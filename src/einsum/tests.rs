//! Random einsums against their definition.

use num_complex::{Complex32, Complex64};
use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng as _, SeedableRng};

use crate::kernels::tests::executors::Pretender;
use crate::kernels::tests::operand::{Number, Operand, Role};
use crate::kernels::tests::reference::{Factor, sum_of_products};
use crate::kernels::tests::seeded;
use crate::{Einsum, EinsumSpec, Isa, Serial};

/// Any label may be in any number of operands, twice in one, broadcast, or in the output.
fn check<T: Number>(seed: u64, count: usize, labels: usize) {
    let random = &mut SmallRng::seed_from_u64(seed);
    let mut extents: Vec<usize> = (0..labels)
        .map(|_| random.random_range(1..5) * usize::from(random.random_bool(0.99)))
        .collect();
    let mut term =
        |_| (0..random.random_range(0..5)).map(|_| random.random_range(0..labels)).collect();
    let terms: Vec<Vec<usize>> = (0..count).map(&mut term).collect();
    let draw = |term: &Vec<usize>| {
        let broadcast = random.random_range(0..4 * labels);
        let shape: Vec<_> =
            term.iter().map(|&label| if label == broadcast { 1 } else { extents[label] }).collect();
        Operand::<T>::draw(random, &shape, Role::Input)
    };
    let operands: Vec<_> = terms.iter().map(draw).collect();
    let views: Vec<_> = operands.iter().map(Operand::view).collect();
    let axes = || terms.iter().zip(&views).flat_map(|(term, view)| term.iter().zip(view.shape()));
    for (label, extent) in extents.iter_mut().enumerate() {
        *extent = if axes().any(|axis| axis == (&label, extent)) { *extent } else { 1 };
    }
    let mut output: Vec<_> = (0..labels)
        .filter(|label| axes().any(|axis| axis.0 == label) && random.random_bool(0.4))
        .collect();
    output.shuffle(random);

    let mut builder =
        Einsum::builder(EinsumSpec::new(terms.clone()).output(output.clone())).seed(seed);
    if random.random() {
        let pair = |left: usize| rand::seq::index::sample(random, left, 2);
        builder = builder.order((2..=count).rev().map(pair).map(|it| (it.index(0), it.index(1))));
    }
    let plan = builder.plan(&views).unwrap();
    let factors: Vec<_> =
        views.iter().zip(&terms).map(|(view, term)| Factor::new(view, term, false)).collect();
    let (wanted, summed) = sum_of_products(&factors, &output, &extents);

    let mut alone = Operand::<T>::draw(random, plan.output_shape(), Role::Output);
    alone.view_mut().fill(T::nan());
    let mut shared = alone.clone();
    plan.run(&Serial, &views, alone.view_mut()).unwrap();
    alone.assert_near(&wanted, T::tolerance(summed) * count as f64, Isa::current());
    plan.run(&Pretender { threads: 5, calls: 3 }, &views, shared.view_mut()).unwrap();
    assert!(shared.bits() == alone.bits());

    let again = builder.order(plan.order().to_vec()).plan(&views).unwrap();
    assert_eq!((again.order(), again.to_string()), (plan.order(), plan.to_string()));
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn random_specs_match_the_reference(seed: u64, count in prop_oneof![8 => 1..6usize, 1 => 13..20usize], labels in 1..8usize) {
        [check::<f32>, check::<f64>, check::<Complex32>, check::<Complex64>][(seed % 4) as usize](seed, count, labels);
    }
}
