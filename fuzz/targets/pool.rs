//! Pool programs end, with each part run once.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, unsnag_fuzz::trials::program::program));
