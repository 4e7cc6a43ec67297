//! What every kernel needs while it runs: threads, cancellation, scratch and floating-point modes.

mod arena;
mod claims;
mod dispatcher;
pub mod float_modes;
mod scratch;
mod space;
mod verbose;

pub use arena::{Arena, Purpose};
pub use claims::Claims;
pub use dispatcher::{Dispatcher, Limited, for_each_on, useful_threads};
pub use scratch::Scratch;
pub use space::ScratchSpace;
pub use verbose::{is_verbose, report};
