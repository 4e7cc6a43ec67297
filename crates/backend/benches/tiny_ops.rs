//! What the backend itself costs for each op, on graphs of ops that do next to nothing.

use std::time::{Duration, Instant};

use unsnag::View;
use unsnag_backend::{Device, Error, Graph, Value};

type Op = fn(&mut Graph, Value, Value) -> Result<Value, Error>;

const OPS: [Op; 4] = [Graph::add, |graph, x, _| graph.tanh(x), Graph::multiply, Graph::matmul];

fn median<T>(mut run: impl FnMut() -> Result<T, Error>) -> Result<Duration, Error> {
    let time = |_| {
        let start = Instant::now();
        run().map(|_| start.elapsed())
    };
    let mut times = (0..9).map(time).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    Ok(times[4])
}

fn main() -> Result<(), Error> {
    let device = Device::builder().threads(2).build()?;
    println!("| Graph of 4×4 ops | Ops | Compile, ms | Run, ns an op |\n|---|---|---|---|");
    for (name, is_chain) in [("A chain", true), ("Side by side", false)] {
        for len in [10_000, 100_000] {
            let mut graph = Graph::new();
            let input = graph.input("x", &[4, 4])?;
            let mut values = vec![input];
            for op in OPS.iter().cycle().take(len) {
                values.push(op(
                    &mut graph,
                    values[if is_chain { values.len() - 1 } else { 0 }],
                    input,
                )?);
            }
            let outputs = &values[if is_chain { len } else { 1 }..];
            let compiling = median(|| device.compile(&graph, outputs))?;
            let (mut plan, inputs) =
                (device.compile(&graph, outputs)?, [(input, View::new(&[0.25; 16], &[4, 4])?)]);
            let running = median(|| plan.run(&inputs).map(drop))?;
            println!(
                "| {name} | {len} | {:.1} | {} |",
                compiling.as_secs_f64() * 1e3,
                running.as_nanos() / len as u128
            );
        }
    }
    Ok(())
}
