//! Attention, a block of queries at a time, so that the scores of all are never held.

use std::ops::Range;

use unsnag::{Error, Executor, Isa, Layout, Matmul, Scratch, Serial, View, ViewMut};

use super::math::{LANES, vectorised};
use super::parallel::MIN_COST_PER_THREAD;
use super::weights::{self, is_hidden};
use crate::op::{Attend, ZeroedRows};
use crate::slot::Slot;

/// A block's scores should fit the L2 cache beside the keys. But those are packed again for each block, so it has
/// at least the first of these many queries, and at most the second.
const SCORES_PER_BLOCK: usize = 48 << 10;
const QUERIES_PER_BLOCK: [usize; 2] = [72, 132];
/// Of starting its two products, and of fetching what they read.
const COST_PER_BLOCK: usize = 8 << 10;
/// The rows of the engine's tiles.
const TILE_ROWS: usize = 6;

/// The last two extents.
fn matrix(layout: &Layout) -> [usize; 2] {
    *layout.shape().last_chunk().expect("the graph gives it matrices")
}

fn most_queries(keys: usize) -> usize {
    let [least, most] = QUERIES_PER_BLOCK;
    (SCORES_PER_BLOCK / keys.max(1)).clamp(least, most).next_multiple_of(TILE_ROWS)
}

/// For the scores of a block, in rows of whole vectors, and then their totals.
fn floats(queries: usize, keys: usize) -> usize {
    queries.min(most_queries(keys)).saturating_mul(keys.next_multiple_of(LANES) + 1)
}

pub fn scratch(attend: &Attend, inputs: &[&Layout], output: &Layout) -> Result<Scratch, Error> {
    let ([queries, _], [keys, _]) = (matrix(inputs[0]), matrix(inputs[1]));
    let keys = attend.cache.as_ref().map_or(keys, |cache| cache.capacity());
    let rows = queries.min(most_queries(keys));
    let part = |layout: &Layout, rows: usize| {
        Layout::strided(&[rows, matrix(layout)[1]], &layout.strides()[layout.rank() - 2..])
    };
    let (scores, turned) =
        (Layout::row_major(&[rows, keys])?, part(inputs[1], keys)?.permute(&[1, 0])?);
    let first = Matmul::<f32>::new(&part(inputs[0], rows)?, &turned).scratch(&scores)?;
    let second =
        Matmul::<f32>::new(&scores, &part(inputs[2], keys)?).scratch(&part(output, rows)?)?;
    // With fewer keys in a cache, a block may have more queries.
    let with_fewer = queries.min(QUERIES_PER_BLOCK[1])
        * (keys.min(SCORES_PER_BLOCK / QUERIES_PER_BLOCK[0]) + LANES);
    let most = floats(queries, keys).max(if attend.cache.is_some() { with_fewer } else { 0 });
    Ok(Scratch::of_floats(most).max(first).max(second))
}

/// # Safety
/// The slots must be as the graph made them. Nothing else may use the output, or write an input.
pub unsafe fn attention(
    attend: &Attend,
    inputs: &[Slot],
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    // SAFETY: the caller promises that nothing writes the inputs, and these are floats.
    let view = |index: usize| unsafe { inputs[index].view::<f32>() };
    let run = |keys, values| {
        let mask = attend.has_mask.then(|| view(3));
        // SAFETY: the caller promises the output.
        unsafe { Heads { attend, queries: view(0), keys, values, mask }.run(output, executor) }
    };
    let Some(cache) = &attend.cache else { return run(view(1), view(2)) };
    // SAFETY: the last input is then one integer, which nothing writes.
    let position = unsafe { inputs[inputs.len() - 1].elements::<i64>() }[0];
    let stored = cache.write(position, [view(1), view(2)], executor)?;
    let [keys, values] = stored.views()?;
    run(keys, values)
}

/// All have the same axes before their matrices. But along the last of those, keys and values may have fewer heads.
struct Heads<'a> {
    attend: &'a Attend,
    queries: View<'a, f32>,
    keys: View<'a, f32>,
    values: View<'a, f32>,
    /// The elements of its rows are adjacent. With a cache, they go on past the keys.
    mask: Option<View<'a, f32>>,
}

