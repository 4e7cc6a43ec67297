//! Einsums against their definition.

use std::collections::BTreeSet;

use unsnag::{Einsum, EinsumSpec, Layout};

use crate::halves::Stored;
use crate::number::with_any_element;
use crate::operand::{Operand, Role};
use crate::oracle::{shape, sum_of_products, tolerance};
use crate::{Dice, Number};

/// Stands for `...` in a term.
const ELLIPSIS: char = '.';
/// So that no term has too many axes.
const MAX_SPEC_LEN: usize = 60;

/// Any text as an einsum: refused if NumPy's grammar refuses it, and else equal to its definition.
pub fn einsum(dice: &mut Dice<'_>) {
    with_any_element!(einsum_of(dice));
}

/// A spec that is most often valid, and sometimes has any characters put into it.
fn draw_spec(dice: &mut Dice<'_>) -> String {
    let letters = ["a", "b", "c", "d", "e", "Z", "é", "..."];
    let term =
        |dice: &mut Dice<'_>| String::from_iter((0..dice.up_to(4)).map(|_| dice.pick(&letters)));
    let mut spec = Vec::from_iter((0..=dice.up_to(4)).map(|_| term(dice))).join(",");
    if !dice.one_in(3) {
        let used = dice.shuffled(letters.len()).into_iter().map(|letter| letters[letter]);
        let is_kept = |letter: &&str| spec.contains(letter) && (*letter == "..." || dice.one_in(2));
        spec = format!("{spec}->{}", String::from_iter(used.filter(is_kept)));
    }
    let mut characters: Vec<_> = spec.chars().collect();
    while characters.len() < MAX_SPEC_LEN && dice.one_in(4) {
        let most = dice.pick(&[0x7f, 0x7f, 0xff, char::MAX as usize]);
        let any = char::from_u32(dice.up_to(most) as u32).unwrap_or(' ');
        characters.insert(dice.up_to(characters.len()), any);
    }
    characters.into_iter().take(MAX_SPEC_LEN).collect()
}

fn parse_term(text: &str) -> Option<Vec<char>> {
    let parts: Vec<_> = text.split("...").collect();
    let is_allowed = |it: char| it.is_ascii_alphabetic() || it.is_ascii_whitespace() || it >= 'À';
    (parts.len() <= 2 && parts.concat().chars().all(is_allowed))
        .then(|| parts.join(".").chars().filter(|it| !it.is_ascii_whitespace()).collect())
}

/// The terms of the operands, and of the output.
fn parse(spec: &str) -> Option<(Vec<Vec<char>>, Vec<char>)> {
    let (inputs, output) = spec.split_once("->").map_or((spec, None), |(a, b)| (a, Some(b)));
    let inputs = inputs.split(',').map(parse_term).collect::<Option<Vec<_>>>()?;
    let count =
        |label: &char, terms: &[Vec<_>]| terms.concat().iter().filter(|it| *it == label).count();
    let once = inputs.iter().flatten().copied().filter(|label| count(label, &inputs) == 1);
    let implicit = BTreeSet::from_iter(once.chain([ELLIPSIS])).into_iter().collect();
    let output = [output.map_or(Some(implicit), parse_term)?];
    let is_known = |label: &char| *label == ELLIPSIS || count(label, &inputs) > 0;
    let is_valid = output[0].iter().all(|label| is_known(label) && count(label, &output) == 1);
    is_valid.then(|| (inputs, output.concat()))
}

