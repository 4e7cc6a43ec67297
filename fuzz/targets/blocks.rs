//! Products with weights in blocks, against their definition.

#![no_main]

use unsnag_testkit::trials::narrow::blocks;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, blocks));
