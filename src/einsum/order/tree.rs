//! An order of contraction as a binary tree over the operands, and what it costs.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::einsum::network::Network;
use crate::tensor::{Error, refuse};

/// A label of a tensor, and how many of the operands that went into the tensor had it.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub label: u32,
    uses: u32,
}

/// An operand, or the product of two nodes. Sizes are floats, since a bad order overflows integers.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub children: Option<[usize; 2]>,
    /// The labels that are still needed, in order.
    pub legs: SmallVec<[Leg; 8]>,
    /// In elements.
    pub size: f64,
    /// The multiply-adds that make it from its children. An operand has a cost if it has labels of
    /// its own, which are summed over first.
    pub cost: f64,
}

impl Node {
    pub fn has(&self, label: u32) -> bool {
        self.legs.iter().any(|leg| leg.label == label)
    }

    /// How many elements of the workspace it takes.
    pub fn held(&self) -> f64 {
        if self.cost > 0.0 { self.size } else { 0.0 }
    }
}

/// The room that a node's children need while it is made: each one's own peak and what it holds
/// afterwards. Returns the lower peak, and whether that needs the second to be computed first.
pub fn peak_of([left, right]: [(f64, f64); 2], held: f64) -> (f64, bool) {
    let (in_order, swapped) = (left.0.max(left.1 + right.0), right.0.max(right.1 + left.0));
    (in_order.min(swapped).max(left.1 + right.1 + held), swapped < in_order)
}

/// The operands come first. When the tree is complete, its root is last.
#[derive(Clone, Debug)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub operands: usize,
    /// For each label, its extent, and how many operands and outputs have it.
    labels: Vec<(f64, u32)>,
}

impl Tree {
    /// The operands alone.
    pub fn new(network: &Network) -> Self {
        let extents = network.indices.iter().map(|index| (index.extent.max(1) as f64, 0));
        let mut labels: Vec<(f64, u32)> = extents.collect();
        let operands = network.inputs.len();
        let varying: Vec<_> = (0..operands).map(|operand| network.varying(operand)).collect();
        for &label in varying.iter().flatten().chain(&network.output) {
            labels[label as usize].1 += 1;
        }
        let mut nodes = Vec::with_capacity(2 * operands - 1);
        for mut own in varying {
            let size = |own: &[u32]| own.iter().map(|&label| labels[label as usize].0).product();
            let (rank, whole) = (own.len(), size(&own));
            own.retain(|label| labels[*label as usize].1 > 1);
            own.sort_unstable();
            let legs = own.iter().map(|&label| Leg { label, uses: 1 }).collect();
            let cost = if own.len() < rank { whole } else { 0.0 };
            nodes.push(Node { children: None, legs, size: size(&own), cost });
        }
        Self { nodes, operands, labels }
    }

    pub fn label_count(&self) -> usize {
        self.labels.len()
    }

    /// The product of two nodes, with its children not yet set.
    pub fn product(&self, left: &Node, right: &Node) -> Node {
        let mut node = Node { size: 1.0, cost: 1.0, ..Node::default() };
        let (mut left, mut right) = (&left.legs[..], &right.legs[..]);
        loop {
            let order = match (left.first(), right.first()) {
                (Some(one), Some(other)) => one.label.cmp(&other.label),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return node,
            };
            let mut leg = if order.is_le() { left[0] } else { right[0] };
            leg.uses += if order.is_eq() { right[0].uses } else { 0 };
            (left, right) = (&left[order.is_le().into()..], &right[order.is_ge().into()..]);
            let (extent, all_uses) = self.labels[leg.label as usize];
            node.cost *= extent;
            if leg.uses < all_uses {
                node.size *= extent;
                node.legs.push(leg);
            }
        }
    }

    /// Adds the product of two nodes that have no parent.
    pub fn join(&mut self, children @ [left, right]: [usize; 2]) -> usize {
        let node = self.product(&self.nodes[left], &self.nodes[right]);
        self.nodes.push(Node { children: Some(children), ..node });
        self.root()
    }

    /// How many legs a node has on average.
    pub fn mean_rank(&self) -> f64 {
        self.nodes.iter().map(|node| node.legs.len()).sum::<usize>() as f64
            / self.nodes.len() as f64
    }

    pub fn root(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn cost(&self) -> f64 {
        self.nodes.iter().map(|node| node.cost).sum()
    }

    /// Every node after its children, and the first child's nodes before the second's.
    pub fn bottom_up(&self) -> Vec<usize> {
        let (mut order, mut pending) = (Vec::with_capacity(self.nodes.len()), vec![self.root()]);
        while let Some(node) = pending.pop() {
            order.push(node);
            pending.extend(self.nodes[node].children.into_iter().flatten());
        }
        order.reverse();
        order
    }

    /// Puts first the child that needs more room, and returns the most elements held at once. On a
    /// tie the lowest operand goes first, so that an order that is followed again gives the same tree.
    pub fn minimise_peak(&mut self) -> f64 {
        let mut lowest: Vec<usize> = (0..self.nodes.len()).collect();
        let mut peaks = vec![0.0; self.nodes.len()];
        for index in self.bottom_up() {
            let held = if index == self.root() { 0.0 } else { self.nodes[index].held() };
            peaks[index] = held;
            if let Some(mut children) = self.nodes[index].children {
                children.sort_by_key(|&child| lowest[child]);
                let [left, right] = children;
                let swap;
                lowest[index] = lowest[left];
                (peaks[index], swap) =
                    peak_of(children.map(|child| (peaks[child], self.nodes[child].held())), held);
                self.nodes[index].children = Some(if swap { [right, left] } else { children });
            }
        }
        peaks[self.root()]
    }

    /// Completes the tree by pairs of positions in a list that loses each pair and gains its product.
    pub fn follow(&mut self, order: &[(usize, usize)]) -> Result<(), Error> {
        let (operands, wanted, given) = (self.operands, self.operands - 1, order.len());
        if given != wanted {
            refuse!(Spec, "an order for {operands} operands has {wanted} pairs, not {given}");
        }
        let mut list: Vec<usize> = (0..operands).collect();
        for (step, &(one, other)) in order.iter().enumerate() {
            if one == other || one.max(other) >= list.len() {
                refuse!(
                    Spec,
                    "pair {step} of the order is ({one}, {other}), but it must be two of the {} tensors that are left",
                    list.len()
                );
            }
            let (second, first) = (list.remove(one.max(other)), list.remove(one.min(other)));
            list.push(self.join([first, second]));
        }
        Ok(())
    }

    /// The inverse of [`follow`](Self::follow).
    pub fn order(&self) -> Vec<(usize, usize)> {
        // The list holds the time at which each tensor joined it, and so stays sorted.
        let mut list: Vec<usize> = (0..self.operands).collect();
        let (mut times, mut now) = (Vec::from_iter(0..self.nodes.len()), self.operands);
        let pair = |node: usize| {
            let position = |child: usize| list.partition_point(|&time| time < times[child]);
            let [one, other] = self.nodes[node].children?.map(position);
            list.remove(one.max(other));
            list.remove(one.min(other));
            list.push(now);
            (times[node], now) = (now, now + 1);
            Some((one.min(other), one.max(other)))
        };
        self.bottom_up().into_iter().filter_map(pair).collect()
    }
}
