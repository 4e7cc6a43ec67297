//! Plans that would pass the limit, against the same plans with none.

use unsnag::{Padding, Serial};
use unsnag_backend::{
    Device, Error, Graph, Memory, Optimizer, Parameter, Value, Window, Workspace,
};

use crate::{Outcome, random};

const SHAPE: [usize; 4] = [2, 8, 24, 24];

/// Layers that each take some of the results before them, mostly the latest, and a loss.
fn network(
    device: &Device,
    seed: u64,
    layers: usize,
) -> Outcome<(Graph, [Value; 2], Vec<Parameter>)> {
    let (mut graph, mut dice, mut parameters) =
        (Graph::new(), fastrand::Rng::with_seed(seed), Vec::new());
    let (mut values, same) =
        (vec![graph.input("x", &SHAPE)?], Window::new().padding(Padding::SameUpper));
    for layer in 0..layers {
        let (x, other) = (values[layer], values[layer.saturating_sub(dice.usize(..5))]);
        let mut conv = |graph: &mut Graph, x: Value| {
            let filter = random(&[8, graph.shape(x)?[1], 3, 3], 0.2, layer as u64);
            parameters.push(device.parameter(&layer.to_string(), filter)?);
            let filter = graph.parameter(&parameters[parameters.len() - 1]);
            graph.conv(x, filter, &same)
        };
        values.push(match if layer == 0 { 0 } else { dice.usize(..7) } {
            0 => conv(&mut graph, x).and_then(|it| graph.relu(it)),
            1 => conv(&mut graph, x).and_then(|it| graph.add(it, other)),
            2 => graph.concat(&[x, other], 1).and_then(|it| conv(&mut graph, it)),
            3 => graph.tanh(other).and_then(|it| graph.multiply(x, it)),
            4 => graph.max_pool(x, &[3, 3], &same),
            5 => graph.softmax(x, 1).and_then(|it| graph.add(it, other)),
            _ => graph.gelu(x),
        }?);
    }
    let loss = graph.tanh(values[layers]).and_then(|it| graph.mean(it, &[0, 1, 2, 3]))?;
    Ok((graph, [values[0], loss], parameters))
}

/// The bits of two losses, of any gradients that the host sees, and of the weights after them.
fn train(seed: u64, limit: usize) -> Outcome<(Vec<u32>, Memory)> {
    let device = Device::builder().threads(2).memory_limit(limit).build()?;
    let (mut graph, [x, loss], parameters) = network(&device, seed, 40)?;
    let (sgd, exposes) = (Optimizer::sgd(0.1), seed % 4 == 3);
    let optimizer = [
        sgd,
        Optimizer::adam(0.01),
        Optimizer::momentum(0.1, 0.9).clip_norm(0.01),
        sgd.expose_gradients(),
    ];
    let step = graph.minimize(loss, optimizer[seed as usize % 4])?;
    let (estimate, mut plan) =
        (device.estimate(&graph, &[step])?, device.compile(&graph, &[step])?);
    assert!(estimate == plan.memory() && device.memory_in_use()? <= limit);
    let (mut seen, data) = (Vec::<f32>::new(), random(&SHAPE, 1.0, seed));
    for _ in 0..2 {
        let outputs = match exposes {
            true => plan.run_with_gradients(&[(x, data.view())], |all| {
                all.iter().for_each(|(_, gradient)| seen.extend(&**gradient));
                Outcome::Ok(())
            }),
            false => plan.run(&[(x, data.view())]),
        }?;
        seen.extend(outputs[0].iter());
    }
    parameters.iter().for_each(|it| seen.extend(it.to_tensor().unwrap().as_slice()));
    Ok((seen.into_iter().map(f32::to_bits).collect(), estimate))
}

#[test]
fn random_networks_fit_half_their_arena_with_the_same_bits() -> Outcome {
    for seed in 0..24 {
        let (wanted, plain) = train(seed, usize::MAX)?;
        assert_eq!((plain.repeated_percent, train(seed, plain.total())?.1), (0, plain));
        for tenths in 1..10 {
            match train(seed, plain.total() - plain.arena * tenths / 10) {
                Ok((got, memory)) => {
                    assert!(got == wanted && memory.repeated_percent <= 200, "{seed}, {tenths}")
                }
                Err(error) => assert!(
                    tenths > 5 && matches!(error, Error::MemoryLimit { .. }),
                    "{seed}, {tenths}: {error}"
                ),
            }
        }
    }
    Ok(())
}

