//! Matmuls and contractions with any strides, against their definition.

use unsnag::{Contract, Matmul, PackedMatrix};

use super::Dice;
use super::operand::{Epilogue, Exact, Number, Operand};
use super::operand::{run_with, sum_of_products, with_any_element};

pub fn matmul(dice: &mut Dice<'_>) {
    with_any_element!(matmul_of, dice);
}

pub fn contraction(dice: &mut Dice<'_>) {
    with_any_element!(contraction_of, dice);
}

struct Case<T: Number> {
    factors: [Operand<T>; 2],
    conjugates: [bool; 2],
    epilogue: Epilogue<T>,
    sums: Vec<Exact>,
}

impl<T: Number> Case<T> {
    fn draw(
        dice: &mut Dice<'_>,
        shapes: [Vec<usize>; 2],
        labels: &[Vec<usize>; 3],
        extents: &[usize],
    ) -> Self {
        let factors = shapes.map(|shape| Operand::<T>::input(dice, &shape));
        let conjugates = [dice.one_in(3), dice.one_in(3)];
        let elements = [0, 1].map(|side| {
            let read = |it: &Exact| if conjugates[side] { it.conj() } else { *it };
            Vec::from_iter(factors[side].elements.iter().map(read))
        });
        let terms = [0, 1].map(|it| (&elements[it][..], &factors[it].shape[..], &labels[it][..]));
        let sums = sum_of_products(&terms, &labels[2], extents);
        Self {
            epilogue: Epilogue::draw(dice, &shape(&labels[2], extents)),
            factors,
            conjugates,
            sums,
        }
    }
}

fn shape(labels: &[usize], extents: &[usize]) -> Vec<usize> {
    labels.iter().map(|&label| extents[label]).collect()
}

/// Runs `kernel`, which is made of the case's factors, and checks what it wrote.
macro_rules! check {
    ($kernel:expr, $case:expr, $dice:expr) => {{
        let kernel = if $case.conjugates[0] { $kernel.conjugate_a() } else { $kernel };
        let kernel = if $case.conjugates[1] { kernel.conjugate_b() } else { kernel };
        run_with!(kernel, $case.epilogue, $dice);
        $case.epilogue.check($case.sums);
    }};
}

fn matmul_of<T: Number>(dice: &mut Dice<'_>) {
    let batch = dice.pick(&[0, 0, 0, 1, 2]);
    let (mut extents, [m, n, k]) = (dice.extents(batch + 3), [batch, batch + 1, batch + 2]);
    let with_batch = |own: [usize; 2]| (0..batch).chain(own).collect::<Vec<_>>();
    let mut labels = [with_batch([m, k]), with_batch([k, n]), with_batch([m, n])];
    // One factor may lack the batch, or be a vector.
    let side = dice.up_to(1);
    match dice.up_to(7) {
        4..=6 => _ = labels[side].drain(..batch),
        7 => {
            labels[side] = vec![k];
            labels[2].remove(batch + side);
            extents[batch + side] = 1;
        }
        _ => {}
    }
    let mut shapes = [0, 1].map(|side| shape(&labels[side], &extents));
    if shapes.iter().all(|shape| shape.len() > 2) && dice.one_in(2) {
        shapes[side][dice.up_to(batch - 1)] = 1;
    }

    let mut case = Case::<T>::draw(dice, shapes, &labels, &extents);
    let [a, b] = case.factors.each_ref().map(Operand::view);
    let packed = (b.shape().len() == 2 && dice.one_in(3)).then(|| PackedMatrix::new(&b).unwrap());
    let product = packed.as_ref().map_or(Matmul::new(&a, b), |b| Matmul::with_packed(&a, b));
    check!(product, case, dice);
}

fn contraction_of<T: Number>(dice: &mut Dice<'_>) {
    let count = 1 + dice.up_to(7);
    let (extents, mut labels) = (dice.extents(count), [vec![], vec![], vec![]]);
    for (label, &extent) in extents.iter().enumerate() {
        // Rows, columns and terms; and more seldom a batch, a plain sum, or a diagonal.
        let usual: [&[usize]; 3] = [&[0, 2], &[1, 2], &[0, 1]];
        let holders = if dice.one_in(5) {
            dice.pick::<&[_]>(&[&[0, 1, 2], &[0], &[1]])
        } else {
            dice.pick(&usual)
        };
        holders.iter().for_each(|&holder| labels[holder].push(label));
        if label == 0 && extent < 5 && dice.one_in(3) {
            labels[holders[0]].push(label);
        }
    }
    let labels = labels.map(|own| shape(&dice.shuffled(own.len()), &own));

    let shapes = [0, 1].map(|side| shape(&labels[side], &extents));
    let mut case = Case::<T>::draw(dice, shapes, &labels, &extents);
    let [a, b] = case.factors.each_ref().map(Operand::view);
    let contraction = Contract::new(a, &labels[0], b, &labels[1], &labels[2]).unwrap();
    check!(contraction, case, dice);
}
