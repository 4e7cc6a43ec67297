//! Contractions with any strides, against their definition.

#![no_main]

use unsnag_testkit::trials::product::contraction;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, contraction));
