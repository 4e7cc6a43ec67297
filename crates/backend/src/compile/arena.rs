//! Places tensors in one arena, so that those alive at the same time never overlap.

use std::cmp::Reverse;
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

/// Placing by size takes time that grows as the square of this.
const MOST_BY_SIZE: usize = 2000;

impl Lifetime {
    fn room(&self) -> usize {
        self.len.next_multiple_of(ALIGNMENT)
    }

    fn overlaps(&self, other: &Self) -> bool {
        other.first <= self.last && self.first <= other.last
    }
}

pub struct Placement {
    pub offsets: Vec<usize>,
    /// The arena's length, and the most elements that are alive at once, which is in wave `fullest`.
    pub len: usize,
    pub live: usize,
    pub fullest: usize,
}

pub fn place(tensors: &[Lifetime]) -> Result<Placement, Error> {
    if tensors.iter().fold(0usize, |sum, it| sum.saturating_add(it.room())) > usize::MAX / 16 {
        let cause = "the graph's tensors are larger than memory can hold";
        return Err(unsnag::Error::TooLarge(cause.into()).into());
    }
    let mut ids: Vec<usize> = (0..tensors.len()).filter(|&id| tensors[id].len > 0).collect();
    let in_time = place_in_time(tensors, ids.clone());
    if in_time.len <= in_time.live + in_time.live / 64 {
        return Ok(in_time);
    }
    ids.sort_by_key(|&id| Reverse((tensors[id].len, tensors[id].last - tensors[id].first)));
    let smallest = ids.split_off(ids.len().min(MOST_BY_SIZE));
    let Placement { mut offsets, len: floor, .. } = place_in_time(tensors, smallest);
    let len = place_by_size(tensors, &ids, floor, &mut offsets);
    Ok(if len < in_time.len { Placement { offsets, len, ..in_time } } else { in_time })
}

/// Gives each, in the order of `ids`, the lowest offset from `floor` that is free all its life.
fn place_by_size(all: &[Lifetime], ids: &[usize], floor: usize, offsets: &mut [usize]) -> usize {
    let (mut placed, mut len) = (Vec::<(usize, Lifetime)>::new(), floor);
    for &id in ids {
        let (own, mut offset) = (all[id], floor);
        for (start, other) in placed.iter().filter(|(_, other)| own.overlaps(other)) {
            if offset + own.room() <= *start {
                break;
            }
            offset = offset.max(start + other.room());
        }
        placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, own));
        (offsets[id], len) = (offset, len.max(offset + own.room()));
    }
    len
}

/// Allocates and frees the tensors in the order of the waves, each in the smallest gap that fits.
fn place_in_time(tensors: &[Lifetime], mut births: Vec<usize>) -> Placement {
    let mut deaths = births.clone();
    births.sort_by_key(|&id| (tensors[id].first, Reverse(tensors[id].len)));
    deaths.sort_by_key(|&id| tensors[id].last);

    let (mut offsets, mut arena) = (vec![0; tensors.len()], Arena::default());
    let (mut deaths, mut live, mut most) = (deaths.into_iter().peekable(), 0, (0, 0));
    for id in births {
        while let Some(dead) = deaths.next_if(|&dead| tensors[dead].last < tensors[id].first) {
            arena.free(offsets[dead], tensors[dead].room());
            live -= tensors[dead].room();
        }
        offsets[id] = arena.take(tensors[id].room());
        live += tensors[id].room();
        most = most.max((live, tensors[id].first));
    }
    Placement { offsets, len: arena.len, live: most.0, fullest: most.1 }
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
        let tensors: Vec<Lifetime> = (0..2900).map(tensor).collect();
        let Placement { offsets, len, live, .. } = place(&tensors).unwrap();
        let placed =
            || tensors.iter().zip(&offsets).filter(|(tensor, _)| tensor.len > 0).enumerate();
        for (i, (a, &a_at)) in placed() {
            assert!(a_at + a.len <= len);
            for (_, (b, &b_at)) in placed().take(i) {
                let together = a.first <= b.last && b.first <= a.last;
                assert!(!together || a_at + a.len <= b_at || b_at + b.len <= a_at);
            }
        }
        assert!(live <= len && len < 27 * 512, "no more than 27 are alive at once");
    }
}
