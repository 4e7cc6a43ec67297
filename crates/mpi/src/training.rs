//! The loop of steps, with its all-reduce and its checkpoints.

use std::io::Write;
use std::time::Instant;

use anyhow::ensure;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::json;
use unsnag::Tensor;
use unsnag_backend::Device;
use unsnag_workloads::{Network, Weights, check_loss};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::workload::Workload;
use crate::{Options, log};

/// The `mpi` crate has no all-reduce in place, so one piece at a time goes through a buffer.
const PIECE: usize = 1 << 18;

pub fn train(options: &Options, world: &SimpleCommunicator) -> anyhow::Result<()> {
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let device = Device::builder().build()?;
    let (process, threads) = (std::process::id(), device.parallelism());
    log(format!("rank {rank} is process {process}, on {threads} threads"));
    let mut weights = Weights::new(&device, options.seed);
    let mut workload = Workload::new(options, &mut weights, [rank, ranks])?;

    // Each loss is weighted by its share of the batch, so that the sum over the ranks is the mean.
    let Workload { network: Network { graph, loss, .. }, optimizer, batch, own, .. } =
        &mut workload;
    let share = graph.constant(Tensor::from_vec(vec![own.len() as f32 / *batch as f32], &[])?);
    let loss = graph.multiply(*loss, share)?;
    let step = graph.minimize(loss, optimizer.expose_gradients())?;
    let mut plan = device.compile(graph, &[step])?;

    // A parameter, so that it is saved with the weights, whole or not at all.
    let counter = device.parameter("steps", Tensor::zeros(&[])?)?;
    if let Some(path) = options.checkpoint.as_ref().filter(|path| path.exists()) {
        device.load(path)?;
    }
    let (first, last) = (counter.to_tensor()?.as_slice()[0] as u32, options.steps);
    ensure!(first <= last, "the checkpoint is at step {first}, past --steps {last}");
    ensure!(
        all_agree(world, first.into()) && all_agree(world, weights.checksum()?),
        "the ranks start differently; each needs the same flags, and must see the same checkpoint"
    );
    let save = |steps: u32| match &options.checkpoint {
        Some(path) if rank == 0 => counter
            .set(&Tensor::from_vec(vec![steps as f32], &[])?)
            .and_then(|()| device.save(path)),
        _ => Ok(()),
    };
    // Before any step, so that a wrong path costs no work.
    save(first)?;

    let (mut buffer, mut times) = (vec![0.0; PIECE], Vec::new());
    let (mut bytes, mut loss) = (0, [f32::NAN]);
    let mut add_up = |values: &mut [f32]| {
        for piece in values.chunks_mut(PIECE) {
            let own = &mut buffer[..piece.len()];
            own.copy_from_slice(piece);
            world.all_reduce_into(own, piece, SystemOperation::sum());
        }
    };
    for step in first + 1..=last {
        let (start, seed) = (Instant::now(), xxh3_64_with_seed(&step.to_le_bytes(), options.seed));
        workload.feed(&mut plan, SmallRng::seed_from_u64(seed))?;
        let outputs = plan.run_with_gradients(&[], |gradients| {
            bytes = gradients.iter().map(|(_, gradient)| size_of_val(*gradient)).sum();
            gradients.iter_mut().for_each(|(_, gradient)| add_up(gradient));
            anyhow::Ok(())
        })?;
        loss = [outputs[0].iter().sum()];
        add_up(&mut loss);
        check_loss(loss[0], step as usize)?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        if step % options.save_every == 0 || step == last {
            save(step)?;
        }
    }

    let checksum = weights.checksum()?;
    let are_same = all_agree(world, checksum);
    ensure!(are_same, "the ranks' weights differ; either all of their CPUs need FMA, or none");
    if rank == 0 {
        times.sort_by(f64::total_cmp);
        let summary = json!({
            "ranks": ranks,
            "resumed_at": first,
            "steps": last,
            "last_loss": loss[0],
            "step_ms_median": times.get(times.len() / 2),
            "gradient_bytes": bytes,
            "flops_per_rank": workload.network.flops_per_step,
            "weights_checksum": format!("{checksum:016x}"),
        });
        writeln!(std::io::stdout(), "{summary}")?;
    }
    Ok(())
}

fn all_agree(world: &SimpleCommunicator, own: u64) -> bool {
    let mut all = vec![0u64; world.size() as usize];
    world.all_gather_into(&own, &mut all[..]);
    all.iter().all(|&other| other == own)
}
