//! Convolutions and their gradients, against their definition.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(
    bytes,
    unsnag_fuzz::trials::conv::convolution
));