/// The offset of a head's matrix, where the heads are counted along the axes of `whole`.
fn offset(layout: &Layout, whole: &Layout, mut head: usize) -> isize {
    (0..whole.rank() - 2).rev().fold(0, |offset, axis| {
        let (len, index) = (whole.shape()[axis], head % whole.shape()[axis]);
        head /= len;
        offset + (index / (len / layout.shape()[axis])) as isize * layout.strides()[axis]
    })
}

impl<'a> Heads<'a> {
    /// # Safety
    /// The output must have the shape of the result, with adjacent columns, and nothing else may use it.
    unsafe fn run(&self, output: &Slot, executor: &dyn Executor) -> Result<(), Error> {
        let ([queries, width], [keys, _]) = (matrix(&output.layout), matrix(self.keys.layout()));
        if output.layout.is_empty() {
            return Ok(());
        }
        let blocks = queries.div_ceil(most_queries(keys));
        let rows = queries.div_ceil(blocks).next_multiple_of(TILE_ROWS);
        let (blocks, heads) = (queries.div_ceil(rows), output.layout.len() / (queries * width));
        // Few queries take as long as reading the keys and the values does.
        let cost = (heads * (queries + TILE_ROWS))
            .saturating_mul(keys * (width / 8 + 2))
            .saturating_add(heads * blocks * COST_PER_BLOCK);
        unsnag::for_each_on(executor, cost / MIN_COST_PER_THREAD, heads * blocks, |index| {
            let (head, start) = (index / blocks, index % blocks * rows);
            let (own, strides) = (start..queries.min(start + rows), output.layout.strides());
            let step = strides[strides.len() - 2];
            let at = offset(&output.layout, &output.layout, head) + start as isize * step;
            let part = output.part(at, Layout::strided(&[own.len(), width], &[step, 1])?);
            // SAFETY: these rows of the output are given to one thread.
            let out = unsafe { part.view_mut() }?;
            let head = self.head(head);
            Scratch::with_floats(floats(queries, keys), |scratch| head?.block(own, out, scratch))?
        })
    }

