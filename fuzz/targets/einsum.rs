//! Any text is refused as an einsum, or equals its definition.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, unsnag_fuzz::trials::einsum::einsum));
