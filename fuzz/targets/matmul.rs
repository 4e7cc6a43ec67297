//! Matmuls with any strides, against their definition.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes| unsnag_fuzz::run(bytes, unsnag_fuzz::trials::product::matmul));
