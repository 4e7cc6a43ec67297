//! Every threshold of the kernels, with the reason for it.
//!
//! Work is counted in vector multiply-adds. No number here changes the bits of a sum over one axis. For
//! several axes, those under `squares`, `split`, `conv` and `depthwise` do.

use super::simd::CACHE_LINE;

/// An operand this small stays in the first-level cache, whatever its strides.
pub const LEVEL1_BYTES: usize = 32 << 10;
/// An operand larger than this is taken to come from beyond the core's own caches.
pub const FAR_BYTES: usize = 512 << 10;
/// The same for an operand of which each box or block reads only a part.
pub const VERY_FAR_BYTES: usize = 4 * FAR_BYTES;
/// An operand larger than this is taken to come from main memory.
pub const UNCACHED_BYTES: usize = 16 << 20;
/// A smaller output may stay in the last cache, which streaming stores would pass by.
pub const STREAMED_BYTES: usize = 40 << 20;
/// Addresses that are a multiple of this apart share a set of the first-level cache.
pub const PAGE_BYTES: usize = 4096;

/// A smaller factor is quick to pack, however it lies.
pub const MIN_TANGLED: usize = 2048;

/// Rows and items of a stage that are this long are padded, so that they do not compete for the cache's sets.
pub const MIN_PADDED_BYTES: usize = 512;

/// Below this much work, another thread costs more to bring in than it saves.
pub const MIN_WORK_PER_THREAD: usize = 1 << 14;
/// A claim of less work costs more than it shares out.
pub const MIN_CLAIM: usize = MIN_WORK_PER_THREAD / 2;
/// With claims of more work, threads finish too far apart.
pub const MAX_CLAIM: usize = 16 * MIN_WORK_PER_THREAD;

/// A product this many vectors wide takes tiles of three. Its last tile would otherwise be one vector
/// wide, which is slow.
pub const WIDTHS_IN_THREES: [usize; 3] = [3, 5, 9];

/// With one block of terms, starting and ending a tile shows, so many tiles share one call. It does not
/// prefetch B, which it must where a longer list of terms crowds the first-level cache.
pub const SHORT_LISTED_TERMS: usize = 160;
/// If their rows are needed again, that is so many at a time.
pub const SHORT_TILES: usize = 4;

/// Rough costs in cycles, which decide a product's orientation and whether it is direct.
pub mod cycles {
    /// To pack one vector whose lanes are adjacent, and one that must be transposed in registers.
    pub const COPY: f32 = 1.5;
    pub const TRANSPOSE: f32 = 7.0;
    /// Runs this long are enough to transpose, and runs of this share of a vector enough to copy.
    pub const TRANSPOSABLE_RUN: usize = 4;
    pub const COPYABLE_SHARE: usize = 4;
    /// The transposed product must be this much cheaper, so a tie leaves it as it was given.
    pub const TO_TRANSPOSE: f32 = 0.98;
    /// Rows are taken in the order of C, and not of A, if that is so many times as large.
    pub const C_OVER_A: usize = 4;
    /// To start a chunk of the direct route, and an item of the blocked one.
    pub const CHUNK: f32 = 150.0;
    pub const ITEM: f32 = 150.0;
    /// To stage an element, and to wait for the start of a run in a far operand.
    pub const STAGE: f32 = 2.0;
    pub const FAR_RUN: f32 = 20.0;
    /// What a row of less than a vector adds for each term in a far operand. The hardware does not prefetch
    /// for masked loads.
    pub const FAR_MASK: f32 = 3.0;
    /// Loads set the pace of transposing both factors, so it takes so many times as long for the widest vectors.
    pub const WIDE_TRANSPOSING: f32 = 2.0;
    /// Of a multiply-add, which the next of its chain waits for.
    pub const LATENCY: f32 = 4.0;

    /// For one row of tiles. A tile one vector wide is bound by its loads, not its arithmetic.
    pub fn tiles(strips: usize, terms: usize) -> f32 {
        (terms + 4) as f32 * if strips == 1 { 0.65 } else { 0.5 * strips as f32 }
    }

