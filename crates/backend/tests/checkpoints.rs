//! Saving and loading.

use serde_json::json;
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

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A file of tensors, each with its name, dtype, shape and bytes.
fn file_of(tensors: &[(&str, &str, &[usize], &[u8])]) -> Vec<u8> {
    let (mut header, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        data.extend(bytes);
    }
    file(&header.to_string(), &data)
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
        (one("w", "I8", "[1]", 1), r#"tensor "w" has dtype I8, not F32"#),
        (one("w", "F32", "[4611686018427387905]", 4), "not a whole safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0".into(), "a Git LFS pointer"),
        ("\u{feff}\r\n<!doctype html><html>".into(), "an HTML page"),
        (b"PK\x03\x04\0\0\0\0\0\0archive/data.pkl".into(), "a zip archive, as PyTorch"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9".into(), "a pickle"),
        (br#"{"architectures": []}"#.into(), "it is JSON, but no index of shards"),
        (br#"{"weight_map": {"w": "../w"}}"#.into(), "lies outside its folder"),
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

#[test]
fn narrow_floats_and_counts_are_read_beside_a_dtype_that_we_lack() -> Outcome {
    let path = tempfile::NamedTempFile::new().unwrap();
    let counter = ("bn.num_batches_tracked", "I64", &[][..], &1234_i64.to_le_bytes()[..]);
    let brain = ("w", "BF16", &[2][..], &[0xc0, 0x3f, 0x80, 0xff][..]);
    let tensors = [
        brain,
        counter,
        ("half", "F16", &[2], &[0x00, 0xc1, 0x01, 0x00]),
        ("new", "F8_E4M3FNUZ", &[3], &[1, 2, 3]),
        ("seed", "I64", &[], &16_777_217_i64.to_le_bytes()),
    ];
    std::fs::write(&path, file_of(&tensors)).unwrap();
    let file = Checkpoint::open(&path)?;
    assert!(file.names().eq(["bn.num_batches_tracked", "half", "new", "seed", "w"]));
    assert_eq!(file.tensor("w")?.as_slice(), [1.5, f32::NEG_INFINITY]);
    assert_eq!(file.tensor("half")?.as_slice(), [-2.5, 2f32.powi(-24)]);
    assert_eq!(file.tensor("bn.num_batches_tracked")?.as_slice(), [1234.0]);
    assert!(file.tensor("new").unwrap_err().to_string().contains("dtype F8_E4M3FNUZ"));
    assert!(file.tensor("seed").unwrap_err().to_string().contains("no f32 holds"));

    let (device, weights) = model("w", 2)?;
    std::fs::write(&path, file_of(&[brain, counter])).unwrap();
    device.load(&path)?;
    assert_eq!(weights.to_tensor()?, Tensor::from_vec(vec![1.5, f32::NEG_INFINITY], &[2])?);
    Ok(())
}

#[test]
fn shards_are_read_by_their_index() -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let [first, second, index] =
        ["one", "two", "index.json"].map(|name| directory.path().join(name));
    // Longer than the buffer that tensors are read through.
    let long: Vec<f32> = (0..40_000).map(|i| i as f32).collect();
    std::fs::write(&first, file_of(&[("w", "F32", &[long.len()], bytemuck::cast_slice(&long))]))
        .unwrap();
    let map = json!({"metadata": {"total_size": 1}, "weight_map": {"w": "one", "b": "two"}});
    std::fs::write(&index, format!("\u{feff}{map:#}\r\n")).unwrap();

    let (device, weights) = model("w", long.len())?;
    let bias = device.parameter("b", Tensor::zeros(&[1])?)?;
    assert!(matches!(device.load(&index), Err(Error::File { path, .. }) if path == second));
    std::fs::write(&second, file_of(&[])).unwrap();
    assert!(device.load(&index).unwrap_err().to_string().contains(r#"lacks tensor "b""#));
    std::fs::write(&second, file_of(&[("b", "F16", &[1], &[0x00, 0x3c])])).unwrap();
    device.load(&index)?;
    assert_eq!((weights.to_tensor()?.into_vec(), bias.to_tensor()?.into_vec()), (long, vec![1.0]));
    Ok(())
}

#[cfg(unix)]
mod special_files {
    use std::fs;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::path::Path;
    use std::process::Command;

    use super::*;

    fn make_fifo(path: &Path) {
        assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
    }

    #[test]
    fn save_follows_links_to_a_file_that_is_not_there_yet() -> Outcome {
        let (directory, (device, _weights)) = (tempfile::tempdir().unwrap(), model("w", 1)?);
        let at = |name: &str| directory.path().join(name);
        fs::create_dir(at("runs")).unwrap();
        symlink("runs/best", at("latest")).unwrap();
        symlink("seventh", at("runs/best")).unwrap();
        device.save(at("latest"))?;
        assert!(at("latest").is_symlink() && at("runs/best").is_symlink());
        assert_eq!(fs::metadata(at("runs/seventh")).unwrap().permissions().mode() & 0o111, 0);

        symlink("loop", at("loop")).unwrap();
        assert!(device.save(at("loop")).is_err() && at("loop").is_symlink());
        device.load(at("runs/seventh"))
    }

    #[test]
    fn pipe_is_loaded_from_and_never_replaced() -> Outcome {
        let (directory, (device, weights)) = (tempfile::tempdir().unwrap(), model("w", 1)?);
        let pipe = directory.path().join("pipe");
        make_fifo(&pipe);
        assert!(device.save(&pipe).unwrap_err().to_string().contains("a pipe or a device"));
        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
        std::thread::scope(|scope| {
            scope.spawn(|| fs::write(&pipe, file_of(&[("w", "F16", &[1], &[0x00, 0x3c])])));
            device.load(&pipe)
        })?;
        assert_eq!(weights.to_tensor()?.as_slice(), [1.0]);
        Ok(())
    }

    /// The system kills the child as its file passes the limit on size.
    #[cfg(target_os = "linux")]
    #[test]
    fn save_that_is_killed_leaves_the_old_file_and_no_other() {
        use std::os::unix::process::ExitStatusExt;

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("weights"), "old").unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--ignored", "save_past_the_limit"]).current_dir(&directory);
        assert_eq!(child.output().unwrap().status.signal(), Some(libc::SIGXFSZ));
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        assert_eq!(fs::read(directory.path().join("weights")).unwrap(), b"old");
    }

    #[test]
    #[ignore = "run in a child by the test above"]
    fn save_past_the_limit() -> Outcome {
        for (resource, bytes) in [(libc::RLIMIT_FSIZE, 1000), (libc::RLIMIT_CORE, 0)] {
            // SAFETY: `setrlimit` only reads the limit, through a reference that lasts for the call.
            unsafe {
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes })
            };
        }
        let (device, _weights) = model("w", 1000)?;
        device.save("weights")
    }
}
