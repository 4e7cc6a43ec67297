//! Products of 8-bit integers, against their definition.

#![no_main]

use unsnag_testkit::trials::narrow::integers;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, integers));