    /// For one term of one vector of outputs, in a sweep across them.
    pub fn across(unit: isize, has_own_lanes: bool) -> f32 {
        0.3 * unit as f32 + if has_own_lanes { 0.9 } else { 0.4 }
    }

    /// The same along runs of terms, for each of so many rows that share the transposition of B.
    pub fn along(unit: usize, has_own_lanes: bool, rows: usize, run: usize) -> f32 {
        let transposing = if has_own_lanes { 3.0 } else { 1.5 / rows as f32 };
        (transposing + 0.6 * unit as f32) * (run + 12) as f32 / run as f32
    }
}

pub mod small {
    /// Within this the factors stay in the nearest caches, and packing would take longer than it saves.
    pub const MAX_FACTOR_BYTES: usize = 64 << 10;
    /// A longer sum into one output repays cutting it into blocks for the lanes.
    pub const MAX_TERMS: usize = 2048;
    /// A shorter sum counts as this long, which bounds the output too.
    pub const MIN_COUNTED_TERMS: usize = 16;
    /// Items of up to this many multiply-adds do better with vectors across the batch.
    pub const TINY_ITEM: usize = 16;
    /// The same with a bias or an activation, which tiles apply in a second sweep over each item.
    pub const TINY_ITEM_IF_FINISHED: usize = 256;
    /// With so few elements of A in each of so many items, tiles would do little but start and end.
    pub const FEW_FACTORS: usize = 2;
    pub const MANY_ITEMS: usize = 128;
    /// Columns that fill no more than half a vector do better with their rows in the lanes, if each
    /// has so many terms, and A so many elements.
    pub const THIN_TERMS: usize = 8;
    pub const MANY_THIN: usize = 8192;
    /// Starting and ending a tile costs as much as this many terms.
    pub const TILE_TERMS: usize = 4;
}

pub mod squares {
    /// The side of a square of terms. An axis up to half as long again stays whole.
    pub const SIDE_BYTES: usize = 256;
    /// A factor that is so many times smaller is not worth breaking up the runs of the other for.
    pub const MOST_UNEQUAL: usize = 16;
}

pub mod split {
    /// Fewer outputs leave most lanes idle, unless those take the blocks of each sum.
    pub const FEW_OUTPUTS: usize = 12;
    pub const MIN_TERMS_FOR_LANES: usize = 768;
    /// An output this small has too few tiles for the threads. They share the blocks of a sum that is
    /// this long and this much work, until it has so many groups.
    pub const SMALL_OUTPUT: usize = 1024;
    pub const MIN_TERMS: usize = 4096;
    pub const MIN_MULTIPLICATIONS: usize = 1 << 19;
    pub const FEW_GROUPS: usize = 8;
    /// A sum over several axes is then cut into about so many parts.
    pub const FINE_PARTS: usize = 64;
    /// A run of up to so many terms is too short to transpose, and its terms become parts. Each must have enough
    /// others to hide adding the parts, and the outputs that follow must make a long run.
    pub const MAX_INTERLEAVED: usize = 8;
    pub const MIN_INTERLEAVED_TERMS: usize = 8;
    pub const MIN_INTERLEAVED_OUTPUTS: usize = 32;
    pub const MIN_INTERLEAVED_FACTOR: usize = 4096;
    /// The totals and the parts of a box fit in this, unless the box is large and the sum has millions of terms.
    pub const MAX_BYTES: usize = 1 << 20;
    pub const BOX_BYTES: usize = MAX_BYTES / 2;
    /// A sum is cut so that its factors can be staged only if it has few such boxes.
    pub const MAX_TANGLED_BYTES: usize = 4 * BOX_BYTES;
    /// Whole panels, of any width.
    pub const BOX_COLUMNS: usize = 384;
}