#[test]
fn deep_network_fits_a_sixth_of_its_arena_for_less_than_half_as_much_work_again() -> Outcome {
    let memory = |limit: usize| {
        let device = Device::builder().executor(Serial).memory_limit(limit).build()?;
        let (mut graph, [_, loss], _parameters) = network(&device, 0, 2000)?;
        let step = graph.minimize(loss, Optimizer::sgd(0.1))?;
        device.estimate(&graph, &[step])
    };
    let plain = memory(usize::MAX)?;
    let tight = memory(plain.total() - plain.arena * 17 / 20)?;
    assert!(
        tight.arena < plain.arena * 3 / 20 && tight.repeated_percent < 50,
        "{tight:?} from {plain:?}"
    );
    Ok(())
}

#[test]
fn shared_plan_with_many_branches_takes_them_in_turn() -> Outcome {
    let (mut graph, data) = (Graph::new(), random(&[200, 200], 1.0, 0));
    let (x, mut totals) = (graph.input("x", &[200, 200])?, Vec::new());
    for row in 0..30 {
        let moved = graph.slice(x, 0, row..row + 1).and_then(|it| graph.add(x, it))?;
        totals.push(graph.tanh(moved).and_then(|it| graph.sum(it, &[0]))?);
    }
    let run = |limit: usize| -> Outcome<Vec<u8>> {
        let plan = Device::builder()
            .executor(Serial)
            .memory_limit(limit)
            .build()?
            .compile_shared(&graph, &totals)?;
        let outputs = plan.run(&mut Workspace::new(), &[(x, data.view().into())])?;
        Ok(outputs.iter().flat_map(|it| it.as_bytes().to_vec()).collect())
    };
    assert!(run(1 << 20)? == run(usize::MAX)?);
    Ok(())
}

#[test]
fn shared_plan_leaves_room_for_its_outputs_and_reuses_a_workspace() -> Outcome {
    const BYTES: usize = 4 << 16;
    let (mut graph, data) = (Graph::new(), random(&[BYTES / 4], 1.0, 0));
    let mut all = vec![graph.input("x", &[BYTES / 4])?];
    for layer in 0..12 {
        all.push(graph.tanh(all[layer])?);
    }
    let total = all.iter().rev().try_fold(all[0], |total, &it| graph.add(total, it))?;
    for halves in 16..32 {
        let device = Device::builder().executor(Serial).memory_limit(halves * BYTES / 2).build()?;
        let (plan, mut workspace) = (device.compile_shared(&graph, &[total])?, Workspace::new());
        plan.run(&mut workspace, &[(all[0], data.view().into())])?;
        let memory = plan.memory();
        drop(plan);
        assert_eq!(device.compile_shared(&graph, &[total])?.memory(), memory);
    }
    Ok(())
}

#[test]
fn gradients_go_on_to_their_updates_whatever_lies_between() -> Outcome {
    const BYTES: usize = 4 * 256 * 256;
    let device = Device::builder().executor(Serial).memory_limit((3 * 32 + 20) * BYTES).build()?;
    let mut graph = Graph::new();
    let mut x = graph.input("x", &[256, 256])?;
    for layer in 0..32 {
        let weights =
            graph.parameter(&device.parameter(&layer.to_string(), random(&[256, 256], 0.1, 0))?);
        let turned = graph.permute(weights, &[1, 0])?;
        x = graph.matmul(x, turned).and_then(|it| graph.relu(it))?;
    }
    let step =
        graph.mean(x, &[0, 1]).and_then(|loss| graph.minimize(loss, Optimizer::adam(0.1)))?;
    let memory = device.compile(&graph, &[step])?.memory();
    assert!((1..35).contains(&memory.repeated_percent), "{memory:?}");
    Ok(())
}
