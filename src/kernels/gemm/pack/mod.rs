//! Moving operands between their own layouts and the dense ones that the micro-kernels read fastest.

mod bands;
mod code;
mod format;
mod stage;
mod strips;
mod transfer;

pub use code::{Cells, Code};
pub use format::{Panel, PanelFormat, padded};
pub use stage::Stage;
pub use strips::{Spacing, Strip, StripTable, Strips};
pub use transfer::Transfer;