pub mod direct {
    /// Tiles do better with more rows than this to share each element of B, of which a complex one
    /// counts twice. It takes more where they would read B from main memory, with all its terms in one set of the cache.
    pub const FEW_ROWS: usize = 2;
    pub const FEW_ROWS_IF_COLLIDING: usize = 4;
    /// With more, tiles do better unless there is a batch, or the terms are few and B must be packed.
    pub const MOST_SHARING_ROWS: usize = 8;
    pub const MAX_ROWS: usize = 32;
    /// With so few terms a tile does little but start and end, so rows this wide do better without.
    pub const FEW_TERMS: usize = 2;
    pub const WIDE_LANES: usize = 64;
    /// With fewer, chunks are cut into pieces, so that threads finish together.
    pub const CHUNKS_PER_THREAD: usize = 4;
    /// Wide chunks read B in long runs, which matters more than keeping their chains in the nearest cache.
    pub const CHAINS_BYTES: usize = 32 << 10;
    /// The packed terms of a factor do stay there.
    pub const PACKED_BYTES: usize = 8 << 10;
    /// A chunk with no chains is wider, since starting the next interrupts the stream of stores. So many
    /// must share the cost of listing its strips.
    pub const STRAIGHT_BYTES: usize = 256 << 10;
    pub const STRAIGHT_CHUNKS: usize = 32;
    /// Rows take turns after so much, which is whole groups of vectors.
    pub const TURN_BYTES: usize = 256;
    /// The terms of one sweep. Their lines may all compete for one set of the cache, which has eight ways.
    pub const DEPTH: usize = 8;
    /// The same for rows of a line or two whose terms follow each other, and how many narrow rows take turns.
    pub const NARROW_DEPTH: usize = 16;
    pub const NARROW_ROWS: usize = 4;
    /// The same for other narrow rows, if they lie apart.
    pub const APART_DEPTH: usize = 64;
    pub const APART_BYTES: usize = 3 * super::CACHE_LINE;
    /// A sweep of a longer pattern in A would crowd the first-level cache.
    pub const MAX_PATTERN_BYTES: usize = 2 << 10;
    /// A packed chunk is narrow enough for so many terms, which are a line where they are adjacent.
    pub const PACKED_DEPTH: usize = 16;
    /// A shorter run of adjacent lanes is not worth a row of its own.
    pub const LONG_RUN_BYTES: usize = 64;
    /// With so few terms a stage of C takes as long as the sums, so a run of C that is this long gets a row too.
    pub const UNSTAGED_TERMS: usize = 3;
    pub const UNSTAGED_RUN_BYTES: usize = 256;
    /// A sweep prefetches at least this far ahead.
    pub const AHEAD_BYTES: usize = 4 << 10;
    /// A chunk whose terms are transposed reads about this much, and has at most so many lanes.
    pub const ALONG_BYTES: usize = 64 << 10;
    pub const MAX_ALONG_LANES: usize = 496;
    /// The hardware prefetches each longer lane by itself.
    pub const LONG_LANE_BYTES: usize = 4096;
    /// Shorter lanes are read in the order of memory, and prefetched by the kernel.
    pub const SHORT_LANE_BYTES: usize = 512;
}

pub mod staged {
    /// Long runs in memory matter a little more than fitting the smallest second-level cache. Smaller
    /// outputs have smaller boxes, to have enough for several threads.
    pub const MAX_BOX_BYTES: usize = 640 << 10;
    pub const MIN_BOX_BYTES: usize = 32 << 10;
    pub const FEWEST_BOXES: [usize; 3] = [1, 4, 16];
    /// A box may be smaller if it is this much work, and an output if it is a fraction of that.
    pub const MIN_BOX_MULTIPLICATIONS: usize = 1 << 21;
    pub const MIN_MULTIPLICATIONS: usize = 1 << 16;
    pub const MAX_FACTOR_BYTES: usize = 640 << 10;
    /// To stage an element of a factor and to pack it, where fetching it from memory costs 1. Starting
    /// and ending tiles costs as much as so many more terms would.
    pub const STAGING_COST: f32 = 1.5;
    pub const PACKING_COST: f32 = 0.5;
    pub const TILE_TERMS: f32 = 16.0;
    pub const BOXES_PER_CLAIM: usize = 16;
    /// A longer sum hides even a scattered write, and gains from blocks larger than a box.
    pub const MAX_TERMS: usize = 1024;
    pub const MAX_TERMS_IF_DIRECT: usize = 64;
    /// With so many, the stage of the factor that gives the rows of tiles has its terms adjacent.
    pub const MIN_TERMS_FIRST: usize = 16;
    /// The copy from the stage costs as much as this many terms.
    pub const COPY_TERMS: usize = 16;
}

