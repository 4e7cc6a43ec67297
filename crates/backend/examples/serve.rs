//! Serves inference from a single-threaded tokio runtime: one shared device, a deadline that cancels
//! a request, and a bound on the requests in flight. It prints the latencies that it sees.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use unsnag::{CancelToken, Pool, Tensor};
use unsnag_backend::{Device, Error, Graph, Parameter, Plan, Value};

const WIDTH: usize = 512;
const LAYERS: usize = 4;
const IN_FLIGHT: usize = 4;

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("too many requests are in flight")]
    Busy,
    #[error("the deadline has passed")]
    Late,
    #[error(transparent)]
    Failed(#[from] Error),
}

struct Server {
    device: Device,
    weights: Vec<Parameter>,
    /// Plans that no request is using, with the rows that each is for.
    idle: Mutex<Vec<(usize, Value, Plan)>>,
    /// Has a thread for each request in flight, so that a small one never queues behind a large one.
    callers: Pool,
    admission: Arc<Semaphore>,
    /// How many requests were stopped before their end.
    cancelled: AtomicUsize,
}

/// Dropping a task does not stop it, so this does: on a time-out, or when the client goes away.
struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Server {
    fn new() -> Result<Arc<Self>, Error> {
        let device = Device::builder().build()?;
        let layer = |index: usize| {
            let weights = Tensor::from_fn(&[WIDTH, WIDTH], |i| ((i + index) as f32).sin() / 16.0)?;
            device.parameter(&format!("layer{index}"), weights)
        };
        Ok(Arc::new(Self {
            weights: (0..LAYERS).map(layer).collect::<Result<_, _>>()?,
            device,
            idle: Mutex::default(),
            callers: Pool::builder().threads(IN_FLIGHT).name("requests").build()?,
            admission: Arc::new(Semaphore::new(IN_FLIGHT)),
            cancelled: AtomicUsize::new(0),
        }))
    }

    fn compile(&self, rows: usize) -> Result<(usize, Value, Plan), Error> {
        let mut graph = Graph::new();
        let input = graph.input("features", &[rows, WIDTH])?;
        let features = self.weights.iter().try_fold(input, |x, weights| {
            let weights = graph.parameter(weights);
            graph.matmul(x, weights).and_then(|x| graph.relu(x))
        })?;
        let scores = graph.mean(features, &[1])?;
        Ok((rows, input, self.device.compile(&graph, &[scores])?))
    }

    fn compute(&self, features: &Tensor<f32>) -> Result<Vec<f32>, Error> {
        let rows = features.shape()[0];
        let found = self.idle.lock().unwrap().extract_if(.., |plan| plan.0 == rows).next();
        let (_, input, mut plan) = found.map_or_else(|| self.compile(rows), Ok)?;
        let scores =
            plan.run(&[(input, features.view())]).and_then(|outputs| Ok(outputs[0].to_vec()?));
        self.cancelled.fetch_add((scores == Err(unsnag::Error::Cancelled.into())).into(), Relaxed);
        self.idle.lock().unwrap().push((rows, input, plan));
        scores
    }

    async fn infer(
        self: &Arc<Self>,
        features: Arc<Tensor<f32>>,
        deadline: Duration,
    ) -> Result<Vec<f32>, Refusal> {
        let permit = Arc::clone(&self.admission).try_acquire_owned().map_err(|_| Refusal::Busy)?;
        let (server, token) = (Arc::clone(self), CancelToken::new());
        let _cancel = CancelOnDrop(token.clone());
        let task = self.callers.spawn(move || {
            // Held until the work has really stopped, which may be after the deadline.
            let _permit = permit;
            unsnag::with_cancel(&token, || server.compute(&features))
        });
        Ok(timeout(deadline, task).await.map_err(|_| Refusal::Late)??)
    }
}

fn request(rows: usize) -> Arc<Tensor<f32>> {
    Arc::new(Tensor::from_fn(&[rows, WIDTH], |i| (i % 7) as f32).expect("it fits in memory"))
}

fn print_row(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, tail] = [50, 99].map(|share| times[times.len() * share / 100].as_secs_f64() * 1e3);
    println!("| {name} | {} | {median:.2} | {tail:.2} |", times.len());
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Refusal> {
    const PATIENCE: Duration = Duration::from_secs(60);
    const PAUSE: Duration = Duration::from_millis(2);
    let (server, small, large) = (Server::new()?, request(1), request(8192));
    let timed = async |features: &Arc<Tensor<f32>>| {
        let start = Instant::now();
        server.infer(Arc::clone(features), PATIENCE).await.map(|_| start.elapsed())
    };

    // Alone and under load in turns, since the machine's speed drifts.
    let [mut alone, mut beside, mut late, mut larges] = [const { Vec::new() }; 4];
    while beside.len() < 1000 {
        let is_running = std::cell::Cell::new(true);
        let load = async { (timed(&large).await, is_running.set(false)).0 };
        let probes = async {
            while is_running.get() {
                beside.push(timed(&small).await?);
                let start = Instant::now();
                sleep(PAUSE).await;
                late.push(start.elapsed().saturating_sub(PAUSE));
            }
            Ok(())
        };
        larges.push(tokio::try_join!(load, probes)?.0);
        while alone.len() < beside.len() {
            alone.push(timed(&small).await?);
            sleep(PAUSE).await;
        }
    }
    println!("| | Count | Median, ms | 99th percentile, ms |\n|---|---|---|---|");
    print_row("One row, alone", alone);
    print_row("One row, beside 8,192", beside);
    print_row("8,192 rows", larges);
    print_row("A timer's lateness, beside 8,192", late);

    let outcome = server.infer(large, Duration::from_millis(5)).await.map(drop);
    drop(server.admission.acquire_many(IN_FLIGHT as u32).await);
    println!("\n8,192 rows within 5 ms: {outcome:?}; {:?} stopped early", server.cancelled);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(120);

    #[tokio::test]
    async fn runtime_goes_on_while_requests_are_stuck_and_late_ones_are_cancelled() {
        let (server, features) = (Server::new().unwrap(), request(3));
        let infer = |deadline| server.infer(Arc::clone(&features), deadline);
        let wanted = infer(PATIENCE).await.unwrap();

        // No request can begin its work until this thread lets go.
        let (held, release) = (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
        let theirs = Arc::clone(&server);
        std::thread::spawn(move || (theirs.idle.lock(), held.0.send(()), release.1.recv()).1);
        held.1.recv().unwrap();
        for _ in 0..IN_FLIGHT {
            assert_eq!(infer(Duration::from_millis(5)).await, Err(Refusal::Late));
        }
        assert_eq!(infer(PATIENCE).await, Err(Refusal::Busy));

        drop(release.0);
        let all_stopped = timeout(PATIENCE, server.admission.acquire_many(IN_FLIGHT as u32)).await;
        drop(all_stopped.unwrap());
        assert_eq!(server.cancelled.load(Relaxed), IN_FLIGHT);
        assert_eq!(infer(PATIENCE).await, Ok(wanted));
    }
}
