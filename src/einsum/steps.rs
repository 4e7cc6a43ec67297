//! A tree as a list of kernels, with a place for each intermediate.
//!
//! The workspace is a stack from each end. A node goes on the one that its children are not on, so
//! they are always on top when it is done, and the workspace is no larger than what is live at once.

use super::layouts;
use super::network::{Labels, Network};
use super::order::Tree;
use crate::kernels::{self, Scratch};
use crate::tensor::{CACHE_LINE, Element, Error, Layout, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Operand(usize),
    /// The result of this step.
    Step(usize),
}

#[derive(Debug)]
pub struct Step {
    pub a: Place,
    /// There is none if the step only sums or copies.
    pub b: Option<Place>,
    /// Of the result, whose layout is row-major.
    pub labels: Labels,
    pub layout: Layout,
    /// In the workspace. The last step writes to the output instead.
    pub offset: usize,
    pub flops: u64,
}

#[derive(Debug)]
pub struct Steps {
    pub steps: Vec<Step>,
    /// In elements.
    pub workspace: usize,
    pub flops: u64,
}

impl Steps {
    pub fn new<T: Element>(network: &Network, tree: &Tree) -> Result<Self, Error> {
        let (order, root) = (tree.bottom_up(), tree.root());
        let (mut parents, mut ends) = (vec![root; root + 1], vec![0; root + 1]);
        for &node in order.iter().rev() {
            for child in tree.nodes[node].children.into_iter().flatten() {
                (parents[child], ends[child]) = (node, 1 - ends[node]);
            }
        }

        let mut all = Self { steps: Vec::new(), workspace: 0, flops: 0 };
        let mut places: Vec<_> = (0..=root).map(Place::Operand).collect();
        let (mut tops, mut lens, mut from_far_end) = ([0usize; 2], vec![0; root + 1], Vec::new());
        for index in order {
            let node = &tree.nodes[index];
            if index != root && node.cost == 0.0 {
                continue;
            }
            let (a, b) =
                node.children.map_or((places[index], None), |[a, b]| (places[a], Some(places[b])));
            let labels: Labels = if index == root {
                network.output.iter().copied().filter(|&label| network.extent(label) != 1).collect()
            } else {
                let [a, b] = [Some(a), b]
                    .map(|it| it.map(|it| all.fastest_first(network, it)).unwrap_or_default());
                let is_summed_next = |label| !tree.nodes[parents[index]].has(label);
                let fastest_first =
                    layouts::choose(network, [&a, &b], |it| node.has(it), is_summed_next);
                fastest_first.into_iter().rev().collect()
            };
            let layout = Layout::row_major(&network.shape(&labels)).map_err(|error| {
                Error::TooLarge(format!("a step of the einsum is too large: {error}"))
            })?;

            let (end, len) = (ends[index], if index == root { 0 } else { layout.len() });
            lens[index] = len.next_multiple_of(CACHE_LINE / size_of::<T>());
            let offset = tops[end];
            tops[end] = offset.saturating_add(lens[index]);
            all.workspace = all.workspace.max(tops[0].saturating_add(tops[1]));
            let per_term = match (b, T::IS_COMPLEX) {
                (None, false) => 1.0,
                (None, true) | (Some(_), false) => 2.0,
                (Some(_), true) => 8.0,
            };
            let flops = (per_term * node.cost) as u64;
            all.flops = all.flops.saturating_add(flops);
            if all.workspace > isize::MAX as usize / size_of::<T>() {
                refuse!(TooLarge, "the einsum's intermediates are larger than memory can hold");
            }
            if all.flops > kernels::MAX_MULTIPLICATIONS {
                let cost = tree.cost();
                refuse!(TooLarge, "the einsum takes {cost:.1e} multiplications, too many to count");
            }
            if end == 1 {
                from_far_end.push((all.steps.len(), tops[1]));
            }
            node.children.into_iter().flatten().for_each(|child| tops[1 - end] -= lens[child]);
            places[index] = Place::Step(all.steps.len());
            all.steps.push(Step { a, b, labels, layout, offset, flops });
        }
        for (step, depth) in from_far_end {
            all.steps[step].offset = all.workspace - depth;
        }
        Ok(all)
    }

    fn fastest_first(&self, network: &Network, place: Place) -> Labels {
        match place {
            Place::Operand(operand) => network.varying(operand),
            Place::Step(step) => self.steps[step].labels.iter().rev().copied().collect(),
        }
    }

    pub fn describe<'a>(&'a self, network: &'a Network, place: Place) -> (&'a Layout, &'a [u32]) {
        match place {
            Place::Operand(operand) => (&network.layouts[operand], &network.inputs[operand]),
            Place::Step(step) => (&self.steps[step].layout, &self.steps[step].labels),
        }
    }

    /// Of one thread.
    pub fn scratch<T: Element>(&self, network: &Network) -> usize {
        let of_step = |step: &Step| {
            let [a, b] = [Some(step.a), step.b].map(|it| it.map(|it| self.describe(network, it)));
            // A step that the kernels refuse takes no scratch.
            kernels::scratch::<T>(a?, b, (&step.layout, &step.labels)).ok()
        };
        self.steps.iter().filter_map(of_step).fold(Scratch::default(), Scratch::max).bytes()
    }
}
