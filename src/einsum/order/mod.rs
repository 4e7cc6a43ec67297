//! The search for an order. It counts its effort in steps and not in time, so that one seed always
//! gives one order, and so one result.

mod anneal;
mod exact;
mod greedy;
mod tree;

use fastrand::Rng;
pub use tree::Tree;

use crate::tensor::Error;

/// One move of the search takes about as long as this many multiply-adds of the contraction.
const MULTIPLY_ADDS_PER_MOVE: f64 = 2e3;
/// About a second.
const MAX_MOVES: f64 = 1e7;
/// Moves among tensors with more axes take longer, and count for more.
const USUAL_RANK: f64 = 6.0;
const MIN_SWEEPS: usize = 32;
/// The greedy start takes about as long as this many sweeps.
const GREEDY_SWEEPS: usize = 16;
/// A greedy start that costs more is too far past the limit on flops for any search to save.
const HOPELESS_COST: f64 = 1e60;

/// The cheapest tree found that holds at most `limit` elements at once, or else the one that holds
/// fewest.
pub fn search(operands: &Tree, limit: f64, seed: u64) -> Result<Tree, Error> {
    check_cancel()?;
    let mut tree = operands.clone();
    if operands.operands <= exact::MAX_OPERANDS {
        exact::complete(&mut tree, limit);
        // The cheapest way for a part may leave no room for the whole.
        if limit > 0.0 && limit.is_finite() && tree.minimise_peak() > limit {
            return search(operands, 0.0, seed);
        }
        return Ok(tree);
    }

    let random = &mut Rng::with_seed(seed);
    let rank = |tree: &mut Tree| (tree.minimise_peak().max(limit), tree.cost());
    greedy::complete(&mut tree, 0.0, random)?;
    let mut best = (rank(&mut tree), tree);
    let (mut moves, mut sweeps) = (0.0, MIN_SWEEPS);
    for round in 0.. {
        // A search that takes much longer than the contraction cannot pay for itself.
        let ((peak, cost), _) = best;
        let worthwhile =
            if peak > limit { MAX_MOVES } else { 10.0 * cost / MULTIPLY_ADDS_PER_MOVE };
        moves += ((sweeps + GREEDY_SWEEPS) * operands.operands) as f64
            * (best.1.mean_rank() / USUAL_RANK).max(1.0);
        if cost > HOPELESS_COST || round > 0 && moves > worthwhile.min(MAX_MOVES) {
            break;
        }
        // Rounds take turns to go on from the best tree, and to start afresh.
        let mut tree = if round % 2 == 0 { &best.1 } else { operands }.clone();
        if round % 2 == 1 {
            greedy::complete(&mut tree, random.f64(), random)?;
        }
        // A product is held together with one or two others.
        let cap = (limit / (1.0 + 2.0 * random.f64())).max(1.0);
        anneal::improve(&mut tree, sweeps, cap, random)?;
        let new = rank(&mut tree);
        if new < best.0 {
            best = (new, tree);
        }
        sweeps += sweeps / 4;
    }
    Ok(best.1)
}

fn check_cancel() -> Result<(), Error> {
    if crate::is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
}
