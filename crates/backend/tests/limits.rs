//! Graphs and files at and past the limits, and memory that grows only with the job.

use unsnag::{Padding, Serial, Tensor};
use unsnag_backend::{Checkpoint, Device, Error, Graph, Optimizer, Window};

type Outcome = Result<(), Error>;

fn device() -> Device {
    Device::builder().executor(Serial).build().unwrap()
}

#[test]
fn graph_past_its_limit_is_refused_and_stays_usable() -> Outcome {
    let mut graph = Graph::new();
    let x = graph.input("x", &[])?;
    (1..1 << 22).try_for_each(|_| graph.relu(x).map(drop))?;
    assert!(graph.relu(x).unwrap_err().to_string().contains("limit of 4194304 nodes"));
    assert!(graph.input("y", &[]).is_err() && device().compile(&graph, &[x]).is_ok());
    Ok(())
}

#[test]
fn gradient_of_many_slices_takes_memory_in_proportion() -> Outcome {
    const ROWS: usize = 2000;
    let mut graph = Graph::new();
    let x = graph.input("x", &[ROWS, 256])?;
    let rows = (0..2 * ROWS).map(|row| graph.slice(x, 0, row / 2..row / 2 + 1));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    let loss = graph.concat(&rows, 0).and_then(|all| graph.sum(all, &[0, 1]))?;
    let gradient = graph.gradients(loss, &[x])?;
    let mut plan = device().compile(&graph, &gradient)?;
    assert!(plan.memory().arena < 8 * ROWS * 256 * size_of::<f32>(), "{plan:?}");
    assert!(
        plan.run(&[(x, Tensor::zeros(&[ROWS, 256])?.view())])?[0].iter().all(|slope| slope == 2.0)
    );
    Ok(())
}

#[test]
fn convolutions_share_one_copy_of_their_filter() -> Outcome {
    let mut graph = Graph::new();
    let (mut x, filter) = (graph.input("x", &[1, 64, 4])?, graph.input("filter", &[64, 64, 3])?);
    for _ in 0..100 {
        x = graph.conv(x, filter, &Window::new().padding(Padding::Causal))?;
    }
    assert!(device().estimate(&graph, &[x])?.arena < 3 * 64 * 64 * 3 * size_of::<f32>());
    Ok(())
}

#[test]
fn refused_plan_leaves_no_state_behind() -> Outcome {
    let device = Device::builder().executor(Serial).memory_limit(14 << 20).build()?;
    let weights = device.parameter("w", Tensor::zeros(&[1 << 20])?)?;
    let mut graph = Graph::new();
    let w = graph.parameter(&weights);
    let loss = graph.matmul(w, w)?;
    let [plain, adam] =
        [Optimizer::sgd(0.1), Optimizer::adam(0.1)].map(|it| graph.minimize(loss, it));
    assert!(matches!(device.compile(&graph, &[adam?]), Err(Error::MemoryLimit { .. })));
    device.compile(&graph, &[plain?])?;

    let file = tempfile::NamedTempFile::new().unwrap();
    device.save(&file)?;
    assert!(Checkpoint::open(&file)?.tensor("w.adam.mean").is_err());
    Ok(())
}

#[test]
fn file_that_could_not_be_read_again_is_not_written() -> Outcome {
    let (device, file) = (device(), tempfile::NamedTempFile::new().unwrap());
    device.save(&file)?;
    // Each takes six bytes in JSON.
    let _named = device.parameter(&"\u{1}".repeat(17_000_000), Tensor::zeros(&[])?)?;
    assert!(device.save(&file).unwrap_err().to_string().contains("limit of 100 MB"));
    Checkpoint::open(&file).map(drop)
}

#[test]
fn huge_file_of_another_kind_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "some other format").unwrap();
    file.as_file().set_len(1 << 36).unwrap();
    assert!(Checkpoint::open(&file).unwrap_err().to_string().contains("not a whole safetensors"));
}
