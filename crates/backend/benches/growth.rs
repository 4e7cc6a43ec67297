//! Time and memory at a usual size and at ten times that.

use std::time::Instant;

use unsnag::{Conv, Einsum, EinsumSpec, Layout, Matmul, Padding, Pool, Serial, Tensor};
use unsnag_backend::{Device, Error, Graph, Optimizer};

const ROUNDS: usize = 5;

/// Sets up what is not measured, and gives what is.
type Job = fn(usize) -> Result<Box<dyn FnOnce() -> Result<(), Error> + Send>, Error>;

fn ones(shape: &[usize]) -> Result<Tensor<f32>, Error> {
    Ok(Tensor::from_fn(shape, |_| 1.0)?)
}

fn device() -> Result<Device, Error> {
    Device::builder().executor(Serial).build()
}

const JOBS: [(&str, usize, Job); 7] = [
    ("A matmul by 1024², rows", 1024, |rows| {
        let (a, b, mut out) = (ones(&[rows, 1024])?, ones(&[1024, 1024])?, ones(&[rows, 1024])?);
        Ok(Box::new(move || Ok(Matmul::new(&a, &b).run(&Serial, &mut out)?)))
    }),
    ("A 3×3 convolution of 64×56×56, images", 8, |batch| {
        let (images, filter) = (ones(&[batch, 64, 56, 56])?, ones(&[64, 64, 3, 3])?);
        let mut out = images.clone();
        Ok(Box::new(move || {
            Ok(Conv::new(&images, &filter).padding(Padding::SameUpper).run(&Serial, &mut out)?)
        }))
    }),
    ("Planning an einsum's ring, operands", 1600, |count| {
        let spec = EinsumSpec::new((0..count).map(|site| [site, (site + 1) % count]));
        let layouts = vec![Layout::row_major(&[16, 16])?; count];
        Ok(Box::new(move || Ok(Einsum::<f32>::builder(spec).plan(&layouts).map(drop)?)))
    }),
    ("Building, differentiating and compiling, layers", 10_000, |layers| {
        Ok(Box::new(move || {
            let (device, mut graph) = (device()?, Graph::new());
            let mut x = graph.input("x", &[4, 4])?;
            for layer in 0..layers {
                let weights =
                    graph.parameter(&device.parameter(&layer.to_string(), ones(&[4, 4])?)?);
                x = graph.matmul(x, weights).and_then(|x| graph.tanh(x))?;
            }
            let step = graph
                .sum(x, &[0, 1])
                .and_then(|loss| graph.minimize(loss, Optimizer::adam(0.1)))?;
            device.compile(&graph, &[step]).map(drop)
        }))
    }),
    ("The same for a tensor's rows, slices", 2000, |count| {
        Ok(Box::new(move || {
            let mut graph = Graph::new();
            let x = graph.input("x", &[count, 256])?;
            let rows = (0..count)
                .map(|row| graph.slice(x, 0, row..row + 1).and_then(|row| graph.tanh(row)));
            let rows = rows.collect::<Result<Vec<_>, _>>()?;
            let loss = graph.concat(&rows, 0).and_then(|all| graph.sum(all, &[0, 1]))?;
            let gradient = graph.gradients(loss, &[x])?;
            device()?.compile(&graph, &gradient).map(drop)
        }))
    }),
    ("Loading a checkpoint, tensors of 40 kB", 1000, |count| {
        let (device, file) = (device()?, tempfile::NamedTempFile::new().expect("a temporary file"));
        let parameters =
            (0..count).map(|name| device.parameter(&name.to_string(), ones(&[100, 100])?));
        let parameters = parameters.collect::<Result<Vec<_>, _>>()?;
        device.save(&file)?;
        Ok(Box::new(move || device.load(&file).map(|()| drop(parameters))))
    }),
    ("A scope, tasks", 100_000, |count| {
        let pool = Pool::builder().threads(1).build()?;
        Ok(Box::new(move || {
            pool.scope(|scope| (0..count).for_each(|_| scope.spawn(|_| ())));
            Ok(())
        }))
    }),
];

/// Milliseconds and the most MiB allocated, on a thread that has no scratch yet.
fn measure(job: Job, size: usize) -> [f64; 2] {
    let run = job(size).expect("it can be set up");
    let timed = || {
        let start = Instant::now();
        let bytes = allocation_counter::measure(|| run().expect("it runs")).bytes_max;
        [start.elapsed().as_secs_f64() * 1e3, bytes as f64 / f64::from(1 << 20)]
    };
    std::thread::spawn(timed).join().expect("it does not panic")
}

fn main() {
    println!(
        "| Job | Size | ms | MiB | Time at ten times | Memory at ten times |\n|---|---|---|---|---|---|"
    );
    for (name, size, job) in JOBS {
        let mut rounds = [(); ROUNDS].map(|()| [size, 10 * size].map(|size| measure(job, size)));
        rounds.sort_by(|[a, b], [c, d]| (b[0] / a[0]).total_cmp(&(d[0] / c[0])));
        let [[time, memory], [longer, larger]] = rounds[ROUNDS / 2];
        println!(
            "| {name} | {size} | {time:.0} | {memory:.1} | {:.1}× | {:.1}× |",
            longer / time,
            larger / memory
        );
    }
}
