//! ^C. The main thread only watches the work, and polls this.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// How often the main thread polls. It does not wait to be woken, since a wake-up could be lost.
pub const POLL: Duration = Duration::from_millis(25);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn listen() -> anyhow::Result<()> {
    Ok(ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))?)
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// So that the next one shows.
pub fn forget() {
    INTERRUPTED.store(false, Relaxed);
}

/// What shells give for a program that SIGINT ended.
pub fn exit_code() -> ExitCode {
    ExitCode::from(130)
}
