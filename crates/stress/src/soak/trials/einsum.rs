//! Any text as an einsum: refused if NumPy's grammar refuses it, and else equal to its definition.

use std::collections::BTreeSet;

use unsnag::{Einsum, Layout};

use super::operand::{Number, Operand, sum_of_products, with_any_element};
use super::{Claiming, Dice};

/// Stands for `...` in a term.
const ELLIPSIS: char = '.';
/// So that no term has too many axes.
const MAX_SPEC_LEN: usize = 60;

pub fn einsum(dice: &mut Dice<'_>) {
    with_any_element!(einsum_of, dice);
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
    let count = |label: &char, terms: &[Vec<char>]| {
        terms.iter().flatten().filter(|it| *it == label).count()
    };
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
        let layouts =
            Vec::from_iter(terms.map(|term| Layout::row_major(&vec![1; axes(term)]).unwrap()));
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
        let len = |&label: &usize| {
            let is_diagonal = labels.iter().filter(|it| **it == label).count() > 1;
            (is_diagonal, if Some(label) == broadcast { 1 } else { extents[label] })
        };
        // Off their diagonals, repeated labels make an operand far larger than the work.
        let (diagonals, shape): (Vec<_>, Vec<_>) = labels.iter().map(len).unzip();
        if diagonals.contains(&true)
            && shape.iter().fold(1.0, |all, &len| all * len.max(1) as f64) > 1e5
        {
            return;
        }
        seen.extend(labels.iter().copied());
        operands.push((Operand::<T>::input(dice, &shape), labels));
    }

    let (views, output) =
        (Vec::from_iter(operands.iter().map(|it| it.0.view())), number(&output, 0));
    let plan = Einsum::<T>::plan(&spec, &views).unwrap_or_else(|error| panic!("{spec:?}: {error}"));
    let shape = Vec::from_iter(output.iter().map(|&label| extents[label]));
    assert_eq!(plan.output_shape(), shape, "{spec:?}");
    let mut out = Operand::<T>::output(dice, &shape);
    out.view_mut().fill(T::GUARD);
    plan.run(&Claiming::draw(dice), &views, out.view_mut()).unwrap();
    let factors =
        operands.iter().map(|(it, labels)| (&it.elements[..], &it.shape[..], &labels[..]));
    out.check(&sum_of_products(&Vec::from_iter(factors), &output, &extents));
}