pub mod blocked {
    /// How many terms a tile sums before it adds to C. Long passes hide the cost of starting and
    /// ending a tile, and leave less room in the cache for B's columns.
    pub const DEPTH_BYTES: usize = 4096;
    /// Packed A is read once for each width of B, so a wide B matters more than long passes.
    pub const PACKED_A_DEPTH_BYTES: usize = DEPTH_BYTES / 2;
    /// A B that is one tile wide leaves room for longer passes: this many bytes over its strips.
    pub const NARROW_DEPTH_BYTES: usize = 2 * DEPTH_BYTES;
    /// B gets half of the second-level cache, and a stage of C a quarter. The rest is for A and C
    /// passing through, and for a sibling hyperthread.
    pub const LEVEL2_OVER_B: usize = 2;
    pub const LEVEL2_OVER_STAGE: usize = 4;
    /// Bounds the tables of columns when the depth is small.
    pub const MAX_WIDTH: usize = 4096;
    /// How many rows of A are packed at a time: whole tiles and whole cache lines, for every tile.
    pub const PACKED_ROWS: usize = 96;
    /// Tiles are quicker if A's terms are adjacent, which repays transposing it for so many across.
    pub const TRANSPOSING_TILES: usize = 4;
    /// With fewer tiles across and so many terms, a far A of adjacent rows is read in place. Terms that are a multiple
    /// of so many bytes apart would crowd each other out of the second-level cache.
    pub const MIN_TERMS_ACROSS: usize = 1024;
    pub const COLLIDING_BYTES_IN_LEVEL2: usize = 2048;
    /// With up to so many rows, a far B with such runs is packed a block of terms at a time, and so in wider pieces.
    pub const SHALLOW_ROWS: usize = 128;
    pub const SHALLOW_RUN_BYTES: usize = 512;
    /// Rows that are a multiple of this apart compete for the same few sets of the cache.
    pub const COLLIDING_BYTES: usize = 4 * super::CACHE_LINE;

    /// Up to this many tiles down, packing B costs more than it saves.
    pub const UNPACKED_TILES: usize = 6;
    /// The same for a B that is far away: tiles fetch it while they compute, and packing would only
    /// wait. Tiles of vectors narrower than a cache line read only about a line of each row, which is
    /// slow, and more so if the rows collide. The last figure is halved if they all have one set, and
    /// again if they straddle lines.
    pub const STREAMED_TILES: usize = 16;
    pub const STREAMED_TILES_IF_NARROW: usize = 8;
    pub const STREAMED_TILES_IF_COLLIDING: usize = 4;
    /// So many rows of a streamed B are read side by side. It is one block with wider vectors, or with
    /// so few rows of A that memory alone sets the pace.
    pub const STREAMED_DEPTH_IF_NARROW: usize = 512;
    pub const MEMORY_BOUND_ROWS: usize = 16;
    /// With up to so many rows, waiting for the first use of each panel of a prepacked B from main memory would show.
    pub const STREAMED_PANEL_ROWS: usize = 256;
    /// The hardware prefetches a row of A well if a pass reads so much of it.
    pub const LONG_ROW_BYTES: usize = 2048;
    /// B is worth streaming if it is more than this many tiles wide, or one with narrow vectors.
    pub const WIDE_TILES: usize = 4;
    /// With few rows, a far B whose own rows are at most this many tiles apart is fastest read as
    /// if it were packed. A very far one must be twice as dense.
    pub const COMPACT_TILES: usize = 8;

    /// With fewer rows or terms, mirroring half of a Gram matrix takes longer than summing it.
    pub const MIN_MIRRORED: usize = 48;
    pub const MIRRORED_ROWS: usize = 32;

