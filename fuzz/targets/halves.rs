//! Products with factors in bf16 or f16, against the same with those widened first.

#![no_main]

use unsnag_testkit::trials::narrow::halves;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, halves));