    fn head(&self, head: usize) -> Result<Self, Error> {
        let of = |all: &View<'a, f32>| {
            let (layout, rank) = (all.layout(), all.layout().rank());
            let first = all.as_ptr().wrapping_offset(offset(layout, self.queries.layout(), head));
            let own = Layout::strided(&matrix(layout), &layout.strides()[rank - 2..])?;
            // SAFETY: this is one matrix of the view.
            Ok::<_, Error>(unsafe { View::from_raw_parts(first, own) })
        };
        let (queries, keys, values) = (of(&self.queries)?, of(&self.keys)?, of(&self.values)?);
        let mask = self.mask.as_ref().map(of).transpose()?;
        Ok(Self { attend: self.attend, queries, keys, values, mask })
    }

    // The methods below are for one head.

    /// How many keys a query may see, and their mask.
    fn sight(&self, query: usize) -> (usize, Option<&'a [f32]>) {
        let (queries, keys) = (self.queries.shape()[0], self.keys.shape()[0]);
        let len =
            if self.attend.is_causal { (keys + query + 1).saturating_sub(queries) } else { keys };
        let row = |mask: &View<'a, f32>| {
            let first = mask.as_ptr().wrapping_offset(query as isize * mask.layout().strides()[0]);
            // SAFETY: the mask has a row for this query, with an element for each key, and they are adjacent.
            unsafe { std::slice::from_raw_parts(first, len) }
        };
        (len, self.mask.as_ref().filter(|_| len > 0).map(row))
    }

    /// After the last key that is not hidden from a query, if there is one.
    fn end(&self, query: usize) -> Option<usize> {
        let (len, mask) = self.sight(query);
        mask.map_or(Some(len), |mask| Some(mask.iter().rposition(|&it| !is_hidden(it))? + 1))
    }

    /// The first key that is not hidden from all queries. Sums start there, so padding before it changes no bit.
    fn start(&self) -> usize {
        let is_one_row = self.mask.as_ref().is_none_or(|mask| mask.layout().strides()[0] == 0);
        let (mut start, queries) = (self.keys.shape()[0], self.queries.shape()[0]);
        for query in (0..queries).rev().take(if is_one_row { 1 } else { queries }) {
            let (_, Some(mask)) = self.sight(query) else {
                return if query + 1 == queries { 0 } else { start };
            };
            start = mask.iter().take(start).position(|&it| !is_hidden(it)).unwrap_or(start);
            if start == 0 {
                break;
            }
        }
        start
    }

    fn block(
        &self,
        queries: Range<usize>,
        mut out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        // A query from which all keys are hidden still weighs them, so such queries are taken apart from the rest.
        let (start, mut first) = (self.start(), queries.start);
        while first < queries.end {
            let (mut end, mut last) = (self.end(first), first + 1);
            while let Some(next) = (last < queries.end).then(|| self.end(last))
                && next.is_some() == end.is_some()
            {
                (end, last) = (end.max(next), last + 1);
            }
            let keys = end.map_or(0..self.keys.shape()[0], |end| start.min(end)..end);
            let rows = out.view_mut().slice(0, first - queries.start..last - queries.start)?;
            self.attend(first..last, keys, rows, scratch)?;
            first = last;
        }
        Ok(())
    }

    fn attend(
        &self,
        queries: Range<usize>,
        keys: Range<usize>,
        mut out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (shape, step) = ([queries.len(), keys.len()], keys.len().next_multiple_of(LANES));
        let (scores, totals) = scratch.split_at_mut(queries.len() * step);
        let strides = [step.max(1) as isize, 1];
        Matmul::new(self.queries.slice(0, queries.clone())?, self.keys.slice(0, keys.clone())?.t())
            .run(&Serial, ViewMut::strided(scores, 0, &shape, &strides)?)?;
        vectorised!(|| {
            for (index, (query, total)) in queries.clone().zip(&mut *totals).enumerate() {
                let (len, mask) = self.sight(query);
                let seen = keys.start.min(len)..keys.end.min(len);
                let row = &mut scores[index * step..][..step];
                *total = self.weigh(row, seen.len(), mask.map(|mask| &mask[seen]));
            }
        });
        Matmul::new(View::strided(scores, 0, &shape, &strides)?, self.values.slice(0, keys)?)
            .run(&Serial, &mut out)?;
        let (first, width, step) = (out.as_mut_ptr(), out.shape()[1], out.layout().strides()[0]);
        vectorised!(|| {
            for (index, total) in (0..queries.len() as isize).zip(&*totals) {
                // SAFETY: this is a row of `out`, whose columns are adjacent.
                let row =
                    unsafe { std::slice::from_raw_parts_mut(first.offset(index * step), width) };
                let share = 1.0 / total;
                for element in row {
                    *element *= share;
                }
            }
        });
        Ok(())
    }

    /// Turns a row of whole vectors, of which `len` are scores, into weights. Returns their total.
    #[inline(always)]
    fn weigh(&self, row: &mut [f32], len: usize, mask: Option<&[f32]>) -> f32 {
        weights::bias(&mut row[..len], self.attend.scale, mask);
        row[len..].fill(f32::NEG_INFINITY);
        let largest = weights::largest(row);
        let sees_none = largest == f32::NEG_INFINITY && row.iter().all(|score| !score.is_nan());
        let total = match Isa::current() {
            Isa::Portable => weights::exponentiate::<false>(row, largest),
            _ => weights::exponentiate::<true>(row, largest),
        };
        let is_zero = match self.attend.zeroes {
            ZeroedRows::None => row.is_empty(),
            ZeroedRows::Hidden => sees_none,
            ZeroedRows::All => sees_none || total.is_nan(),
        };
        if is_zero {
            row.fill(0.0);
            return 1.0;
        }
        total
    }
}
