//! Any text is refused as an einsum, or equals its definition.

#![no_main]

use unsnag_testkit::trials::einsum::einsum;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, einsum));
