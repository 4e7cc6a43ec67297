//! Describes an ONNX model, or times it.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Args, Parser};
use unsnag_onnx::{Array, Device, Dim, Dtype, Port, RunOptions, Session, Trace};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Describes an ONNX model, or times it.
#[derive(Parser)]
#[command(name = "unsnag-onnx", version)]
enum Command {
    /// Lists a model's inputs, outputs and ops, and all of it that is unsupported. It fails if there is any such.
    Inspect { model: PathBuf },
    /// Runs a model on made-up inputs, and prints a table of time by op. Floats vary, and integers and booleans are 1.
    Time(Timing),
}

#[derive(Args)]
struct Timing {
    model: PathBuf,
    /// The extent of a named axis, such as `batch=8`. Any that is not given is 1.
    #[arg(long, value_name = "NAME=LEN", value_parser = named::<usize>)]
    axis: Vec<(String, usize)>,
    /// The whole shape of an input, such as `pixels=1,3,224,224`.
    #[arg(long, value_name = "INPUT=LENS", value_parser = named::<String>)]
    shape: Vec<(String, String)>,
    /// The default is the CPUs that this process may use.
    #[arg(long)]
    threads: Option<usize>,
    /// How many runs to time, after the first.
    #[arg(long, default_value = "10")]
    runs: NonZero<usize>,
    /// Writes a trace for Perfetto.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn named<T: std::str::FromStr>(argument: &str) -> Result<(String, T), &'static str> {
    let (name, value) = argument.rsplit_once('=').ok_or("it has no `=`")?;
    Ok((name.into(), value.parse().map_err(|_| "it does not end in a number")?))
}

fn inspect(model: PathBuf, out: &mut impl Write) -> Outcome {
    let summary = unsnag_onnx::inspect(model)?;
    for (title, ports) in [("inputs", &summary.inputs), ("outputs", &summary.outputs)] {
        writeln!(out, "{title}")?;
        ports.iter().try_for_each(|port| writeln!(out, "  {port}"))?;
    }
    let ops = Vec::from_iter(
        summary.ops.iter().map(|(op, count)| format!("{} {count}", op.escape_debug())),
    );
    writeln!(out, "ops\n  {}", ops.join(", "))?;
    if !summary.unsupported.is_empty() {
        return Err(unsnag_onnx::Error::Unsupported(summary.unsupported).into());
    }
    Ok(writeln!(out, "All of it is supported.")?)
}

impl Timing {
    fn made_up(&self, port: &Port) -> Outcome<Array> {
        let extent = |dim: &Dim| match dim {
            Dim::Fixed(len) => *len,
            Dim::Named(name) => {
                self.axis.iter().rfind(|axis| axis.0 == *name).map_or(1, |axis| axis.1)
            }
            Dim::Unknown => 1,
        };
        let shape: Vec<_> =
            match (self.shape.iter().rfind(|shape| shape.0 == port.name), &port.shape) {
                (Some((_, lens)), _) => {
                    let lens = lens
                        .split_terminator(',')
                        .map(|len| len.trim().parse())
                        .collect::<Result<_, _>>();
                    lens.map_err(|error| {
                        format!("the shape of {:?} is no list of extents: {error}", port.name)
                    })?
                }
                (None, Some(dims)) => dims.iter().map(extent).collect(),
                (None, None) => return Err(format!("input {:?} needs a --shape", port.name).into()),
            };
        let element = |at: usize| {
            if port.dtype.is_float() { (at * 37 % 101) as f32 / 50.0 - 1.0 } else { 1.0 }
        };
        let floats = Array::from_fn(&shape, element)?;
        Ok(if port.dtype == Dtype::F32 { floats } else { floats.view().cast(port.dtype)? })
    }

    fn check_names(&self, inputs: &[Port]) -> Outcome {
        let has_axis = |name: &String| {
            inputs
                .iter()
                .flat_map(|port| port.shape.iter().flatten())
                .any(|dim| *dim == Dim::Named(name.clone()))
        };
        let axes = self.axis.iter().map(|axis| &axis.0).filter(|name| !has_axis(name));
        let ports = self
            .shape
            .iter()
            .map(|shape| &shape.0)
            .filter(|name| inputs.iter().all(|port| port.name != **name));
        let Some(unknown) = axes.chain(ports).next() else { return Ok(()) };
        let all = Vec::from_iter(inputs.iter().map(Port::to_string)).join("; ");
        Err(format!("no input or axis is named {unknown:?}. The inputs are {all}").into())
    }

    fn run(&self, out: &mut impl Write) -> Outcome {
        let device = self
            .threads
            .into_iter()
            .fold(Device::builder(), |builder, threads| builder.threads(threads))
            .build()?;
        let milliseconds = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
        let start = Instant::now();
        let session = Session::builder().device(&device).load(&self.model)?;
        let loading = milliseconds(start);

        self.check_names(session.inputs())?;
        let arrays =
            session.inputs().iter().map(|port| self.made_up(port)).collect::<Outcome<Vec<_>>>()?;
        let inputs = Vec::from_iter(
            session.inputs().iter().zip(&arrays).map(|(port, it)| (port.name.as_str(), it.view())),
        );
        inputs.iter().try_for_each(|(name, it)| {
            writeln!(out, "{}: {} {:?}", name.escape_debug(), it.dtype(), it.shape())
        })?;
        let timed = |_| {
            let start = Instant::now();
            session.run(&inputs).map(|_| milliseconds(start))
        };
        let (first, mut times) =
            (timed(0)?, (0..self.runs.get()).map(timed).collect::<Result<Vec<_>, _>>()?);
        times.sort_by(f64::total_cmp);
        writeln!(
            out,
            "{} threads: loading {loading:.1} ms, first run {first:.3} ms",
            device.parallelism()
        )?;
        writeln!(
            out,
            "{} more runs: median {:.3} ms, least {:.3} ms\n",
            times.len(),
            times[times.len() / 2],
            times[0]
        )?;

        let trace = Trace::new();
        session.run_with(&inputs, &RunOptions::new().trace(&trace))?;
        writeln!(out, "{trace}")?;
        let Some(path) = &self.trace else { return Ok(()) };
        let written = File::create(path)
            .map(BufWriter::new)
            .and_then(|mut file| trace.write_chrome(&mut file).and_then(|()| file.flush()));
        Ok(written.map_err(|error| format!("{path:?}: {error}"))?)
    }
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Inspect { model } => inspect(model, &mut stdout()),
        Command::Time(timing) => timing.run(&mut stdout()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
