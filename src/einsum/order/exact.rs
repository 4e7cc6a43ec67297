//! The cheapest order of a few operands, by dynamic programming over their subsets.

use super::tree::{Node, Tree, peak_of};

/// The search takes about 3ⁿ/2 steps.
pub const MAX_OPERANDS: usize = 12;

/// The best way known to contract one subset.
#[derive(Clone, Default)]
struct Way {
    node: Node,
    /// The subset that is its first child.
    first: usize,
    total: f64,
    peak: f64,
}

/// Completes the tree. For each subset, it takes the cheapest way that holds at most `limit`
/// elements, or else the way that holds fewest.
pub fn complete(tree: &mut Tree, limit: f64) {
    let all = (1usize << tree.operands) - 1;
    let mut ways = vec![Way::default(); all + 1];
    for set in 1..=all {
        if set.is_power_of_two() {
            let node = tree.nodes[set.trailing_zeros() as usize].clone();
            ways[set] = Way { first: 0, total: node.cost, peak: node.held(), node };
            continue;
        }
        let (rest, mut best) = (set & (set - 1), None::<Way>);
        // Each split once: the lowest operand is always in the second part.
        let mut first = rest;
        while first > 0 {
            let parts = [&ways[first], &ways[set ^ first]];
            let below = parts[0].total + parts[1].total;
            if best.as_ref().is_none_or(|best| best.peak > limit || below < best.total) {
                let node = tree.product(&parts[0].node, &parts[1].node);
                let held = if set == all { 0.0 } else { node.size };
                let (peak, _) = peak_of(parts.map(|part| (part.peak, part.node.held())), held);
                let way = Way { first, total: below + node.cost, peak, node };
                let rank = |way: &Way| (way.peak.max(limit), way.total);
                if best.as_ref().is_none_or(|best| rank(&way) < rank(best)) {
                    best = Some(way);
                }
            }
            first = (first - 1) & rest;
        }
        ways[set] = best.expect("two operands have a split");
    }
    build(tree, &ways, all);
}

fn build(tree: &mut Tree, ways: &[Way], set: usize) -> usize {
    match ways[set].first {
        0 => set.trailing_zeros() as usize,
        first => {
            let children = [set ^ first, first].map(|part| build(tree, ways, part));
            tree.join(children)
        }
    }
}