    /// A thread that waits for memory does as little as if each element were used this often.
    pub const MIN_REUSE: usize = 8;
    /// Bounds the tables of rows, and the time from a claim to its end. A block that is several
    /// widths of B keeps all its rows of A at hand, so it has fewer.
    pub const MAX_HEIGHT: usize = 2048;
    pub const MAX_HEIGHT_IF_WIDE: usize = 8 * PACKED_ROWS;
    /// Packing a panel of B takes about as long as using it for this many rows.
    pub const PACKING_ROWS: usize = 12;
    /// The last panels are claimed in pieces, each long enough to repay packing the panel again.
    pub const MIN_PIECE_ROWS: usize = 4 * PACKING_ROWS;
    pub const MAX_PIECES: usize = 8;
    /// A prepacked panel costs little to start again.
    pub const MIN_PREPACKED_PIECE_ROWS: usize = MIN_PIECE_ROWS / 2;
    pub const MAX_PREPACKED_PIECES: usize = 64;
}

pub mod coded {
    /// With more rows it is quicker to decode B once, into the cache, than in each tile. Integers take longer to decode.
    pub fn few_rows(bits: usize) -> usize {
        if bits < 16 { 8 } else { 32 }
    }

    /// So many rows of A are prepared at a time: whole tiles of any height. B is fetched again for the next.
    pub const MAX_ROWS: usize = 96;
    /// One pass of those rows, of a panel and of the next gets half of the second-level cache.
    pub const LEVEL2_OVER_PASS: usize = 2;
    /// So many outputs are still in that cache when they get their bias.
    pub const FINISHED_OUTPUTS: usize = 24 << 10;
    /// Each claim prepares its rows of A again, so it has at least so many columns if it can.
    pub const MIN_CLAIMED_COLUMNS: usize = 96;
    /// Unpacking B costs as much as so many more rows would.
    pub const UNPACKING_ROWS: usize = 2;
    /// How far ahead a panel is prefetched if only one tile reads it.
    pub const AHEAD_BYTES: usize = 2048;
}

pub mod prefetch {
    /// A pass of B that is larger leaves too little of the first-level cache to A and C.
    pub const B_BYTES: usize = super::LEVEL1_BYTES / 2;
    /// How many rows of a panel a tile prefetches ahead. Those of a streamed one may all collide.
    pub const ROWS_AHEAD: isize = 8;
    pub const STREAMED_ROWS_AHEAD: isize = 3;
    /// How far along the adjacent rows of A tiles prefetch.
    pub const A_BYTES_AHEAD: usize = 2 * super::CACHE_LINE;
    /// With fewer tiles down, memory is never idle, and the first prefetches the whole next panel.
    pub const TILES_TO_SPREAD_OVER: usize = 4;
    /// A prepacked panel has adjacent rows, and so is quicker to fetch.
    pub const TILES_TO_SPREAD_PANELS_OVER: usize = 2;
    /// About what one core can have on its way from memory.
    pub const PACKING_BYTES_AHEAD: usize = 2048;
    /// It also looks about so far along each run, if the rows are near each other.
    pub const PACKING_REACH_BYTES: usize = 6 * super::CACHE_LINE;
}

pub mod regions {
    /// How many rows are tabulated at a time: whole tiles of any height.
    pub const BAND_ROWS: usize = 192;
    /// Runs shorter than this are quicker to take from a table of their terms.
    pub const SHORT_RUN: usize = 48;
    /// This bounds the tables, which are on the stack.
    pub const MAX_PANELS: usize = 8;
    /// A claim fetches its part of B anew, so it should be long, and keeps its part of C for every
    /// pass, so not too long.
    pub const MIN_CLAIMED_TILES: usize = 16;
    pub const MAX_CLAIMED_TILES: usize = 128;
    /// Starting and ending a tile costs as much as this many terms.
    pub const TILE_TERMS: usize = 8;
}

