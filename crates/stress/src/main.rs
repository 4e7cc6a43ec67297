//! Workloads and hang reproductions for unsnag.

mod classic;
mod hang;
mod interrupt;
mod mnist;
mod summary;
mod supervisor;
mod threads;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Try each known cause of hangs on three pools
    Hang(hang::Options),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let outcome = interrupt::listen().and_then(|()| match command {
        Command::Mnist(options) => mnist::run(options),
        Command::Hang(options) => hang::run(&options),
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
