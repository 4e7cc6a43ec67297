//! The micro-kernels, which sum in registers, and the one epilogue that they all end with.

mod axpy;
mod depthwise;
mod direct;
mod dots;
mod elements;
mod epilogue;
mod output;
mod portable;
mod prefetch;
mod table;
mod tile;

pub use axpy::Axpy;
pub use depthwise::{Depthwise, ROWS as DEPTHWISE_ROWS};
pub use direct::Chunk;
pub use dots::{Dots, ROWS as DOTS_ROWS};
pub use epilogue::{Bias, Epilogue};
pub use output::{BiasBlock, Output};
pub use prefetch::Prefetcher;
pub use table::{MAX_ROWS, MAX_STRIPS, TileTable, rows_that_fit};
pub use tile::{RowsOfA, Run, Tile};
