//! The order in memory of an intermediate's axes. The step that makes it has the first say, since
//! a crossed write costs more than a crossed read; the step that uses it has the rest.

use super::network::{Labels, Network};

/// Fewer elements than this are not worth a vector.
const NARROW: usize = 8;

/// Orders the labels that a product keeps. All lists of labels have the fastest first.
pub fn choose(
    network: &Network,
    [one, other]: [&[u32]; 2],
    is_kept: impl Fn(u32) -> bool,
    is_summed_next: impl Fn(u32) -> bool,
) -> Labels {
    let size = |labels: &[u32]| network.shape(labels).into_iter().fold(1, usize::saturating_mul);
    let [large, small] = if size(one) >= size(other) { [one, other] } else { [other, one] };
    let kept = |labels: &[u32], is_wanted: &dyn Fn(&u32) -> bool| -> Labels {
        labels.iter().copied().filter(|label| is_kept(*label) && is_wanted(label)).collect()
    };
    let batch = kept(large, &|label| small.contains(label));
    let mut groups = [large, small].map(|own| kept(own, &|label| !batch.contains(label)));
    let [large_own, small_own] = [0, 1].map(|group| size(&groups[group]));

    let starts_with =
        |labels: &[u32], group: &[u32]| labels.first().is_some_and(|it| group.contains(it));
    if starts_with(large, &batch) && large_own.min(small_own) < NARROW {
        // Little is reused, so vectors run along the batch, as the large factor lies.
        return kept(large, &|_| true).into_iter().chain(groups[1].iter().copied()).collect();
    }

    // A factor with its sum adjacent is best read as rows, and one with its own axes as vectors.
    let along_large =
        small_own < NARROW.min(large_own) || starts_with(large, &groups[0]) && large_own >= NARROW;
    for (group, factor) in groups.iter_mut().zip([large, small]) {
        if !starts_with(factor, group) {
            group.sort_by_key(|&label| !is_summed_next(label));
        }
    }
    groups.rotate_left(usize::from(!along_large));
    groups.into_iter().flatten().chain(batch).collect()
}
