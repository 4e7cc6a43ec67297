//! What every workload has: the common flags, parameters drawn from a seed, and the loop of steps.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::time::Instant;

use anyhow::{Context, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use unsnag::{Tensor, View};
use unsnag_backend::{Device, Graph, Parameter, Plan, Trace, Value};
use xxhash_rust::xxh3::Xxh3;

use crate::supervisor::{Event, Format, supervise};
use crate::threads::{self, Threads};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Decides the first weights and the data's order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Refuse a plan that needs more: bytes, or units such as 64MiB [default: the free memory]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    memory_limit: Option<u64>,
    /// Write a trace of the last step for Perfetto, and print its time by op
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print one JSON object in place of the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: threads::Options,
}

pub fn check_positive(flags: &[(&str, usize)]) -> anyhow::Result<()> {
    for (flag, value) in flags {
        ensure!(*value > 0, "--{flag} must be at least 1");
    }
    Ok(())
}

/// The system grants more memory than it has, and kills a process that uses it. So ask first.
pub fn free_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    Some(system.available_memory().min(limit)).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX)
}

/// Refuses weights that could not even be drawn. `bytes` is a float, since flags can be anything.
pub fn check_fits(bytes: f64) -> anyhow::Result<()> {
    let free = free_memory();
    ensure!(
        bytes <= free as f64,
        "the model is too large to allocate: it needs {:.1} GiB of memory, and {} is available",
        bytes / f64::from(1 << 30),
        indicatif::HumanBytes(free)
    );
    Ok(())
}

/// A workload's view of its run.
pub struct Run<'a> {
    pub device: &'a Device,
    pub random: SmallRng,
    pub memory_limit: usize,
    parameters: Vec<Parameter>,
    events: &'a Sender<Event>,
    /// The file is made before the first step, so that a wrong path costs no run.
    trace_file: Option<(PathBuf, File)>,
    trace: Option<Trace>,
}

pub fn run(
    options: Options,
    workload: impl FnOnce(&mut Run<'_>) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<ExitCode> {
    let format = if options.json { Format::Json } else { Format::Text };
    let memory_limit =
        options.memory_limit.unwrap_or_else(free_memory).try_into().unwrap_or(usize::MAX);
    let create = |path: PathBuf| {
        File::create(&path)
            .with_context(|| format!("cannot write {path:?}"))
            .map(|file| (path, file))
    };
    let (threads, trace_file) =
        (Threads::new(&options.threads, memory_limit)?, options.trace.map(create).transpose()?);
    supervise(threads, format, move |device, events| {
        let random = SmallRng::seed_from_u64(options.seed);
        workload(&mut Run {
            device,
            random,
            memory_limit,
            parameters: Vec::new(),
            events,
            trace_file,
            trace: None,
        })
    })
}

impl Run<'_> {
    pub fn tell(&self, event: Event) {
        // The supervisor stops listening only when the process is about to end.
        _ = self.events.send(event);
    }

    pub fn parameter(&mut self, name: &str, tensor: Tensor<f32>) -> anyhow::Result<Parameter> {
        let parameter = self.device.parameter(name, tensor)?;
        self.parameters.push(parameter.clone());
        Ok(parameter)
    }

    /// A parameter that is uniform between minus and plus `bound`.
    pub fn uniform(
        &mut self,
        name: &str,
        shape: &[usize],
        bound: f32,
    ) -> anyhow::Result<Parameter> {
        let tensor = Tensor::from_fn(shape, |_| bound * (2.0 * self.random.random::<f32>() - 1.0))?;
        self.parameter(name, tensor)
    }

    /// `x` times Xavier uniform weights, plus a bias.
    pub fn dense(
        &mut self,
        graph: &mut Graph,
        name: &str,
        x: Value,
        outputs: usize,
    ) -> anyhow::Result<Value> {
        let inputs = *graph.shape(x)?.last().expect("it has features");
        let weights = self.uniform(
            &format!("{name}.weights"),
            &[inputs, outputs],
            (6.0 / (inputs + outputs) as f32).sqrt(),
        )?;
        let bias = self.parameter(&format!("{name}.bias"), Tensor::zeros(&[outputs])?)?;
        let (weights, bias) = (graph.parameter(&weights), graph.parameter(&bias));
        let product = graph.matmul(x, weights)?;
        let sum = graph.add(product, bias)?;
        Ok(graph.name(sum, name)?)
    }

    /// Runs a plan, and traces it if this is the step for that.
    pub fn plan<'p>(
        &self,
        plan: &'p mut Plan,
        inputs: &[(Value, View<'_, f32>)],
    ) -> anyhow::Result<Vec<View<'p, f32>>> {
        Ok(match &self.trace {
            Some(trace) => plan.run_traced(inputs, trace),
            None => plan.run(inputs),
        }?)
    }

    /// Takes steps, each of which gives its loss, until there are enough or `is_done` says so.
    pub fn steps(
        &mut self,
        plan: Event,
        steps: usize,
        is_done: impl Fn() -> bool,
        mut step: impl FnMut(&mut Self) -> anyhow::Result<f32>,
    ) -> anyhow::Result<()> {
        self.tell(plan);
        for number in 1..=steps {
            let (start, is_last) = (Instant::now(), number == steps || is_done());
            self.trace = (is_last && self.trace_file.is_some()).then(Trace::new);
            let loss = step(self)?;
            ensure!(
                loss.is_finite(),
                "the loss is {loss} at step {number}; the training has diverged"
            );
            self.tell(Event::Step { loss, time: start.elapsed() });
            if is_last {
                break;
            }
        }
        if let Some((trace, (path, file))) = self.trace.take().zip(self.trace_file.take()) {
            let mut writer = BufWriter::new(file);
            trace
                .write_chrome(&mut writer)
                .and_then(|()| writer.flush())
                .with_context(|| format!("cannot write {path:?}"))?;
            self.tell(Event::Note(trace.to_string()));
        }
        Ok(())
    }

    pub fn finish(&self, accuracy: Option<f64>) -> anyhow::Result<()> {
        let mut hash = Xxh3::new();
        for parameter in &self.parameters {
            hash.update(bytemuck::cast_slice(parameter.get()?.as_slice()));
        }
        self.tell(Event::Finished { accuracy, weights_checksum: hash.digest() });
        Ok(())
    }
}

/// Fills each row along the last axis of a plan's input with zeros, but for a 1 at its class.
pub fn one_hot(input: &mut unsnag::ViewMut<'_, f32>, classes: impl Iterator<Item = usize>) {
    let len = input.shape()[input.shape().len() - 1];
    for (row, class) in
        input.as_mut_slice().expect("inputs are row-major").chunks_mut(len).zip(classes)
    {
        row.fill(0.0);
        row[class] = 1.0;
    }
}

#[cfg(test)]
impl Run<'_> {
    pub fn for_test(test: impl FnOnce(&mut Run<'_>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (device, events) =
            (&Device::builder().threads(2).build()?, &std::sync::mpsc::channel().0);
        let (random, parameters) = (SmallRng::seed_from_u64(0), Vec::new());
        test(&mut Run {
            device,
            random,
            memory_limit: usize::MAX,
            parameters,
            events,
            trace_file: None,
            trace: None,
        })
    }
}
