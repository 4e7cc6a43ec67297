//! The matmul race: checks each contestant's result, times them, and writes the table.

use anyhow::ensure;
use num_complex::{Complex32, Complex64};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use unsnag::Tensor;

use crate::peers::{Blas, Number, Operands};
use crate::race::{Contestant, median, speedup, take_turns};
use crate::shapes::{self, Shape, Type};
use crate::{Options, plot};

#[path = "../../support/probe.rs"]
mod probe;

pub struct Outcome {
    pub shape: Shape,
    /// Each contestant's name and GFLOP/s, ours first.
    pub speeds: Vec<(String, f64)>,
    pub share_of_peak: f64,
    /// Ours over the fastest peer's.
    pub ratio: f64,
}

pub fn race_all(options: &Options, threads: usize) -> anyhow::Result<()> {
    let libraries =
        options.blas.iter().map(|spec| Blas::load(spec)).collect::<Result<Vec<_>, _>>()?;
    let mut shapes = options.shapes.clone();
    if shapes.is_empty() {
        shapes = shapes::standard();
        shapes.extend(
            options.deepbench.as_deref().map(shapes::deepbench).transpose()?.unwrap_or_default(),
        );
    }

    println!("Threads: {threads}\n");
    let mut table = String::new();
    let mut write = |line: String| {
        println!("{line}");
        table += &(line + "\n");
    };
    let mut outcomes: Vec<Outcome> = Vec::new();
    for shape in shapes {
        let outcome = match shape.element {
            Type::F32 => race::<f32>(shape, &libraries, options, threads),
            Type::F64 => race::<f64>(shape, &libraries, options, threads),
            Type::C32 => race::<Complex32>(shape, &libraries, options, threads),
            Type::C64 => race::<Complex64>(shape, &libraries, options, threads),
        }?;
        let names: Vec<_> =
            outcomes.first().unwrap_or(&outcome).speeds.iter().map(|(name, _)| &**name).collect();
        if outcomes.is_empty() {
            write(format!("| GFLOP/s | {} | Of peak | Ratio |", names.join(" | ")));
            write(format!("|{}", "---|".repeat(names.len() + 3)));
        }
        let speed = |name: &&str| outcome.speeds.iter().find(|(other, _)| other == name);
        let cells: Vec<_> = names
            .iter()
            .map(|name| speed(name).map_or("".into(), |(_, speed)| format!("{speed:.0}")))
            .collect();
        write(format!(
            "| {shape} | {} | {:.0}% | {:.2} |",
            cells.join(" | "),
            100.0 * outcome.share_of_peak,
            outcome.ratio
        ));
        outcomes.push(outcome);
    }
    let ratios = || outcomes.iter().map(|outcome| outcome.ratio);
    let mean = (ratios().map(f64::ln).sum::<f64>() / outcomes.len() as f64).exp();
    write(format!(
        "\nGeometric mean of the ratios: {mean:.2}. Lowest: {:.2}.\n",
        ratios().fold(f64::MAX, f64::min)
    ));

    if let Some(directory) = &options.out {
        std::fs::create_dir_all(directory)?;
        std::fs::write(directory.join(format!("matmul-{threads}.md")), table)?;
        plot::draw(&directory.join(format!("matmul-{threads}.svg")), &outcomes, threads)?;
    }
    Ok(())
}

fn race<T: Number>(
    shape: Shape,
    libraries: &[Blas],
    options: &Options,
    threads: usize,
) -> anyhow::Result<Outcome> {
    let Shape { m, n, k, .. } = shape;
    let mut random = SmallRng::seed_from_u64(1);
    let mut draw = |len| {
        Tensor::from_fn(&[len], |_| {
            T::new(random.random_range(-1.0..1.0), random.random_range(-1.0..1.0))
        })
    };
    let (a, b, mut c) = (draw(m * k)?, draw(k * n)?, draw(m * n)?);
    let operands =
        Operands { shape, a: a.as_slice(), b: b.as_slice(), c: c.as_mut_slice().as_mut_ptr() };

    let mut contestants = operands.contestants(libraries, threads);
    contestants.retain(|it| {
        it.name == "unsnag" || options.peers.is_empty() || options.peers.contains(&it.name)
    });
    for contestant in &mut contestants {
        check(operands, contestant)?;
    }
    let double = matches!(shape.element, Type::F64 | Type::C64);
    let probe_flops = probe::flops(threads) / if double { 2.0 } else { 1.0 };
    let run = Box::new(|calls| probe::run(unsnag::Pool::global(), calls));
    contestants.push(Contestant { name: "probe".into(), run });

    let mut seconds = take_turns(&mut contestants, options.rounds);
    let probe = seconds.pop().expect("the probe ran last");
    let speed = |(it, seconds): (&Contestant, &Vec<f64>)| {
        (it.name.clone(), shape.flops() / median(seconds.clone()) / 1e9)
    };
    Ok(Outcome {
        shape,
        speeds: contestants.iter().zip(&seconds).map(speed).collect(),
        share_of_peak: speedup(&seconds[0], &probe) * shape.flops() / probe_flops,
        ratio: seconds[1..]
            .iter()
            .map(|theirs| speedup(&seconds[0], theirs))
            .fold(f64::INFINITY, f64::min),
    })
}

/// Compares `C · x` with `A · (B · x)` in f64 for a random `x`, which involves every element of C.
fn check<T: Number>(
    operands: Operands<'_, T>,
    contestant: &mut Contestant<'_>,
) -> anyhow::Result<()> {
    let Operands { shape, a, b, c } = operands;
    let (Shape { m, n, k, .. }, [a_strides, b_strides]) = (shape, shape.strides());
    // SAFETY: it is the whole output, and no contestant runs while a slice is in use.
    let output = || unsafe { std::slice::from_raw_parts_mut(c, m * n) };
    output().fill(T::new(1e6, 1e6));
    (contestant.run)(1);

    let times = |matrix: &[T], rows: usize, [row, column]: [usize; 2], x: &[Complex64]| {
        let mut y = vec![Complex64::ZERO; rows];
        let mut add = |i: usize, j: usize| y[i] += matrix[i * row + j * column].widen() * x[j];
        // In the order of memory.
        match column {
            1 => (0..rows).for_each(|i| (0..x.len()).for_each(|j| add(i, j))),
            _ => (0..x.len()).for_each(|j| (0..rows).for_each(|i| add(i, j))),
        }
        y
    };
    let mut random = SmallRng::seed_from_u64(2);
    let x: Vec<Complex64> =
        (0..n).map(|_| if random.random() { 1.0 } else { -1.0 }.into()).collect();
    let (got, wanted) =
        (times(output(), m, [n, 1], &x), times(a, m, a_strides, &times(b, k, b_strides, &x)));
    let epsilon = if matches!(shape.element, Type::F64 | Type::C64) {
        f64::EPSILON
    } else {
        f32::EPSILON.into()
    };
    // Rounding errors add up like a random walk, over terms of a sum that is itself one.
    let allowed = 4.0 * epsilon * (k + 8) as f64 * (n as f64).sqrt();
    let is_right = got.iter().zip(&wanted).all(|(got, wanted)| (got - wanted).norm() <= allowed);
    ensure!(is_right, "{} is wrong on {shape}", contestant.name);
    Ok(())
}
