//! The order in which NumPy would lay a result's axes out in memory.

use std::collections::{BTreeMap, HashMap};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{Axes, Factor, Number};
use crate::plans::Term;

#[derive(Clone, Copy, Hash)]
pub enum Order {
    C,
    Fortran,
    /// As close to the operands' as can be.
    Keep,
}

impl Order {
    pub fn new(letter: char) -> PyResult<Self> {
        match letter {
            'C' => Ok(Self::C),
            'F' => Ok(Self::Fortran),
            'K' => Ok(Self::Keep),
            _ => Err(PyValueError::new_err("the order must be 'C', 'F' or 'K'")),
        }
    }

    /// The axes from the slowest. `keep` is asked only for `Keep`, and only if there is a choice.
    fn axes(self, rank: usize, keep: impl FnOnce() -> Axes) -> Axes {
        match self {
            Self::Keep if rank > 1 => keep(),
            Self::Fortran => (0..rank).rev().collect(),
            Self::C | Self::Keep => (0..rank).collect(),
        }
    }

    /// Only the axes of the batch follow the operands, and the matrix comes last.
    pub fn of_matmul<T: Number>(self, factors: &[Factor<'_, T>], rank: usize) -> Axes {
        self.axes(rank, || {
            let batch_of = |factor: &Factor<'_, T>| factor.shape().len().saturating_sub(2);
            let batch = factors.iter().map(batch_of).max().unwrap_or(0);
            let stride = |factor: &Factor<'_, T>, axis: usize| {
                let own = (axis + batch_of(factor)).checked_sub(batch);
                let own = own.filter(|&own| factor.shape()[own] > 1);
                own.map_or(0, |own| factor.layout().strides()[own])
            };
            let slower = |a, b| is_slower(factors.iter().map(|it| [stride(it, a), stride(it, b)]));
            sorted(batch, slower).into_iter().chain(batch..rank).collect()
        })
    }

    /// NumPy sorts the output's axes together with the summed ones, which follow in the order of their names.
    pub fn of_einsum<T: Number>(
        self,
        terms: &[Term],
        inputs: &[Vec<usize>],
        output: &[usize],
        operands: &[Factor<'_, T>],
    ) -> Axes {
        self.axes(output.len(), || {
            let mut summed = BTreeMap::new();
            // For each label, its stride in each operand that moves along it.
            let mut strides = HashMap::<_, BTreeMap<_, isize>>::new();
            for (index, operand) in operands.iter().enumerate() {
                let (term, labels) = (&terms[index], &inputs[index]);
                let unnamed = labels.len() - term.iter().flatten().count();
                let expand = |&name: &Option<usize>| vec![name; name.map_or(unnamed, |_| 1)];
                for (axis, (name, label)) in term.iter().flat_map(expand).zip(labels).enumerate() {
                    summed.extend((!output.contains(label)).then_some((name, *label)));
                    if operand.shape()[axis] > 1 {
                        *strides.entry(*label).or_default().entry(index).or_default() +=
                            operand.layout().strides()[axis];
                    }
                }
            }
            let labels: Vec<_> = output.iter().copied().chain(summed.into_values()).collect();
            let slower = |one: usize, other: usize| {
                let (one, other) = (strides.get(&labels[one])?, strides.get(&labels[other])?);
                is_slower(one.iter().filter_map(|(index, &one)| Some([one, *other.get(index)?])))
            };
            // Past NumPy's limit on axes there is no layout to match, and the sort would be slow.
            let sortable = if labels.len() > 128 { output.len() } else { labels.len() };
            sorted(sortable, slower).into_iter().filter(|&axis| axis < output.len()).collect()
        })
    }
}

/// Whether the first axis is the slower in every operand that moves along both, if any does.
fn is_slower(strides: impl Iterator<Item = [isize; 2]>) -> Option<bool> {
    let mut moving = strides.filter(|pair| !pair.contains(&0)).peekable();
    moving.peek()?;
    Some(moving.all(|[one, other]| one.unsigned_abs() > other.unsigned_abs()))
}

/// NumPy's iterator starts from C order. Each axis, from the fastest on, moves inwards past those that
/// are slower than it, and past any between that the operands say nothing of.
fn sorted(rank: usize, is_slower: impl Fn(usize, usize) -> Option<bool>) -> Axes {
    let mut order = Axes::new();
    for axis in (0..rank).rev() {
        let compared = order.iter().enumerate();
        let compared = compared.filter_map(|(at, &inner)| Some((at, is_slower(inner, axis)?)));
        let last_passed = compared.take_while(|&(_, is_slower)| is_slower).last();
        order.insert(last_passed.map_or(0, |(at, _)| at + 1), axis);
    }
    order
}
