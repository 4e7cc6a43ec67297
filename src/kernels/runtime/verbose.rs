//! `UNSNAG_VERBOSE`, which makes each call say how it is computed.

use std::io::Write;

use once_cell::race::OnceBool;

/// The variable is read once.
#[inline]
pub fn is_verbose() -> bool {
    static IS_SET: OnceBool = OnceBool::new();
    IS_SET.get_or_init(|| {
        std::env::var_os("UNSNAG_VERBOSE").is_some_and(|value| !value.is_empty() && value != "0")
    })
}

#[cold]
pub fn report(line: std::fmt::Arguments<'_>) {
    // One write, so that threads do not mix their lines. With stderr closed there is nobody to tell.
    _ = std::io::stderr().write_all(format!("unsnag: {line}\n").as_bytes());
}