fn einsum_of<T: Number>(dice: &mut Dice<'_>) {
    let spec = draw_spec(dice);
    let Some((inputs, output)) = parse(&spec) else {
        let axes = |term: &str| term.chars().filter(|it| it.is_alphabetic()).count();
        let terms = spec.split('-').next().unwrap_or_default().split(',');
        let ones = |term| Layout::row_major(&vec![1; axes(term)]).unwrap();
        let layouts = Vec::from_iter(terms.map(ones));
        return assert!(Einsum::<T>::plan(&spec, &layouts).is_err(), "{spec:?} was accepted");
    };

    // The ellipsis has the first labels. One operand has all of them, and others may have fewer.
    let letters = BTreeSet::from_iter(inputs.iter().flatten().filter(|&&it| it != ELLIPSIS));
    let can_spread = output.contains(&ELLIPSIS) && inputs.concat().contains(&ELLIPSIS);
    let spread = if can_spread { dice.up_to(2) } else { 0 };
    let extents = dice.extents(spread + letters.len());
    let number = |term: &[char], skipped: usize| -> Vec<usize> {
        let labels = |letter| match letters.iter().position(|it| *it == letter) {
            Some(index) => spread + index..spread + index + 1,
            None => skipped..spread,
        };
        term.iter().flat_map(labels).collect()
    };
    let (mut seen, mut operands) = (BTreeSet::new(), Vec::new());
    for term in &inputs {
        let labels = number(term, if seen.contains(&0) { dice.up_to(spread) } else { 0 });
        let broadcast =
            dice.one_in(4).then(|| dice.up_to(extents.len())).filter(|it| seen.contains(it));
        let len = |&label: &usize| if Some(label) == broadcast { 1 } else { extents[label] };
        let shape = Vec::from_iter(labels.iter().map(len));
        // Off their diagonals, repeated labels make an operand far larger than the work.
        let has_diagonal = BTreeSet::from_iter(&labels).len() < labels.len();
        if has_diagonal && shape.iter().map(|&len| len.max(1) as f64).product::<f64>() > 1e5 {
            return;
        }
        seen.extend(labels.iter().copied());
        operands.push((Operand::<T>::draw(dice, &shape, Role::Input), labels));
    }
    let parsed = spec.parse().unwrap_or_else(|error| panic!("{spec:?}: {error}"));
    check(dice, parsed, operands, &number(&output, 0), &extents);
}

/// So many small operands with numbered labels. Any label may be in any number of operands, twice
/// in one, broadcast, or in the output.
pub fn network(dice: &mut Dice<'_>, count: usize, labels: usize) {
    // A product of more whole numbers can outgrow an f32's 24 bits.
    if count > 5 {
        dice.use_fractions();
    }
    with_any_element!(network_of(dice, count, labels));
}

fn network_of<T: Number>(dice: &mut Dice<'_>, count: usize, labels: usize) {
    let extent = |_| if dice.one_in(100) { 0 } else { 1 + dice.up_to(3) };
    let mut extents = Vec::from_iter((0..labels).map(extent));
    let operand = |_| {
        let term = Vec::from_iter((0..dice.up_to(4)).map(|_| dice.up_to(labels - 1)));
        let broadcast = dice.up_to(4 * labels - 1);
        let len = |&label: &usize| if label == broadcast { 1 } else { extents[label] };
        (Operand::<T>::draw(dice, &Vec::from_iter(term.iter().map(len)), Role::Input), term)
    };
    let operands = Vec::from_iter((0..count).map(operand));
    let axes = || operands.iter().flat_map(|(operand, term)| term.iter().zip(&operand.shape));
    for (label, extent) in extents.iter_mut().enumerate() {
        *extent = if axes().any(|axis| axis == (&label, extent)) { *extent } else { 1 };
    }
    let mut output = dice.shuffled(labels);
    output.retain(|label| axes().any(|axis| axis.0 == label) && dice.up_to(4) < 2);
    let spec = EinsumSpec::new(operands.iter().map(|it| it.1.clone())).output(output.clone());
    check(dice, spec, operands, &output, &extents);
}

/// Contracts in the order that the search finds, or in any.
fn check<T: Number>(
    dice: &mut Dice<'_>,
    spec: EinsumSpec,
    operands: Vec<(Operand<T>, Vec<usize>)>,
    output: &[usize],
    extents: &[usize],
) {
    let operands = Vec::from_iter(operands.into_iter().map(|it| (Stored::draw(dice, it.0), it.1)));
    let views = Vec::from_iter(operands.iter().map(|it| it.0.factor()));
    let mut builder = Einsum::<T>::builder(spec.clone()).seed(dice.up_to(255) as u64);
    if dice.one_in(2) {
        let pairs = (2..=operands.len()).rev().map(|left| dice.shuffled(left));
        builder = builder.order(pairs.map(|it| (it[0], it[1])));
    }
    let plan = builder.plan(&views).unwrap_or_else(|error| panic!("{spec:?}: {error}"));
    assert_eq!(plan.output_shape(), shape(output, extents), "{spec:?}");
    let again = builder.order(plan.order().to_vec()).plan(&views).unwrap();
    assert_eq!((again.order(), again.to_string()), (plan.order(), plan.to_string()));

    let factors = operands
        .iter()
        .map(|(it, labels)| (it.operand.elements(), &it.operand.shape[..], &labels[..]));
    let (sums, terms) = sum_of_products(&Vec::from_iter(factors), output, extents);
    let mut out = Operand::<T>::draw(dice, plan.output_shape(), Role::Output);
    out.poison();
    let wanted = (&sums[..], tolerance::<T>(terms) * operands.len() as f64);
    out.check(dice, wanted, &[], &[5], |executor, out| {
        plan.run_mixed(executor, &views, [T::ONE, T::ZERO], out)
    });
}
