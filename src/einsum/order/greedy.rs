//! A quick order for any number of operands: always contract the pair that shrinks most.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::tree::Tree;
use crate::tensor::Error;

/// A label that many tensors share offers each only this many partners, to stay linear.
const MAX_PARTNERS: usize = 16;

/// Sorts as the number does.
fn ordered(number: f64) -> i64 {
    let bits = number.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Completes the tree. `noise` blurs each pair's score by about that factor, in powers of two.
pub fn complete(tree: &mut Tree, noise: f64, random: &mut Rng) -> Result<(), Error> {
    let mut holders = vec![Vec::<usize>::new(); tree.label_count()];
    let mut used = vec![false; 2 * tree.operands];
    // For each node, the last that it was paired with. Two may share many labels.
    let mut paired = vec![0; 2 * tree.operands];
    let mut pairs = BinaryHeap::new();
    let mut offered = 0;
    loop {
        for (new, node) in tree.nodes.iter().enumerate().skip(offered) {
            super::check_cancel()?;
            for leg in &node.legs {
                let holders = &mut holders[leg.label as usize];
                let recent = holders.len().saturating_sub(2 * MAX_PARTNERS);
                let mut partners = holders.split_off(recent);
                partners.retain(|&old| !used[old]);
                for &old in partners.iter().rev().take(MAX_PARTNERS) {
                    if std::mem::replace(&mut paired[old], new) == new {
                        continue;
                    }
                    let other = &tree.nodes[old];
                    let growth = tree.product(node, other).size - node.size - other.size;
                    let blur = libm::exp2(noise * (2.0 * random.f64() - 1.0));
                    pairs.push(Reverse((ordered(growth * blur), [old, new])));
                }
                holders.extend(partners.into_iter().chain([new]));
            }
        }
        offered = tree.nodes.len();
        let mut best = std::iter::from_fn(|| pairs.pop()).map(|Reverse((_, pair))| pair);
        let Some(pair) = best.find(|pair| pair.iter().all(|&node| !used[node])) else { break };
        pair.iter().for_each(|&node| used[node] = true);
        tree.join(pair);
    }

    // What is left shares nothing. The smallest parts make the smallest outer products.
    let by_size = |tree: &Tree, node: usize| Reverse((ordered(tree.nodes[node].size), node));
    let left = (0..tree.nodes.len()).filter(|&node| !used[node]);
    let mut left: BinaryHeap<_> = left.map(|node| by_size(tree, node)).collect();
    while let (Some(Reverse((_, one))), Some(Reverse((_, other)))) = (left.pop(), left.pop()) {
        let node = tree.join([one, other]);
        left.push(by_size(tree, node));
    }
    Ok(())
}
