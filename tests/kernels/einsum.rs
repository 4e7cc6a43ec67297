//! Einsum: the definition, NumPy's meaning, errors, orders and limits.

use unsnag::{Einsum, EinsumSpec, Error, Layout, Serial, Tensor, View, einsum};
use unsnag_testkit::{cases, trials};

fn counting(shape: &[usize]) -> Tensor<f64> {
    Tensor::from_fn(shape, |i| i as f64).unwrap()
}

fn layouts(shapes: &[&[usize]]) -> Vec<Layout> {
    shapes.iter().map(|shape| Layout::row_major(shape).unwrap()).collect()
}

fn evaluate(spec: &str, shapes: &[&[usize]]) -> (Vec<usize>, Vec<f64>) {
    let tensors: Vec<_> = shapes.iter().map(|shape| counting(shape)).collect();
    let result = einsum(spec, &tensors.iter().map(Tensor::view).collect::<Vec<_>>()).unwrap();
    (result.shape().to_vec(), result.as_slice().to_vec())
}

fn message(spec: &str, shapes: &[&[usize]]) -> String {
    Einsum::<f32>::plan(spec, &layouts(shapes)).unwrap_err().to_string()
}

#[test]
fn random_specs_match_the_reference() {
    cases(1500, |dice| {
        let count = if dice.one_in(9) { 13 + dice.up_to(6) } else { 1 + dice.up_to(4) };
        let labels = 1 + dice.up_to(6);
        trials::einsum::network(dice, count, labels);
    });
}

#[test]
fn specs_mean_what_they_do_in_numpy() {
    assert_eq!(evaluate("ii", &[&[3, 3]]), (vec![], vec![12.0]));
    assert_eq!(evaluate("ii->i", &[&[3, 3]]), (vec![3], vec![0.0, 4.0, 8.0]));
    assert_eq!(evaluate("ba", &[&[2, 2]]).1, [0.0, 2.0, 1.0, 3.0]);
    assert_eq!(evaluate("aB", &[&[2, 3]]).0, [3, 2]);
    assert_eq!(evaluate(" i j , j -> i ", &[&[2, 3], &[3]]).1, [5.0, 14.0]);
    assert_eq!(evaluate("i...,...", &[&[5, 2, 1], &[4]]).0, [2, 4, 5]);
    assert_eq!(evaluate("i...->...", &[&[2, 3]]).1, [3.0, 5.0, 7.0]);
    assert_eq!(evaluate("ij,ij->i", &[&[2, 1], &[2, 3]]).1, [0.0, 12.0]);
    assert_eq!(evaluate(",i->", &[&[], &[3]]), (vec![], vec![0.0]));
    assert_eq!(evaluate("ij,jk", &[&[2, 0], &[0, 1]]).1, [0.0, 0.0]);
}

#[test]
fn errors_name_the_label_the_operand_and_both_extents() {
    assert_eq!(
        message("ij,kl,jm", &[&[2, 3], &[1, 1], &[4, 5]]),
        "label 'j' is 3 in operand 0 (shape [2, 3]) but 4 in operand 2 (shape [4, 5])"
    );
    assert_eq!(
        message("...,...", &[&[2], &[3]]),
        "axis -1 of '...' is 2 in operand 0 (shape [2]) but 3 in operand 1 (shape [3])"
    );
    assert_eq!(message("ii", &[&[2, 3]]), "label 'i' is both 2 and 3 in operand 0 (shape [2, 3])");
    assert_eq!(message("i,j", &[&[2]]), "the spec has labels for 2 operands, but 1 were given");
    assert_eq!(message("i->k", &[&[2]]), "label 'k' is in the output, but in no operand");
    assert_eq!(message("i->ii", &[&[2]]), "label 'i' is in the output more than once");
    assert_eq!(
        message("i$", &[&[2]]),
        "'$', at position 2 of the spec, is not a letter, so it cannot be a label"
    );
    assert!(message("i..", &[&[2]]).ends_with("is not part of a '...'"));
    assert!(message("...->", &[&[2]]).ends_with("but the output has no '...'"));
}

#[test]
fn sizes_and_costs_that_overflow_are_errors() {
    let long: &[usize] = &[1 << 40];
    let plan = |spec, shapes: &[&[usize]]| Einsum::<f32>::plan(spec, &layouts(shapes));
    assert!(matches!(plan("i,j", &[long, long]), Err(Error::TooLarge(_))));
    let square: &[usize] = &[1 << 25, 1 << 25];
    assert!(matches!(plan("ij,jk", &[square, square]), Err(Error::TooLarge(_))));
    assert!(matches!(",".repeat(1 << 20).parse::<EinsumSpec>(), Err(Error::TooLarge(_))));
}

#[test]
fn run_refuses_other_shapes_and_leaves_the_output_alone() {
    let (a, mut out) = (counting(&[2, 2]), counting(&[2, 2]));
    let plan = Einsum::plan("ij,jk", &[&a, &a]).unwrap();
    let error = plan.run(&Serial, &[a.view(), counting(&[2, 3]).view()], &mut out).unwrap_err();
    assert_eq!(error.to_string(), "operand 1 has shape [2, 3], but the plan is for [2, 2]");
    assert_eq!(out, a);
}

