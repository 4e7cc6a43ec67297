//! Workloads and hang reproductions for unsnag.

mod classic;
mod hang;
mod inception;
mod info;
mod interrupt;
mod memory;
mod mnist;
mod soak;
mod summary;
mod supervisor;
mod threads;
mod training;
mod wavenet;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

/// Prints a line to stderr. If that is closed there is nobody to tell, where `eprintln!` would panic.
fn log(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Prints a line to stdout, and fails where `println!` would panic.
fn print(line: impl Display) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{line}").context("cannot write to stdout")
}

/// Workloads and hang reproductions for unsnag
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train the 100-layer network that hung TensorFlow
    Mnist(mnist::Options),
    /// Train a WaveNet of 50 gated layers
    Wavenet(wavenet::Options),
    /// Run or train Inception v3, or its stem, on large images within a memory limit
    Inception(inception::Options),
    /// Try each known cause of hangs on three pools
    Hang(hang::Options),
    /// Mix random kernels, graphs and pool calls from many threads, and check every result
    Soak(soak::Options),
    /// Print the instruction set, the caches, and the thread count with its source
    Info(info::Options),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let outcome = interrupt::listen().and_then(|()| match command {
        Command::Mnist(options) => mnist::run(options),
        Command::Wavenet(options) => wavenet::run(options),
        Command::Inception(options) => inception::run(options),
        Command::Hang(options) => hang::run(&options),
        Command::Soak(options) => soak::run(&options),
        Command::Info(options) => info::run(&options),
    });
    outcome.unwrap_or_else(|error| {
        log(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