pub mod depthwise {
    /// This bounds the lists of lines and of taps, which are on the stack.
    pub const MAX_TAPS: usize = 256;
    /// A filter that needs a larger copy is taken some groups at a time.
    pub const MAX_COPIED_BYTES: usize = 512 << 10;
    /// With fewer groups, most lanes would be idle. Vectors can run along a dense row of one dimension
    /// too, so that needs more.
    pub const MIN_GROUPS: usize = 4;
    pub const MIN_ROW_GROUPS: usize = 16;
    /// A unit of work has up to so many outputs along a line, and so much of each, which hides the cost of
    /// listing its lines.
    pub const UNIT_OUTPUTS: usize = 128;
    pub const UNIT_BYTES: usize = 4 << 10;
    /// Lines of up to so many outputs leave most of a tile idle, and give way to a longer axis.
    pub const FEW_OUTPUTS: usize = 2;
    /// Little is reused, so a multiply-add costs as much as this many of a product's.
    pub const COST: usize = 4;
    /// Starting and ending a tile costs as much as this many terms.
    pub const TILE_TERMS: usize = 4;
}

pub mod conv {
    /// Each region lists its taps, and with many regions most are too thin for whole tiles.
    pub const MAX_TAPS: usize = 256;
    pub const MAX_REGIONS: usize = 256;
    /// Taps times regions. The lists are made anew for each call, and all but the shortest on the heap.
    pub const MAX_LISTED: usize = 8192;
    /// The terms of one pass over the regions, if that is more than one tap.
    pub const DEPTH_BYTES: usize = 6 << 10;
    /// A filter that is not packed is read in place if it is this small, or its terms are this near each
    /// other. A term must have more than the fewest bytes, or most lanes would be idle.
    pub const SMALL_FILTER_BYTES: usize = 32 << 10;
    pub const NEAR_TERM_BYTES: usize = 128;
    pub const FEWEST_TERM_BYTES: usize = 16;
    /// So much of any other is copied at a time, or one panel if that is more.
    pub const SLICE_BYTES: usize = 256 << 10;
    /// With more terms, patches take less scratch than that panel.
    pub const MAX_SLICED_TERMS: usize = 5120;

    /// With fewer positions inside an image than this, or more than one in so many at the border, the
    /// inside is not worth a product of its own.
    pub const MIN_INTERIOR: usize = 4096;
    pub const BORDER_SHARE: usize = 16;
    /// A patch stays in the second-level cache, and has room for many windows of one pass.
    pub const PATCH_BYTES: usize = 512 << 10;
    pub const WINDOW_BYTES: usize = PATCH_BYTES / 8;
    /// A patch has as many groups as make the channels of a position this long.
    pub const CHANNEL_BYTES: usize = 4 * super::CACHE_LINE;
    /// Each patch reads the whole filter, so it needs more positions the larger that is, and many
    /// more if it must pack the filter too.
    pub const FILTER_BYTES_PER_POSITION: usize = 256;
    pub const MIN_POSITIONS: usize = 100;
    pub const MAX_POSITIONS: usize = 256;
    pub const POSITIONS_TO_PACK_FOR: usize = 1024;
    /// Enough work to hide the cost of planning a patch, unless that leaves too few for the threads.
    pub const AMPLE_WORK: usize = 1 << 18;
    pub const FEWEST_PATCHES: usize = 4;
}

pub mod copy {
    /// A box, with its source, fits the second-level cache.
    pub const BOX_BYTES: usize = 128 << 10;
    pub const BOXES_PER_CLAIM: usize = 8;
    /// Copying this much takes as long as a vector multiply-add.
    pub const BYTES_PER_WORK: usize = 8;
    /// Starting a run in memory costs about as much as moving this many more bytes.
    pub const RUN_START_BYTES: f32 = 512.0;
    /// What a byte of an operand that stays in cache costs, beside one from memory.
    pub const CACHED_WEIGHT: f32 = 0.1;
    /// Axes are joined until the written and the read side of a transposition are so long.
    pub const LONG_RUNS: [usize; 2] = [256, 64];
    /// A transposition with a shorter side than this, and than a vector, is quicker an element at a time.
    pub const MIN_TRANSPOSED: usize = 8;
    /// A far source is prefetched so many rows of a square ahead, and at least a cache line.
    pub const ROWS_AHEAD: usize = 128;
    pub const MIN_BANDS_AHEAD: usize = 2;
    /// A run that starts or ends within a cache line needs so many bytes to gain from streaming stores.
    pub const MIN_STREAMED_RUN: usize = 4096;
    /// A line has at least so many runs, which share the cost of finding it.
    pub const LINE_RUNS: usize = 4;
}
