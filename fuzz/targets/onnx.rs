//! Loading and running ONNX models: the bytes as a file, and as the choices of a random model.

#![no_main]

use unsnag_testkit::trials::model::{file, model};

libfuzzer_sys::fuzz_target!(|bytes| {
    file(bytes);
    unsnag_fuzz::run(bytes, |dice| _ = model(dice));
});
