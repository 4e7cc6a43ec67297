//! A spec together with its operands' shapes, checked, and with its labels numbered from 0.

use std::collections::BTreeMap;
use std::fmt;

use smallvec::SmallVec;

use super::spec::{EinsumSpec, Label, Term, check_operand_count};
use crate::tensor::{Error, Layout, refuse};

/// Indices into [`Network::indices`].
pub type Labels = SmallVec<[u32; 6]>;

/// A label, and for an ellipsis, which of its axes this is, counted from the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub Label, pub usize);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(Label::Ellipsis, from_last) => write!(f, "axis -{} of '...'", from_last + 1),
            Self(label, _) => write!(f, "label {label}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Index {
    pub name: Name,
    pub extent: usize,
    /// The operand that the extent is from.
    source: usize,
    /// On how many axes of the operands it stands.
    axes: usize,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub indices: Vec<Index>,
    /// The label of each axis of each operand.
    pub inputs: Vec<Labels>,
    pub layouts: Vec<Layout>,
    pub output: Labels,
}

impl Network {
    pub fn new(spec: &EinsumSpec, layouts: Vec<Layout>) -> Result<Self, Error> {
        check_operand_count(spec.inputs.len())?;
        if spec.inputs.len() != layouts.len() {
            let (terms, given) = (spec.inputs.len(), layouts.len());
            refuse!(Spec, "the spec has labels for {terms} operands, but {given} were given");
        }
        let (mut numbers, mut indices) = (BTreeMap::new(), Vec::<Index>::new());
        let mut inputs = Vec::with_capacity(layouts.len());
        for (operand, (term, layout)) in spec.inputs.iter().zip(&layouts).enumerate() {
            let (shape, mut labels) = (layout.shape(), Labels::new());
            for (name, &extent) in names(term, unlabelled(term, operand, shape)?).zip(shape) {
                let number = *numbers.entry(name).or_insert_with(|| {
                    indices.push(Index { name, extent, source: operand, axes: 0 });
                    indices.len() as u32 - 1
                });
                let twin = labels.iter().position(|&label| label == number).map(|axis| shape[axis]);
                if let Some(twin) = twin.filter(|&twin| twin != extent) {
                    refuse!(
                        Shape,
                        "{name} is both {twin} and {extent} in operand {operand} (shape {shape:?})"
                    );
                }
                let index = &mut indices[number as usize];
                if index.extent == 1 {
                    (index.extent, index.source) = (extent, operand);
                } else if extent != 1 && extent != index.extent {
                    let Index { extent: known, source, .. } = *index;
                    refuse!(
                        Shape,
                        "{name} is {known} in operand {source} (shape {:?}) but {extent} in operand {operand} (shape {shape:?})",
                        layouts[source].shape()
                    );
                }
                index.axes += 1;
                labels.push(number);
            }
            inputs.push(labels);
        }
        let output = output(spec, &numbers, &indices)?;
        Ok(Self { indices, inputs, layouts, output })
    }

    pub fn extent(&self, label: u32) -> usize {
        self.indices[label as usize].extent
    }

    /// For a printed plan.
    pub fn short_name(&self, label: u32) -> String {
        match self.indices[label as usize].name {
            Name(Label::Ellipsis, from_last) => format!("-{}", from_last + 1),
            Name(Label::Letter(letter), _) => letter.into(),
            Name(Label::Number(number), _) => number.to_string(),
        }
    }

    pub fn shape(&self, labels: &[u32]) -> SmallVec<[usize; 6]> {
        labels.iter().map(|&label| self.extent(label)).collect()
    }

    /// The labels that an operand really depends on, once each, from its smallest stride up.
    pub fn varying(&self, operand: usize) -> Labels {
        let axes = self.inputs[operand].iter().zip(self.layouts[operand].axes());
        let mut axes: SmallVec<[_; 6]> = axes.filter(|(_, axis)| axis.0 != 1).collect();
        axes.sort_by_key(|(_, axis)| axis.1.unsigned_abs().wrapping_sub(1));
        let mut labels = Labels::new();
        for (label, _) in axes {
            if !labels.contains(label) {
                labels.push(*label);
            }
        }
        labels
    }
}

fn ellipses(term: &Term) -> usize {
    term.iter().filter(|&&label| label == Label::Ellipsis).count()
}

/// How many axes the term's ellipsis stands for.
fn unlabelled(term: &Term, operand: usize, shape: &[usize]) -> Result<usize, Error> {
    let labels = term.len() - ellipses(term);
    match (ellipses(term), shape.len().checked_sub(labels)) {
        (0, Some(rest @ 0)) | (1, Some(rest)) => Ok(rest),
        (2.., _) => refuse!(Spec, "operand {operand} has more than one '...'"),
        _ => refuse!(Shape, "operand {operand} has {labels} labels, but its shape is {shape:?}"),
    }
}

fn names(term: &[Label], unlabelled: usize) -> impl Iterator<Item = Name> {
    term.iter().flat_map(move |&label| {
        let axes = if label == Label::Ellipsis { unlabelled } else { 1 };
        (0..axes).rev().map(move |from_last| Name(label, from_last))
    })
}

fn output(
    spec: &EinsumSpec,
    numbers: &BTreeMap<Name, u32>,
    indices: &[Index],
) -> Result<Labels, Error> {
    let unlabelled = numbers.keys().take_while(|name| name.0 == Label::Ellipsis).count();
    let Some(term) = &spec.output else {
        let broadcast = names(&[Label::Ellipsis], unlabelled).map(|name| numbers[&name]);
        let lettered = numbers.values().skip(unlabelled).copied();
        return Ok(broadcast.chain(lettered.filter(|&n| indices[n as usize].axes == 1)).collect());
    };
    match ellipses(term) {
        0 if unlabelled > 0 => {
            refuse!(
                Spec,
                "the operands' '...' stands for {unlabelled} axes, but the output has no '...'"
            )
        }
        2.. => refuse!(Spec, "the output has more than one '...'"),
        _ => {}
    }
    let (mut output, mut seen) = (Labels::new(), vec![false; indices.len()]);
    for name in names(term, unlabelled) {
        let Some(&number) = numbers.get(&name) else {
            refuse!(Spec, "{name} is in the output, but in no operand");
        };
        if std::mem::replace(&mut seen[number as usize], true) {
            refuse!(Spec, "{name} is in the output more than once");
        }
        output.push(number);
    }
    Ok(output)
}
