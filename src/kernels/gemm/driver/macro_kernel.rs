//! The two loops around the micro-kernel: over some rows of a block, and over the panels of one pass.

use std::ops::Range;

use crate::kernels::gemm::pack::Panel;
use crate::kernels::gemm::plan::Tiles;
use crate::kernels::gemm::ukernel::{
    Conjugate, Output, Prefetcher, RowsOfA, ShortTiles, Tile, TileTable,
};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::SHORT_TILES;
use crate::kernels::tuning::prefetch::{ROWS_AHEAD, STREAMED_ROWS_AHEAD};

/// It is valid if it has a panel, its output is valid, and so is each [`Tile`] of it.
pub struct MacroKernel<'a, T> {
    pub tiles: &'a Tiles,
    pub a: RowsOfA<'a, T>,
    /// Where tiles prefetch for each row of A. It is usually the rows themselves.
    pub a_ahead: &'a [isize],
    pub b: *const T,
    pub panels: &'a [Panel],
    pub b_next: Option<&'a Prefetcher<T>>,
    pub output: Output<'a, T>,
    /// These two are as for a tile.
    pub complex: Option<Conjugate>,
    pub adds: bool,
    /// If tiles below the diagonal of C are left out, the column in which the first row meets it.
    pub diagonal: Option<isize>,
}

