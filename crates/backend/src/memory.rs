//! Places tensors in one arena, so that those alive at the same time never overlap.

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;

/// A cache line of f32s.
const ALIGNMENT: usize = 16;

/// A tensor is alive from the wave that writes it to the last that reads it, both included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetime {
    pub len: usize,
    pub first: usize,
    pub last: usize,
}

/// The offset of each tensor, and the length of the arena.
pub fn place(tensors: &[Lifetime]) -> Result<(Vec<usize>, usize), Error> {
    let room = |id: usize| tensors[id].len.next_multiple_of(ALIGNMENT);
    if (0..tensors.len()).try_fold(0usize, |sum, id| sum.checked_add(room(id))).is_none() {
        return Err(unsnag::Error::TooLarge(
            "the graph's tensors are larger than memory can hold".into(),
        )
        .into());
    }
    let mut births: Vec<usize> = (0..tensors.len()).filter(|&id| tensors[id].len > 0).collect();
    let mut deaths = births.clone();
    births.sort_by_key(|&id| (tensors[id].first, std::cmp::Reverse(tensors[id].len)));
    deaths.sort_by_key(|&id| tensors[id].last);

    let (mut offsets, mut arena) = (vec![0; tensors.len()], Arena::default());
    let mut deaths = deaths.into_iter().peekable();
    for id in births {
        while let Some(dead) = deaths.next_if(|&dead| tensors[dead].last < tensors[id].first) {
            arena.free(offsets[dead], room(dead));
        }
        offsets[id] = arena.take(room(id));
    }
    Ok((offsets, arena.len))
}

#[derive(Default)]
struct Arena {
    len: usize,
    /// The length of the gap at each offset, and the same gaps by length.
    gaps: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn add_gap(&mut self, offset: usize, len: usize) {
        if len > 0 {
            self.gaps.insert(offset, len);
            self.by_len.insert((len, offset));
        }
    }

    /// Removes the gap that starts at `offset`, and returns its length, or 0.
    fn take_gap(&mut self, offset: usize) -> usize {
        let len = self.gaps.remove(&offset).unwrap_or(0);
        self.by_len.remove(&(len, offset));
        len
    }

    /// The start of the gap that ends at `end`, or `end` itself.
    fn gap_before(&self, end: usize) -> usize {
        let last = self.gaps.range(..end).next_back();
        last.filter(|&(offset, len)| offset + len == end).map_or(end, |(&offset, _)| offset)
    }

    /// The smallest gap that fits, or else the end.
    fn take(&mut self, len: usize) -> usize {
        let fitting = self.by_len.range((len, 0)..).next();
        let offset = fitting.map_or_else(|| self.gap_before(self.len), |&(_, offset)| offset);
        let left = self.take_gap(offset).saturating_sub(len);
        self.add_gap(offset + len, left);
        self.len = self.len.max(offset + len);
        offset
    }

    fn free(&mut self, offset: usize, len: usize) {
        let start = self.gap_before(offset);
        let merged = self.take_gap(start) + len + self.take_gap(offset + len);
        self.add_gap(start, merged);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_alive_together_never_overlap_and_memory_is_reused() {
        let tensor =
            |i: usize| Lifetime { len: i * 7919 % 500, first: i / 3, last: i / 3 + i * 31 % 9 };
        let tensors: Vec<Lifetime> = (0..900).map(tensor).collect();
        let (offsets, len) = place(&tensors).unwrap();
        let placed =
            || tensors.iter().zip(&offsets).filter(|(tensor, _)| tensor.len > 0).enumerate();
        for (i, (a, &a_at)) in placed() {
            assert!(a_at + a.len <= len);
            for (_, (b, &b_at)) in placed().take(i) {
                let together = a.first <= b.last && b.first <= a.last;
                assert!(!together || a_at + a.len <= b_at || b_at + b.len <= a_at);
            }
        }
        assert!(len < 27 * 512, "no more than 27 are alive at once");
    }
}
