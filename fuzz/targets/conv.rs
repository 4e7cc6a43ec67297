//! Convolutions and their gradients, against their definition.

#![no_main]

use unsnag_testkit::trials::conv::convolution;

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, convolution));