impl<'a, T: SimdReal> MacroKernel<'a, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the caller promises that it is valid.
        unsafe { if self.tiles.goes_by_panels { self.by_panels() } else { self.by_rows() } }
    }

    /// Keeps some rows of A in the nearest cache while it goes across B.
    ///
    /// # Safety
    /// It must be valid.
    unsafe fn by_rows(&self) {
        // SAFETY: the caller promises that it is valid.
        let done = unsafe { self.short_tiles() };
        let (mut tile, last, routines) =
            (self.blank_tile(), self.panels.len() - 1, TileTable::current());
        self.move_to_panel(&mut tile, last);
        for rows in even_tiles(self.output.own.rows.len() - done, self.tiles.size.rows) {
            let rows = done + rows.start..done + rows.end;
            let column =
                |first: isize| (first + (rows.start * self.unit()) as isize).max(0) as usize;
            let first = self.diagonal.map_or(0, |it| column(it) / self.tiles.size.width);
            if first > last {
                return;
            }
            self.move_to_rows(&mut tile, rows.clone());
            if last > first {
                tile.a_next_rows = &[];
                for panel in first..last {
                    self.move_to_panel(&mut tile, panel);
                    // SAFETY: the caller promises that each tile is valid.
                    unsafe { routines.run(&tile) };
                }
                self.move_to_panel(&mut tile, last);
            }
            // The last tile across prefetches the next rows, as late as still hides the wait.
            if self.tiles.prefetches_a {
                tile.a_next_rows = &self.a_ahead[rows.end * self.unit()..];
            }
            // SAFETY: the caller promises that each tile is valid, and this one ends these rows.
            unsafe {
                routines.run(&tile);
                if self.output.needs_finish() {
                    self.output.with_rows(rows).finish();
                }
            }
        }
    }

    /// Takes the first rows in short tiles, if the sum is short and plain. Returns how many that was.
    ///
    /// # Safety
    /// It must be valid.
    #[inline]
    unsafe fn short_tiles(&self) -> usize {
        let is_plain = !self.adds && self.output.scales() == [T::ONE, T::ZERO];
        let is_even = self.diagonal.is_none()
            && self.b_next.is_none()
            && self.panels.last().is_some_and(|it| !it.is_ragged);
        if !is_plain || !is_even || !self.a.terms.are_short() {
            return 0;
        }
        let (len, most) = (self.output.own.rows.len(), self.tiles.size.rows);
        let whole = whole_tiles(len, most);
        let edges = even_tiles(len - whole, most).map(|rows| (rows.len(), rows.len()));
        let mut done = 0;
        for (rows, height) in [(whole, most)].into_iter().chain(edges) {
            if !TileTable::<T>::current().has_short(height * self.unit()) {
                break;
            }
            // SAFETY: the caller promises that it is valid, and the tests above hold.
            unsafe { self.short_rows(done..done + rows, height) };
            done += rows;
        }
        done
    }

    /// # Safety
    /// It must be valid as short tiles, and these rows be whole tiles of this height.
    #[inline]
    unsafe fn short_rows(&self, rows: Range<usize>, height: usize) {
        let Self { tiles, a, b, panels, output, complex, .. } = *self;
        let (&Tiles { size, prefetches_a, prefetches_c, .. }, unit) = (tiles, self.unit());
        let strips = output.own.strips.strips;
        let (full, routines) = (strips.len() / size.strips, TileTable::current());
        let groups = [
            (&panels[..full], &strips[..full * size.strips]),
            (&panels[full..], &strips[full * size.strips..]),
        ];
        // A second look at some rows, for the last panel or to finish them, must find them in the cache.
        let is_one_look = groups.iter().any(|group| group.0.is_empty()) && !output.needs_finish();
        let most = if is_one_look { rows.len() } else { SHORT_TILES * height };
        for rows in pieces(rows, most) {
            let a = RowsOfA { rows: &a.rows[rows.start * unit..], ..a };
            for (panels, c_strips) in groups.into_iter().filter(|group| !group.0.is_empty()) {
                let (c, c_rows, rows) = (output.c, &output.own.rows[rows.start..], rows.len());
                let tiles = ShortTiles {
                    a,
                    rows,
                    b,
                    panels,
                    c,
                    c_rows,
                    c_strips,
                    complex,
                    prefetches_a,
                    prefetches_c,
                };
                // SAFETY: the caller promises that each tile is valid, and these are short and plain.
                unsafe { routines.run_short(&tiles, height * unit) };
            }
            if output.needs_finish() {
                // SAFETY: the caller promises a valid output, and these rows now hold their sums.
                unsafe { output.with_rows(rows).finish() };
            }
        }
    }

    /// Finishes with each panel before the next, which it prefetches meanwhile.
    ///
    /// # Safety
    /// It must be valid.
    unsafe fn by_panels(&self) {
        let (Panel { offset, step, .. }, routines) = (self.panels[0], TileTable::current());
        let (depth, tiles) =
            (self.a.terms.len(), self.output.own.rows.len() / self.tiles.size.rows);
        let prefetcher = Prefetcher::new(step, tiles);
        let b_next = (tiles >= self.tiles.spreads_over).then_some(&prefetcher);
        let this = MacroKernel { b_next, ..*self };
        let mut tile = this.blank_tile();
        let next_pass = offset.wrapping_add(step.wrapping_mul(depth as isize));
        for (index, panel) in self.panels.iter().enumerate() {
            this.move_to_panel(&mut tile, index);
            let next = self.panels.get(index + 1).map_or(next_pass, |next| next.offset);
            let next = next.wrapping_add(self.tiles.skew);
            prefetcher.aim(self.b.wrapping_offset(next), depth);
            tile.b_ahead = match b_next {
                Some(_) => step.wrapping_mul(STREAMED_ROWS_AHEAD),
                None => next.wrapping_sub(panel.offset),
            };
            for rows in even_tiles(self.output.own.rows.len(), self.tiles.size.rows) {
                this.move_to_rows(&mut tile, rows);
                // SAFETY: the caller promises that each tile is valid.
                unsafe { routines.run(&tile) };
            }
        }
        // SAFETY: the caller promises a valid output, whose sums are now written.
        unsafe { self.output.finish() };
    }

    /// With no rows and no panel yet. One is moved about, which is quicker than making each anew.
    #[inline]
    fn blank_tile(&self) -> Tile<'a, T> {
        let Self { a, b_next, output: Output { c, .. }, complex, adds, .. } = *self;
        let (scales, prefetches_c) = (self.output.scales(), self.tiles.prefetches_c);
        Tile { a, b_next, c, prefetches_c, complex, adds, scales, ..Tile::default() }
    }

    /// How many rows A has for each of C.
    #[inline]
    fn unit(&self) -> usize {
        1 + usize::from(self.complex.is_some())
    }

    #[inline]
    fn move_to_rows(&self, tile: &mut Tile<'a, T>, rows: Range<usize>) {
        tile.a.rows = &self.a.rows[rows.start * self.unit()..rows.end * self.unit()];
        tile.c_rows = &self.output.own.rows[rows];
    }

    #[inline]
    fn move_to_panel(&self, tile: &mut Tile<'a, T>, panel: usize) {
        let (Panel { offset, step, is_ragged }, most) =
            (self.panels[panel], self.tiles.size.strips);
        let strips = &self.output.own.strips.strips[panel * most..];
        (tile.b, tile.b_step, tile.b_is_ragged) = (self.b.wrapping_offset(offset), step, is_ragged);
        tile.c_strips = &strips[..strips.len().min(most)];
        tile.b_ahead = if self.tiles.prefetches_b { step.wrapping_mul(ROWS_AHEAD) } else { 0 };
    }
}

/// How many of `len` rows can be tiles of just `most`, and leave no very short one.
#[inline]
pub fn whole_tiles(len: usize, most: usize) -> usize {
    if len.is_multiple_of(most) { len } else { (len / most).saturating_sub(1) * most }
}

/// `len` rows as the fewest tiles of up to `most`. A very short last tile would be slow, so the last few
/// each have a row less, or else the last two share.
#[inline]
pub fn even_tiles(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut start = 0;
    std::iter::from_fn(move || {
        let left = len - start;
        let rows = match left {
            _ if left <= most => left,
            _ if left < 2 * most => left.div_ceil(2),
            _ if left <= (most - 1).pow(2) && left.is_multiple_of(most - 1) => most - 1,
            _ => most,
        };
        start += rows;
        (rows > 0).then(|| start - rows..start)
    })
}
