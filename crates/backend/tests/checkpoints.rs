//! Saving and loading.

use unsnag::Tensor;
use unsnag_backend::{Checkpoint, Device, Error, Graph, Optimizer, Parameter, Plan};

type Outcome<T = ()> = Result<T, Error>;

fn model(name: &str, len: usize) -> Outcome<(Device, Parameter)> {
    let device = Device::builder().threads(1).build()?;
    let weights = device.parameter(name, Tensor::from_fn(&[len], |i| i as f32 - 0.5)?)?;
    Ok((device, weights))
}

fn training(device: &Device, weights: &Parameter) -> Outcome<Plan> {
    let mut graph = Graph::new();
    let w = graph.parameter(weights);
    let loss = graph.matmul(w, w)?;
    let step = graph.minimize(loss, Optimizer::adam(0.1))?;
    device.compile(&graph, &[step])
}

fn train(plan: &mut Plan, steps: usize) -> Outcome {
    (0..steps).try_for_each(|_| plan.run(&[]).map(drop))
}

#[test]
fn training_goes_on_from_a_file_with_the_same_bits() -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let [untrained, halfway] = ["untrained", "halfway"].map(|name| directory.path().join(name));
    let (device, weights) = model("w", 3)?;
    device.save(&untrained)?;
    let mut plan = training(&device, &weights)?;
    train(&mut plan, 4)?;
    device.save(&halfway)?;
    train(&mut plan, 4)?;
    let wanted = weights.to_tensor()?;
    assert_eq!(Checkpoint::open(&halfway)?.tensor("w.adam.steps")?.as_slice(), [4.0]);

    let (other, resumed) = model("w", 3)?;
    other.load(&halfway)?;
    train(&mut training(&other, &resumed)?, 4)?;
    assert_eq!(resumed.to_tensor()?, wanted);

    device.load(&untrained)?;
    train(&mut plan, 8)?;
    assert_eq!(weights.to_tensor()?, wanted, "a file with no state starts the optimizer afresh");
    Ok(())
}

#[test]
fn wrong_files_are_named_and_change_nothing() -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("weights.safetensors");
    let (device, weights) = model("w", 1)?;
    let file = |header: &str, data: &[u8]| {
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
    };
    let one = |name: &str, dtype: &str, shape: &str, len: usize| {
        file(
            &format!(
                r#"{{"{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,{len}]}}}}"#
            ),
            &vec![0; len],
        )
    };
    let twice = r#"{"w":{"dtype":"I32","shape":[1],"data_offsets":[0,4]},
        "\u0077":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    let cases = [
        (file(twice, &[0; 4]), r#"it names "w" twice"#),
        (one("v", "F32", "[1]", 4), r#"it has tensor "v", but the device has no such parameter"#),
        (file("{}", &[]), r#"it has no tensor named "w""#),
        (one("w", "F32", "[2]", 8), r#"tensor "w" has shape [2], but the parameter has [1]"#),
        (one("w", "F16", "[1]", 2), r#"tensor "w" has dtype F16, not F32"#),
        (one("w", "F32", "[1]", 3), "not a whole safetensors file"),
        (one("w.adam.mean", "F32", "[1]", 4), r#"it has no tensor named "w""#),
        (Vec::new(), "not a whole safetensors file"),
    ];
    for (bytes, cause) in cases {
        std::fs::write(&path, bytes).unwrap();
        let message = device.load(&path).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("weights.safetensors"), "{message}");
        assert_eq!(weights.to_tensor()?.as_slice(), [-0.5]);
    }
    assert!(matches!(device.save(directory.path()), Err(Error::File { .. })));
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
    device.save(&path)?;
    assert!(Checkpoint::open(&path)?.tensor("w.adam.mean").is_err(), "a refused file made state");
    for name in ["w.adam.mean", "__metadata__"] {
        assert!(matches!(device.parameter(name, Tensor::zeros(&[1])?), Err(Error::Misuse(_))));
    }
    Ok(())
}

/// It was written by the first release, after four steps, and must never be written again.
#[test]
fn file_of_the_first_release_opens_whole() -> Outcome {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/adam.safetensors");
    let (device, weights) = model("w", 3)?;
    device.load(path)?;
    let (fresh, wanted) = model("w", 3)?;
    train(&mut training(&fresh, &wanted)?, 8)?;
    train(&mut training(&device, &weights)?, 4)?;
    let (got, wanted) = (weights.to_tensor()?, wanted.to_tensor()?);
    assert!(got.view().iter().zip(wanted.as_slice()).all(|(a, b)| (a - b).abs() < 1e-6), "{got:?}");

    let again = tempfile::NamedTempFile::new().unwrap();
    device.load(path)?;
    device.save(&again)?;
    assert_eq!(std::fs::read(again).unwrap(), std::fs::read(path).unwrap());
    Ok(())
}

#[cfg(unix)]
#[test]
fn save_writes_through_a_link_and_a_missing_file_says_so() -> Outcome {
    let (directory, (device, _weights)) = (tempfile::tempdir().unwrap(), model("w", 1)?);
    let [target, link] = ["target", "latest"].map(|name| directory.path().join(name));
    let missing = device.load(&target);
    assert!(matches!(missing, Err(Error::File { kind: std::io::ErrorKind::NotFound, .. })));
    std::fs::write(&target, "").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    device.save(&link)?;
    device.load(&target)
}
