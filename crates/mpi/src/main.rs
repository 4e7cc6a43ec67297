//! Data-parallel training over MPI. Each rank takes a part of every batch, and the ranks add up their
//! gradients before each update. `docs/embedding.md` says how to start it.

mod training;
mod workload;

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use mpi::Threading;
use mpi::traits::Communicator;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Mnist,
    Wavenet,
}

/// Trains one of unsnag-stress's networks on all the ranks of an MPI job
#[derive(Parser)]
#[command(version)]
struct Options {
    #[arg(value_enum)]
    workload: Kind,
    /// A directory of MNIST's IDX files, or a WAV file [default: generate the data]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Steps in all, with those of the checkpoint
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=1 << 24))]
    steps: u32,
    /// Layers [default: 100 for mnist, 50 for wavenet]
    #[arg(long, value_name = "N")]
    layers: Option<NonZero<u16>>,
    /// Units or residual channels [default: 500 for mnist, 32 for wavenet]
    #[arg(long, value_name = "N")]
    width: Option<NonZero<u16>>,
    /// Digits or clips in each step, over all ranks [default: 256 for mnist, 7 for wavenet]
    #[arg(long, value_name = "N")]
    batch: Option<NonZero<u32>>,
    /// Samples in each clip
    #[arg(long, value_name = "N", default_value = "8192")]
    length: NonZero<u32>,
    /// How far each step moves the weights [default: 1e-4 for mnist, 1e-3 for wavenet]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f32>,
    /// Decides the first weights and every batch
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Resume from this file if it exists, and save to it. Every rank must see the same one
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Steps between checkpoints; the last step is saved too
    #[arg(long, value_name = "N", default_value = "100")]
    save_every: NonZero<u32>,
}

/// In one write, so that the ranks' lines do not mix.
fn log(line: String) {
    eprint!("{}", line + "\n");
}

fn main() {
    let options = Options::parse();
    // Only this thread calls MPI.
    let (universe, _) =
        mpi::initialize_with_threading(Threading::Funneled).expect("it is the first call");
    let world = universe.world();
    if let Err(error) = training::train(&options, &world) {
        log(format!("error: rank {}: {error:#}", world.rank()));
        // The others may be waiting for this rank.
        world.abort(1);
    }
}
