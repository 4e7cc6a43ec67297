//! The scheduler: where jobs are queued, who may run them, and how threads sleep and wake.

mod call;
mod context;
mod deque;
mod event_count;
mod frame;
mod injector;
mod list;
pub mod panic;
mod places;
mod record;
mod registry;
mod retry;
mod settings;
mod slot;
pub mod stack;
mod threads;
pub mod wakers;
pub mod worker;

pub use call::{Call, CallKind, CallSite};
pub use context::{Caller, Context, erase, show_running, under_tokens, with_tokens};
pub use deque::{Cursor, OwnedDeque};
pub use frame::{CancelFlag, Frame, Tokens};
pub use injector::Injector;
pub use list::{List, Node};
pub use panic::{Contained, Payload};
pub use places::PlaceState;
pub use record::{Root, Status, ThreadRecord};
pub use registry::{Job, Registry, Runner, ThreadMains};
pub use settings::Settings;
pub use slot::Slot;
pub use wakers::{AtomicWaker, Backoff, WakerSet};
