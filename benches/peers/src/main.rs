//! Races unsnag against other libraries. `docs/performance.md` gives the method and the results.

mod matmul;
mod peers;
mod plot;
mod race;
mod shapes;

use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use clap::Parser;

/// Every library reads its thread count from one of these, once.
const THREAD_VARIABLES: [&str; 7] = [
    "UNSNAG_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "MATMUL_NUM_THREADS",
];
const IN_CHILD: &str = "UNSNAG_RACE_THREADS";

#[derive(Parser)]
pub struct Options {
    /// The thread counts to race on
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// A library with cblas symbols, as NAME=PATH
    #[arg(long, default_values = ["OpenBLAS=libopenblas.so.0", "BLIS=libblis.so.4"])]
    blas: Vec<String>,
    /// Race only the peers with these names
    #[arg(long, value_delimiter = ',')]
    peers: Vec<String>,
    /// DeepBench's table of shapes, to race every seventh row too
    #[arg(long)]
    deepbench: Option<PathBuf>,
    /// Race these shapes only, such as 256x500x500, 64x64x64:TN or 512x512x512:c64
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<shapes::Shape>,
    /// How many turns each contestant gets
    #[arg(long, default_value_t = 11)]
    rounds: usize,
    /// A directory for the tables and plots
    #[arg(long)]
    out: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Ok(threads) = std::env::var(IN_CHILD) {
        return matmul::race_all(&options, threads.parse()?);
    }
    for threads in &options.threads {
        let mut child = Command::new(std::env::current_exe()?);
        child.args(std::env::args_os().skip(1));
        child.envs(
            THREAD_VARIABLES.iter().chain([&IN_CHILD]).map(|name| (name, threads.to_string())),
        );
        ensure!(child.status()?.success(), "the race on {threads} threads failed");
    }
    Ok(())
}
