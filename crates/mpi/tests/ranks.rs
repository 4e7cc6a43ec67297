//! Whole jobs under Open MPI's `mpirun`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use unsnag_backend::Checkpoint;

const WORKLOADS: [&str; 2] = [
    "mnist --layers 2 --width 9 --batch 17 --learning-rate 0.05",
    "wavenet --layers 2 --width 4 --batch 9 --length 3",
];
/// Of the distance that training has moved the weights.
const TOLERANCE: f64 = 1e-4;

fn job(ranks: usize, arguments: &str, checkpoint: &Path) -> Command {
    let mut command = Command::new("mpirun");
    command
        .envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")));
    // Jobs run side by side, on few cores.
    command.env("TMPDIR", checkpoint.ancestors().skip(1).find(|it| it.is_dir()).unwrap());
    let options = "--timeout 600 --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca btl self,vader";
    command.args(options.split(' ')).args(["-n", &ranks.to_string()]);
    command.arg(env!("CARGO_BIN_EXE_unsnag-mpi")).args(arguments.split(' '));
    command.arg("--checkpoint").arg(checkpoint).stdin(Stdio::null());
    command
}

/// The job itself fails unless all its ranks end with the same bits.
fn finish(ranks: usize, arguments: &str, checkpoint: &Path) -> Value {
    let output = job(ranks, arguments, checkpoint).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn distance(one: &Path, other: &Path) -> f64 {
    let (bytes, [one, other]) =
        (std::fs::read(one).unwrap(), [one, other].map(|it| Checkpoint::open(it).unwrap()));
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let squares = |name: &str| -> f64 {
        let [one, other] = [&one, &other].map(|file| file.tensor(name).unwrap().into_vec());
        one.iter().zip(other).map(|(one, other)| f64::from(one - other).powi(2)).sum()
    };
    let is_weight = |name: &&str| name.ends_with(".weights") || name.ends_with(".bias");
    file.names().into_iter().filter(is_weight).map(squares).sum::<f64>().sqrt()
}

#[test]
fn any_number_of_ranks_agrees_with_one() {
    for workload in WORKLOADS {
        let directory = tempfile::tempdir().unwrap();
        let train = |ranks: usize, steps: usize| {
            let path = directory.path().join(format!("{ranks}-{steps}"));
            assert_eq!(
                finish(ranks, &format!("{workload} --steps {steps}"), &path)["ranks"],
                ranks
            );
            path
        };
        let alone = train(1, 4);
        let moved = distance(&train(1, 0), &alone);
        for ranks in [2, 7] {
            let error = distance(&train(ranks, 4), &alone) / moved;
            println!("{workload}: {ranks} ranks differ from one by {error:.1e}");
            assert!(error < TOLERANCE);
        }
    }
}

#[test]
fn killed_rank_fails_the_job_and_a_restart_ends_as_an_unbroken_run() {
    for workload in WORKLOADS {
        let directory = tempfile::tempdir().unwrap();
        let [broken, unbroken] = ["broken", "unbroken"].map(|name| directory.path().join(name));
        let saved_steps = || {
            Checkpoint::open(&broken).map_or(0.0, |it| it.tensor("steps").unwrap().as_slice()[0])
        };

        let mut endless = job(2, &format!("{workload} --steps 10000000 --save-every 2"), &broken);
        let mut endless = endless.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(endless.stderr.take().unwrap()).lines().map(Result::unwrap);
        let process = |line: String| {
            Some(line.split_once("rank 1 is process ")?.1.split_once(',')?.0.to_owned())
        };
        let victim = log.find_map(process).unwrap();
        while saved_steps() == 0.0 {
            assert!(endless.try_wait().unwrap().is_none(), "the job ended by itself");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        assert!(Command::new("kill").args(["-KILL", &victim]).status().unwrap().success());
        assert!(log.collect::<String>().contains("signal 9"));
        assert!(!endless.wait().unwrap().success());

        let resumed_at = saved_steps();
        let arguments = format!("{workload} --steps {}", resumed_at + 3.0);
        assert_eq!(finish(2, &arguments, &broken)["resumed_at"], resumed_at as u64);
        assert_eq!(finish(2, &arguments, &unbroken)["resumed_at"], 0);
        assert!(std::fs::read(&broken).unwrap() == std::fs::read(&unbroken).unwrap());
    }
}

#[test]
fn mistakes_end_the_whole_job_and_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let (missing, garbled) = (directory.path().join("no/such"), directory.path().join("garbled"));
    std::fs::write(&garbled, "weights").unwrap();
    for (arguments, checkpoint, cause) in [
        ("mnist --batch 1", &missing, "too small for 2 ranks"),
        (WORKLOADS[1], &missing, "no/such"),
        (WORKLOADS[1], &garbled, "not a whole safetensors file"),
    ] {
        let output = job(2, arguments, checkpoint).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && log.contains(cause), "{log}");
    }
}
