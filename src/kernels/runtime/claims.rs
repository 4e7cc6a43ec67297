//! A row of units of work that threads claim inwards from its two ends, so that each stays near
//! what it has in its cache, also from one call to the next.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// It guards no data that the executor's own synchronisation does not, so no access needs an ordering.
pub struct Claims {
    units: usize,
    /// How many steps have gone from the front, in the low half, and from the back.
    taken: AtomicU64,
    /// Units in a step: 1, unless there are more than half a word can count.
    step: usize,
    joined: AtomicUsize,
}

impl Claims {
    #[inline]
    pub fn new(units: usize) -> Self {
        Self { units, taken: 0.into(), step: (units >> 31) + 1, joined: 0.into() }
    }

    fn unclaimed(&self, taken: u64) -> Range<usize> {
        let [front, back] =
            [taken as u32, (taken >> 32) as u32].map(|steps| steps as usize * self.step);
        front..self.units.saturating_sub(back)
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.unclaimed(self.taken.load(Relaxed)).is_empty()
    }

    /// The units for one more thread, claimed as it asks for them. `size` says how many to take,
    /// given how many have gone from that thread's end and how many are left.
    #[inline]
    pub fn join(&self, size: impl Fn(usize, usize) -> usize) -> impl Iterator<Item = Range<usize>> {
        let from_back = self.joined.fetch_add(1, Relaxed) % 2 == 1;
        std::iter::from_fn(move || {
            let mut claimed = 0..0;
            let take = |taken| {
                let Range { start, end } =
                    Some(self.unclaimed(taken)).filter(|left| !left.is_empty())?;
                let edge = if from_back { self.units - end } else { start };
                let steps = size(edge, end - start).div_ceil(self.step);
                let len = (steps * self.step).min(end - start);
                claimed = if from_back { end - len..end } else { start..start + len };
                Some(taken + ((steps as u64) << if from_back { 32 } else { 0 }))
            };
            self.taken.fetch_update(Relaxed, Relaxed, take).ok().map(|_| claimed)
        })
    }
}
