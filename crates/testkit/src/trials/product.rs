//! Matmuls, contractions and copies with any strides, against their definition.

use unsnag::{Contract, Matmul};

use crate::halves::Stored;
use crate::number::{Wide, with_any_element};
use crate::operand::{Operand, Role};
use crate::oracle::{Epilogue, check_with, shape, sum_of_products};
use crate::order::{self, Samples};
use crate::{Dice, Number};

/// The labels of A, B and C, which index the extents.
pub type Labels = [Vec<usize>; 3];

/// Off its diagonal, an operand with a repeated label is far larger than the work.
const MAX_WORK_WITH_DIAGONALS: usize = 1 << 20;

struct Case<T> {
    factors: [Stored<T>; 2],
    conjugates: [bool; 2],
    epilogue: Epilogue<T>,
    sums: Vec<Wide>,
    terms: usize,
    samples: Samples,
}

impl<T: Number> Case<T> {
    fn draw(
        dice: &mut Dice<'_>,
        shapes: [Vec<usize>; 2],
        labels: &Labels,
        extents: &[usize],
    ) -> Self {
        let factors = shapes.map(|shape| Operand::<T>::draw(dice, &shape, Role::Input));
        let factors = factors.map(|operand| Stored::draw(dice, operand));
        let conjugates = [dice.one_in(2), dice.one_in(2)];
        let read = [0, 1].map(|side| {
            let mut elements = factors[side].operand.elements();
            elements.iter_mut().filter(|_| conjugates[side]).for_each(|it| *it = it.conj());
            (elements, &factors[side].operand.shape[..], &labels[side][..])
        });
        let (sums, terms) = sum_of_products(&read, &labels[2], extents);
        let samples = order::sums::<T>(&read, &labels[2], extents);
        let out = Operand::draw(dice, &shape(&labels[2], extents), Role::Output);
        Self {
            epilogue: Epilogue::draw(dice, out, None),
            factors,
            conjugates,
            sums,
            terms,
            samples,
        }
    }
}

/// Runs `kernel`, which is made of the case's factors, and checks what it wrote.
macro_rules! check {
    ($dice:expr, $kernel:expr, $case:expr, $threads:expr) => {{
        let kernel = if $case.conjugates[0] { $kernel.conjugate_a() } else { $kernel };
        let kernel = if $case.conjugates[1] { kernel.conjugate_b() } else { kernel };
        check_with!(
            $dice,
            kernel,
            $case.epilogue,
            $case.sums,
            $case.terms,
            $case.samples,
            $threads
        );
    }};
}

/// Any matmul.
pub fn matmul(dice: &mut Dice<'_>) {
    let batch = dice.pick(&[0, 0, 0, 1, 2]);
    let extents = dice.extents(batch + 3);
    matmul_with(dice, &extents);
}

/// A matmul whose extents are those of the batch, and then m, n and k.
pub fn matmul_with(dice: &mut Dice<'_>, extents: &[usize]) {
    with_any_element!(matmul_of(dice, extents));
}

fn matmul_of<T: Number>(dice: &mut Dice<'_>, extents: &[usize]) {
    let batch = extents.len() - 3;
    let [m, n, k] = [batch, batch + 1, batch + 2];
    let mut labels = [[m, k], [k, n], [m, n]].map(|own| Vec::from_iter((0..batch).chain(own)));
    // One factor may be a vector, or lack some axes of the batch and broadcast along others.
    let side = dice.up_to(1);
    if extents[batch + side] == 1 && dice.one_in(2) {
        labels[side] = vec![k];
        labels[2].remove(batch + side);
    } else {
        labels[side].drain(..dice.up_to(batch));
    }
    let mut shapes = [0, 1].map(|side| shape(&labels[side], extents));
    shapes[side].iter_mut().rev().skip(2).for_each(|len| *len = dice.pick(&[*len, *len, 1]));

    let case = Case::<T>::draw(dice, shapes, &labels, extents);
    let [a, b] = case.factors.each_ref().map(Stored::factor);
    let packed =
        (b.as_ref().rank() == 2 && dice.one_in(2)).then(|| case.factors[1].packed_matrix(dice));
    let product = packed.as_ref().map_or(Matmul::new(a.clone(), b), |b| Matmul::with_packed(a, b));
    check!(dice, product, case, &[2, 5, 48]);
}

/// Any contraction.
pub fn contraction(dice: &mut Dice<'_>) {
    let count = 1 + dice.up_to(7);
    let extents = dice.extents(count);
    contraction_with(dice, &extents);
}

/// A contraction with a label for each extent, which goes to some of the three tensors.
pub fn contraction_with(dice: &mut Dice<'_>, extents: &[usize]) {
    let mut labels = Labels::default();
    let mut work: usize = extents.iter().map(|&len| len.max(1)).product();
    for (label, &extent) in extents.iter().enumerate() {
        // Rows, columns and terms; and more seldom a batch or a plain sum.
        let holders = match dice.one_in(4) {
            false => dice.pick::<&[usize]>(&[&[0, 2], &[1, 2], &[0, 1]]),
            true => dice.pick::<&[usize]>(&[&[0, 1, 2], &[0], &[1]]),
        };
        holders.iter().for_each(|&holder| labels[holder].push(label));
        if work * extent <= MAX_WORK_WITH_DIAGONALS && dice.one_in(7) {
            let factors = holders.strip_suffix(&[2]).unwrap_or(holders);
            labels[dice.pick(factors)].push(label);
            work *= extent.max(1);
        }
    }
    let labels = labels.map(|own| shape(&dice.shuffled(own.len()), &own));
    labelled_contraction(dice, &labels, extents);
}

/// This contraction, of any element type.
pub fn labelled_contraction(dice: &mut Dice<'_>, labels: &Labels, extents: &[usize]) {
    with_any_element!(contraction_of(dice, labels, extents));
}

/// This contraction, of this element type.
pub fn contraction_of<T: Number>(dice: &mut Dice<'_>, labels: &Labels, extents: &[usize]) {
    let shapes = [0, 1].map(|side| shape(&labels[side], extents));
    let case = Case::<T>::draw(dice, shapes, labels, extents);
    let [a, b] = case.factors.each_ref().map(Stored::factor);
    let contraction = Contract::new(a, &labels[0], b, &labels[1], &labels[2]).unwrap();
    check!(dice, contraction, case, &[2, 48]);
}

/// A copy between two layouts of this shape, of any element type.
pub fn copy(dice: &mut Dice<'_>, shape: &[usize]) {
    with_any_element!(copy_of(dice, shape));
}

/// A copy between two layouts of this shape, of this element type.
pub fn copy_of<T: Number>(dice: &mut Dice<'_>, shape: &[usize]) {
    let [from, to] = [Role::Input, Role::Output].map(|role| Operand::<T>::draw(dice, shape, role));
    let wanted = (&from.elements()[..], 0.0);
    to.check(dice, wanted, &[], &[3], |executor, to| unsnag::copy_into(executor, from.view(), to));
}
