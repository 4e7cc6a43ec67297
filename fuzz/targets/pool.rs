//! Pool programs end, with each part run once.

#![no_main]

use unsnag_testkit::trials::program::program;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, program));
