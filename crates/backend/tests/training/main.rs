//! Optimizers, dropout, labels, and plans that compute tensors again to fit a limit.

mod layers;
mod optimizers;
mod recomputation;

use unsnag::Tensor;
use unsnag_backend::{Device, Error};

type Outcome<T = ()> = Result<T, Error>;

fn device(threads: usize) -> Device {
    Device::builder().threads(threads).build().unwrap()
}

/// From minus to plus `bound`.
fn random(shape: &[usize], bound: f32, seed: u64) -> Tensor<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| bound * (2.0 * random.f32() - 1.0)).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Outcome<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}
