//! The micro-kernels, which sum in registers, and the one epilogue that they all end with.

mod across;
mod along;
pub mod coded;
mod complex;
mod depthwise;
mod epilogue;
mod output;
mod prefetch;
mod short;
mod sums;
mod table;
mod tile;

pub use across::{Across, Lines, VECTORS as ACROSS_VECTORS};
pub use along::{Along, GROUP_LANES, MAX_ROWS as ALONG_ROWS, Walk};
pub use complex::Conjugate;
pub use depthwise::{Depthwise, InputLine, WIDTH as DEPTHWISE_WIDTH, lines_that_fit};
pub use epilogue::{Bias, Epilogue, Residual};
pub use output::{Grid, Output};
pub use prefetch::Prefetcher;
pub use short::ShortTiles;
pub use table::{MAX_STRIPS, TileTable, rows_that_fit};
pub use tile::{RowsOfA, Run, Terms, Tile};