/// Every order of `left` tensors.
fn orders(left: usize) -> Vec<Vec<(usize, usize)>> {
    let pairs = (0..left).flat_map(|other| (0..other).map(move |one| (one, other)));
    let longer = pairs
        .flat_map(|pair| orders(left - 1).into_iter().map(move |rest| [vec![pair], rest].concat()));
    if left == 1 { vec![vec![]] } else { longer.collect() }
}

#[test]
fn search_is_exact_for_few_operands() {
    let shapes = layouts(&[&[3, 40], &[40, 7, 2], &[7, 30], &[30, 2, 9], &[2], &[5, 11]]);
    let builder = Einsum::<f32>::builder("ab,bcx,cd,dxe,x,fg->aeg".parse().unwrap());
    let flops = |order| builder.clone().order(order).plan(&shapes).unwrap().flops();
    assert_eq!(
        Some(builder.plan(&shapes).unwrap().flops()),
        orders(6).into_iter().map(flops).min()
    );
}

#[test]
fn ring_of_hundreds_is_contracted_round_the_ring() {
    const SITES: usize = 400;
    let swap = View::new(&[0.0, 1.0, 1.0, 0.0], &[2, 2]).unwrap();
    let spec =
        EinsumSpec::new((0..SITES).map(|i| i * 7 % SITES).map(|site| [site, (site + 1) % SITES]));
    let operands = vec![swap; SITES];
    let plan = Einsum::builder(spec.clone()).plan(&operands).unwrap();
    assert_eq!(plan.flops(), 16 * (SITES as u64 - 2) + 8);
    assert_eq!(plan.order(), Einsum::<f64>::builder(spec).plan(&operands).unwrap().order());
    let mut trace = counting(&[]);
    plan.run(&Serial, &operands, &mut trace).unwrap();
    assert_eq!(trace.as_slice(), [2.0]);
}

#[test]
fn memory_limit_takes_a_costlier_order_or_refuses() {
    let shapes = layouts(&[&[100_000, 1000], &[1000, 100], &[100, 1000]]);
    let builder = Einsum::<f32>::builder("ij,jk,kl".parse().unwrap());
    let free = builder.plan(&shapes).unwrap();
    assert_eq!((free.order(), free.peak_bytes(0)), (&[(0, 1), (0, 1)][..], 40_000_000));

    let builder = builder.memory_limit(20 << 20);
    let tight = builder.plan(&shapes).unwrap();
    assert_eq!(tight.order(), [(1, 2), (0, 1)]);
    assert!(tight.peak_bytes(1000) <= 20 << 20);

    let forced = builder.clone().order(free.order().to_vec()).plan(&shapes);
    assert!(matches!(forced, Err(Error::MemoryLimit { needed: 40_000_000.., .. })));
    let impossible = builder.memory_limit(1 << 20).plan(&shapes);
    assert!(matches!(impossible, Err(Error::MemoryLimit { needed: 4_000_000..9_000_000, .. })));
}

#[test]
fn wrong_orders_are_refused() {
    let builder = Einsum::<f32>::builder("i,i,i".parse().unwrap());
    let message = |order: &[(usize, usize)]| {
        builder
            .clone()
            .order(order.to_vec())
            .plan(&layouts(&[&[2], &[2], &[2]]))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(message(&[(0, 1)]), "an order for 3 operands has 2 pairs, not 1");
    assert!(message(&[(0, 1), (0, 2)]).starts_with("pair 1 of the order is (0, 2)"));
    assert!(message(&[(1, 1), (0, 1)]).starts_with("pair 0 of the order is (1, 1)"));
}

#[test]
fn plan_prints_its_steps() {
    let plan = Einsum::<f32>::plan("ij,jk,k->i", &layouts(&[&[4, 5], &[5, 6], &[6]])).unwrap();
    let wanted = "100 flops, 64 bytes of intermediates, 0 bytes of scratch a thread
  t0[j] = x1[jk] * x2[k]  (shape [5], 60 flops)
  out[i] = x0[ij] * t0[j]  (shape [4], 40 flops)";
    assert_eq!(plan.to_string(), wanted);
}

#[test]
fn scaled_run_accumulates_after_any_number_of_steps() {
    let square = unsnag::Tensor::from_fn(&[3, 3], |i| i as f64).unwrap();
    for (spec, count) in [("ij->ji", 1), ("ij->j", 1), ("ij,jk", 2), ("ij,jk,kl", 3)] {
        let operands = vec![square.view(); count];
        let (plan, plain) =
            (Einsum::plan(spec, &operands).unwrap(), unsnag::einsum(spec, &operands).unwrap());
        let mut out = unsnag::Tensor::from_fn(plain.shape(), |_| 10.0).unwrap();
        plan.run_scaled(&unsnag::Serial, &operands, [2.0, -1.0], &mut out).unwrap();
        assert!(out.view().iter().eq(plain.view().iter().map(|sum| 2.0 * sum - 10.0)), "{spec}");
    }
}
