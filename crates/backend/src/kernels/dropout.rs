//! Dropout's masks. Each element is a hash of its place, so no generator is shared, and threads do not matter.

use unsnag::{Error, Executor};

use super::math::vectorised;
use super::parallel::for_each_piece;
use crate::op::Dropout;

const COST: usize = 4;

/// The output function of Steele, Lea and Flood's SplitMix64.
#[inline(always)]
fn mixed(state: u64) -> u64 {
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// The number at this place of the SplitMix64 stream that starts from `state`.
#[inline(always)]
fn drawn(state: u64, place: u64) -> u64 {
    mixed(state.wrapping_add(place.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// Each key has an equal part of the mask, whose elements are 0 or `1 / (1 - rate)`.
pub fn dropout_mask(
    Dropout { rate, seed, site }: Dropout,
    keys: &[i64],
    mask: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (len, stream) = (mask.len() / keys.len().max(1), drawn(mixed(seed), site.into()));
    let (least, kept) = ((f64::from(rate) * 2f64.powi(64)) as u64, 1.0 / (1.0 - rate));
    for_each_piece(executor, mask, 1, COST, |mut first, mut piece| {
        while !piece.is_empty() {
            let (state, start) = (drawn(stream, keys[first / len] as u64), first % len);
            let own = piece.split_off_mut(..piece.len().min(len - start)).expect("it has as many");
            first += own.len();
            vectorised!(|| {
                for (place, element) in (start as u64..).zip(own) {
                    *element = if drawn(state, place) < least { 0.0 } else { kept };
                }
            });
        }
    })
}
