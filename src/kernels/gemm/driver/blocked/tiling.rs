//! Cuts a product into blocks of C, for the threads that turn up.
//!
//! The work is a row of units. Each item of the batch has bands of rows, each band has panels one
//! tile wide, and each panel has pieces. Threads claim many panels at first, which reuses what they
//! read, and single pieces at the end, so that they finish together.

use std::ops::Range;

use crate::kernels::gemm::plan::{AccessB, Blocked};
use crate::kernels::gemm::product::Product;
use crate::kernels::pieces::even_piece;
use crate::kernels::runtime::{Claims, useful_threads};
use crate::kernels::tuning::blocked::*;
use crate::kernels::tuning::{MIN_CLAIM, coded};

fn max_height(plan: &Blocked) -> usize {
    match plan.b {
        AccessB::Coded => coded::MAX_ROWS,
        _ if plan.block_width > plan.width => MAX_HEIGHT_IF_WIDE,
        _ => MAX_HEIGHT,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub item: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub threads: usize,
    /// The most rows and columns in a block.
    pub height: usize,
    pub width: usize,
    rows: usize,
    columns: usize,
    bands: usize,
    panels: usize,
    panel_width: usize,
    pieces: usize,
    piece_height: usize,
    pub units: usize,
    /// The fewest units that are worth a claim.
    least: usize,
}

impl Tiling {
    #[inline]
    pub fn new(product: &Product, plan: &Blocked, threads: impl FnOnce() -> usize) -> Self {
        let (rows, columns, tile) = (product.m.len(), product.n.len(), plan.tiles.size);
        let items = product.batch.len();
        let terms = product.k.len() * product.unit as usize + MIN_REUSE;
        let lanes = tile.width / tile.strips;
        let code = product.code.filter(|_| plan.b == AccessB::Coded);
        let (uses, terms) = code.map_or((rows.max(MIN_REUSE), terms), |code| {
            (rows + coded::UNPACKING_ROWS, terms.div_ceil(code.cells.slots))
        });
        let work =
            [uses, columns.div_ceil(lanes), terms].into_iter().fold(items, usize::saturating_mul);
        let threads = useful_threads(work, threads);

        let panels = columns.div_ceil(tile.width);
        let height = match threads {
            1 => even_piece(rows, max_height(plan) / tile.rows * tile.rows, tile.rows),
            _ => band_height(rows, items, panels, plan, threads),
        };
        let pieces = match plan.b {
            _ if threads == 1 => 1,
            AccessB::Coded => 1,
            AccessB::Prepacked => {
                (height / MIN_PREPACKED_PIECE_ROWS).clamp(1, MAX_PREPACKED_PIECES)
            }
            _ => (height / MIN_PIECE_ROWS).clamp(1, MAX_PIECES),
        };
        let piece_height = height.div_ceil(pieces).next_multiple_of(tile.rows);
        let (bands, pieces) = (rows.div_ceil(height), height.div_ceil(piece_height));
        let units = items * bands * panels * pieces;
        let widest = plan.width / tile.width * pieces;
        let wants_width = plan.b == AccessB::Streamed || plan.has_costly_a();
        let least = match threads {
            1 => units,
            _ if code.is_some() => {
                coded::MIN_CLAIMED_COLUMNS.div_ceil(tile.width).min(units / threads).max(1)
            }
            // A narrow claim would stream B in short runs, or read A once more.
            _ if wants_width => (units / threads).clamp(1, widest),
            _ => MIN_CLAIM.div_ceil((work / units).max(1)),
        };
        Self {
            threads: threads.min(units),
            height,
            width: plan.block_width.min(panels * tile.width),
            rows,
            columns,
            bands,
            panels,
            panel_width: tile.width,
            pieces,
            piece_height,
            units,
            least,
        }
    }

    /// With blocks as large as on any number of threads.
    pub fn largest(product: &Product, plan: &Blocked) -> Self {
        let height = product.m.len().min(max_height(plan).next_multiple_of(plan.tiles.size.rows));
        Self { height, ..Self::new(product, plan, || 1) }
    }

    /// The blocks for one more thread, claimed as it asks for them.
    #[inline]
    pub fn blocks(&self, claims: &Claims) -> impl Iterator<Item = Block> {
        let mut claimed =
            (self.threads > 1).then(|| claims.join(|edge, left| self.claim_size(edge, left)));
        let mut units = 0..if claimed.is_none() { self.units } else { 0 };
        std::iter::from_fn(move || {
            loop {
                match self.first_block(&mut units) {
                    Some(block) if block.rows.is_empty() => {}
                    None => units = claimed.as_mut()?.next()?,
                    block => return block,
                }
            }
        })
    }

    /// How many units to claim next to `edge`, which is counted from the nearer end, when `left`
    /// are unclaimed.
    fn claim_size(&self, edge: usize, left: usize) -> usize {
        let widest = self.width / self.panel_width * self.pieces;
        let share = (left / self.threads * 2 / 3).min(widest).max(self.least).min(left);
        let (band, within) = (self.panels * self.pieces, edge % self.pieces);
        if within > 0 || share < self.pieces {
            share.min(self.pieces - within)
        } else if share < band {
            (share / self.pieces * self.pieces).min(band - edge % band)
        } else {
            share - (edge + share) % band
        }
    }

    /// Takes the first block off `units`.
    #[inline]
    fn first_block(&self, units: &mut Range<usize>) -> Option<Block> {
        if units.start >= units.end {
            return None;
        }
        let (panel, piece) = (units.start / self.pieces, units.start % self.pieces);
        let (band, panel) = (panel / self.panels, panel % self.panels);
        let (item, band) = (band / self.bands, band % self.bands);
        let (panels, pieces) = match piece > 0 || units.len() < self.pieces {
            true => (1, units.len().min(self.pieces - piece)),
            false => {
                let wanted = (units.len() / self.pieces).min(self.panels - panel);
                (even_piece(wanted, self.width / self.panel_width, 1), self.pieces)
            }
        };
        units.start += panels * pieces;
        let row = |piece: usize| {
            self.rows.min(band * self.height + self.height.min(piece * self.piece_height))
        };
        let column = |panel: usize| self.columns.min(panel * self.panel_width);
        let (rows, columns) =
            (row(piece)..row(piece + pieces), column(panel)..column(panel + panels));
        Some(Block { item, rows, columns })
    }
}

/// The height of bands that would finish soonest, if every thread took whole panels. Each band
/// packs B again, and each claim reads A again, so a thread's share should be about square.
fn band_height(rows: usize, items: usize, panels: usize, plan: &Blocked, threads: usize) -> usize {
    let tile = plan.tiles.size;
    let height = |bands: usize| rows.div_ceil(bands).next_multiple_of(tile.rows).min(rows);
    let per_item = threads.div_ceil(items);
    let square = (rows.saturating_mul(per_item) / (panels * tile.width)).isqrt().min(per_item);
    let fewest = square.max(rows.div_ceil(max_height(plan))).max(per_item.div_ceil(panels));
    // Sharing out the rows of a costly A reads it least.
    let fewest = if plan.has_costly_a() { fewest.max((2 * square).min(per_item)) } else { fewest };
    let rounds = |height: usize| (items * rows.div_ceil(height) * panels).div_ceil(threads);
    let time = |&height: &usize| rounds(height).saturating_mul(height + PACKING_ROWS);
    // Pieces even out the last panels, so only short bands need to divide well.
    let is_tall = height(fewest) >= MAX_PIECES * MIN_PIECE_ROWS && threads <= panels;
    let choices = if is_tall { 1 } else { fewest.min(16) + 1 };
    (fewest..fewest + choices).map(height).min_by_key(time).unwrap_or(rows)
}

#[cfg(test)]
mod tests;
