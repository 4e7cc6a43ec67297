//! The binary, as a user runs it.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const SMALL: &str = "--layers 3 --width 37 --batch 29 --steps 3";

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unsnag-stress"));
    command.args(arguments.split_whitespace());
    command
}

fn json(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), stdout.len(), stderr.lines().count()), (Some(1), 0, 1), "{stderr}");
    assert!(stderr.contains(cause), "{stderr}");
}

fn idx(extents: &[u32], data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = [0, 0, 8, extents.len() as u8]
        .into_iter()
        .chain(extents.iter().flat_map(|n| n.to_be_bytes()));
    header.chain(data).collect()
}

fn images(count: u32) -> Vec<u8> {
    idx(&[count, 28, 28], (0..count * 784).map(|i| (i % 251) as u8))
}

fn labels(count: u32) -> Vec<u8> {
    idx(&[count], (0..count).map(|i| (i % 10) as u8))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn with_files<R>(files: &[(&str, Vec<u8>)], test: impl FnOnce(&mut Command) -> R) -> R {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    test(command(&format!("mnist {SMALL} --data")).arg(directory.path()))
}

const IMAGES: &str = "t10k-images-idx3-ubyte";
const LABELS: &str = "t10k-labels-idx1-ubyte";

#[test]
fn learns_its_own_digits_and_says_that_they_are() {
    let output = command("mnist --layers 2 --width 64 --steps 150 --learning-rate 0.1 --json")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("drawn"));
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    let number = |field: &str| summary[field].as_f64().unwrap();
    assert!(
        number("first_loss") > 2.0 && number("last_loss") < 0.5 && number("accuracy") > 0.85,
        "{summary}"
    );
    assert!(number("step_ms_best") <= number("step_ms_median") && number("gflops") > 0.0);
    assert_eq!(summary["steps"], 150);
}

#[test]
fn checksum_follows_the_seed_and_not_the_threads() {
    let checksum = |more: &str| {
        json(&mut command(&format!("mnist --layers 4 --width 203 --batch 131 --steps 3 {more}")))["weights_checksum"].clone()
    };
    let wanted = checksum("--threads 1");
    for more in ["--threads 2", "--threads 5", "--threads 48", "--threads 8 --pool classic"] {
        assert_eq!(checksum(more), wanted, "{more}");
    }
    assert_ne!(checksum("--seed 1"), wanted);
}

#[test]
fn variables_choose_the_instruction_set_and_the_threads() {
    let summary = json(
        command(&format!("mnist {SMALL}"))
            .env("UNSNAG_ISA", "portable")
            .env("UNSNAG_NUM_THREADS", "3"),
    );
    assert_eq!((&summary["isa"], &summary["threads"]), (&"portable".into(), &3.into()));
    assert_refused(command("mnist").env("UNSNAG_NUM_THREADS", "many"), "UNSNAG_NUM_THREADS");
}

#[test]
fn info_names_the_first_variable_that_is_set() {
    let info = |values: [&str; 3]| {
        let mut info = command("info");
        info.envs(
            ["UNSNAG", "RAYON", "OMP"].map(|it| format!("{it}_NUM_THREADS")).iter().zip(values),
        );
        info
    };
    let cpus = std::thread::available_parallelism().unwrap().get();
    for (values, threads, variable) in [
        (["3", "5", "junk"], 3, Some("UNSNAG_NUM_THREADS")),
        (["0", " 5 ", "7"], 5, Some("RAYON_NUM_THREADS")),
        (["", "0", "7,2"], 7, Some("OMP_NUM_THREADS")),
        (["", "", "0"], cpus, None),
    ] {
        let found = json(&mut info(values));
        assert_eq!((&found["threads"], found["variable"].as_str()), (&threads.into(), variable));
    }
    let text = String::from_utf8(info(["", "5", ""]).output().unwrap().stdout).unwrap();
    assert!(text.contains("5, from RAYON_NUM_THREADS"), "{text}");
    assert_refused(&mut info(["", "-1", "2"]), "RAYON_NUM_THREADS is \"-1\"");
    assert_refused(&mut info(["", "", "5000"]), "OMP_NUM_THREADS is 5000");
}

#[test]
fn files_give_the_same_result_however_they_are_named_or_packed() {
    let checksum = |files: &[(&str, Vec<u8>)]| with_files(files, json)["weights_checksum"].clone();
    let wanted = checksum(&[(IMAGES, images(50)), (LABELS, labels(50))]);
    let packed =
        [("t10k-images.idx3-ubyte.gz", gzip(&images(50))), ("t10k-labels.idx1-ubyte", labels(50))];
    assert_eq!(checksum(&packed), wanted);
    let misnamed = [
        ("train-images-idx3-ubyte.gz", images(50)),
        ("train-labels-idx1-ubyte", gzip(&labels(50))),
    ];
    assert_eq!(checksum(&misnamed), wanted);
    // With both pairs, it trains on all of the first.
    let both = [
        ("train-images-idx3-ubyte", images(45)),
        ("train-labels-idx1-ubyte", labels(45)),
        (IMAGES, images(7)),
        (LABELS, labels(7)),
    ];
    assert_eq!(checksum(&both), wanted);
}

#[test]
fn bad_files_get_one_line_that_names_the_cause() {
    let cut = |mut bytes: Vec<u8>, len: usize| (bytes.truncate(len), bytes).1;
    let cases = [
        (cut(images(20), 5000), labels(20), "truncated"),
        (cut(gzip(&images(20)), 200), labels(20), "truncated"),
        (cut(images(20), 9), labels(20), "truncated"),
        (Vec::new(), labels(20), "empty"),
        (b"<html>Not found</html>".to_vec(), labels(20), "not an IDX file"),
        (labels(20), images(20), "swapped"),
        (idx(&[u32::MAX; 3], []), labels(20), "claims"),
        ([images(20), vec![0]].concat(), labels(20), "holds more"),
        (idx(&[20, 2, 2], [0; 80]), labels(20), "2×2"),
        (images(20), labels(19), "19 labels"),
        (images(2), idx(&[2], [3, 10]), "label 10"),
        (images(0), labels(0), "zero size"),
        (images(1), labels(1), "too few"),
    ];
    for (images, labels, cause) in cases {
        with_files(&[(IMAGES, images), (LABELS, labels)], |command| assert_refused(command, cause));
    }
    with_files(&[(IMAGES, images(20))], |command| {
        assert_refused(command, "t10k-labels-idx1-ubyte is missing")
    });
    with_files(&[], |command| assert_refused(command, "neither"));
    assert_refused(command("mnist --data").arg(Path::new("no\nsuch")), "cannot read");
}

#[test]
fn bad_sizes_get_one_line_that_names_the_cause() {
    for flag in ["steps", "layers", "width", "batch", "threads"] {
        assert_refused(&mut command(&format!("mnist --{flag} 0")), flag);
    }
    for flag in ["layers", "width", "batch"] {
        assert_refused(&mut command(&format!("mnist --{flag} {}", usize::MAX)), "too large");
    }
    let files = [(IMAGES, images(20)), (LABELS, labels(20))];
    with_files(&files, |command| {
        assert_refused(command.args(["--learning-rate", "1e30"]), "diverged")
    });
}

#[test]
fn classic_pool_deadlocks_where_ours_finishes() {
    let arguments = "mnist --layers 20 --width 256 --threads 2 --stall-after";
    let output =
        command(&format!("{arguments} 0.2 --steps 100000 --pool classic")).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    for line in ["worker 0 waits at barrier", "worker 1 waits at barrier", "still queued"] {
        assert!(report.contains(line), "{report}");
    }
    assert_eq!(json(&mut command(&format!("{arguments} 60 --steps 5")))["steps"], 5);
}

#[test]
fn unsnag_survives_every_fault_and_the_classic_pool_does_not() {
    for fault in [
        "contractions",
        "barriers",
        "lost-wakes",
        "stalled-waker",
        "held-lock",
        "undeclared-blocking",
    ] {
        let outcome = |pool: &str, seconds: f64| {
            let output =
                command(&format!("hang --fault {fault} --pool {pool} --stall-after {seconds}"))
                    .output()
                    .unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        if cfg!(target_os = "linux") || !fault.contains("wake") {
            assert_eq!(outcome("unsnag", 60.0), "finishes\n", "{fault}");
            if ["contractions", "lost-wakes", "held-lock"].contains(&fault) {
                assert_eq!(outcome("patched", 60.0), "finishes\n", "{fault}");
            }
            // An injected fault can strike the classic pool where it holds no work.
            assert!((0..5).any(|_| outcome("classic", 0.5) == "HANGS\n"), "{fault}");
        }
    }
}

#[cfg(unix)]
#[test]
fn interrupt_ends_a_run_with_a_summary_even_in_a_deadlock() {
    use std::io::BufRead;
    for pool in ["unsnag", "classic"] {
        let mut command = command(&format!(
            "mnist --layers 8 --steps 1000000 --threads 2 --stall-after 600 --json --pool {pool}"
        ));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The note about drawn digits comes just before the first step.
        std::io::BufReader::new(child.stderr.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        // SAFETY: the child is ours, and has not been waited for.
        unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130));
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["interrupted"], true);
    }
}

/// The four files, with each name made from its set, its kind and its rank.
fn laid_out(name: impl Fn(&str, &str, u8) -> String) -> Vec<(String, Vec<u8>)> {
    let pair = |set, count| {
        [(name(set, "images", 3), images(count)), (name(set, "labels", 1), labels(count))]
    };
    [pair("train", 30), pair("t10k", 20)].concat()
}

fn with_layout<R>(files: &[(String, Vec<u8>)], test: impl FnOnce(&mut Command) -> R) -> R {
    with_files(&Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, bytes.clone()))), test)
}

#[test]
fn usual_layouts_of_mnist_give_the_same_result() {
    let plain = |set: &str, kind: &str, rank| format!("{set}-{kind}-idx{rank}-ubyte");
    let checksum = |files: Vec<_>| with_layout(&files, json)["weights_checksum"].clone();
    let wanted = checksum(laid_out(plain));
    for files in [
        laid_out(|set, kind, rank| match set {
            "train" => format!("{}/{set}-{kind}.idx{rank}-ubyte", plain(set, kind, rank)),
            _ => plain(set, kind, rank),
        }),
        laid_out(|set, kind, rank| format!("MNIST/raw/{}", plain(set, kind, rank))),
        laid_out(|set, kind, rank| format!("{set}/{}", plain(set, kind, rank))),
        laid_out(|set, kind, rank| plain(set, kind, rank).to_uppercase()),
        laid_out(|set, kind, rank| {
            format!("emnist-digits-{}", plain(&set.replace("t10k", "test"), kind, rank))
        }),
    ] {
        assert_eq!(checksum(files), wanted);
    }
}

#[test]
fn training_files_that_cannot_be_used_are_not_passed_over() {
    let ending = |train: &'static str| {
        laid_out(move |set, kind, rank| {
            format!("{set}-{kind}-idx{rank}-ubyte{}", if set == "train" { train } else { "" })
        })
    };
    for files in [".zip", ".gz.part", " (1).gz", "/readme"].map(ending) {
        with_layout(&files, |command| assert_refused(command, "unpack or rename it"));
    }
    let of =
        |root: &str| laid_out(|set, kind, rank| format!("{root}/raw/{set}-{kind}-idx{rank}-ubyte"));
    with_layout(&[of("MNIST"), of("FashionMNIST")].concat(), |command| {
        assert_refused(command, "two datasets")
    });

    with_layout(&[&of("MNIST")[..2], &of("FashionMNIST")[2..]].concat(), |command| {
        assert_refused(command, "two datasets")
    });
    with_layout(&[&of("MNIST")[..2], &ending("")[2..]].concat(), |command| {
        assert_refused(command, "lies apart")
    });
    with_layout(&[&[("train.zip".into(), vec![])], &ending("")[2..]].concat(), |command| {
        assert_refused(command, "unpack")
    });

    #[cfg(unix)]
    with_layout(&ending("")[2..], |command| {
        let directory = std::path::Path::new(command.get_args().last().unwrap());
        for (name, _) in &ending("")[..2] {
            std::os::unix::fs::symlink("unmounted", directory.join(name)).unwrap();
        }
        assert_refused(command, r#"is a link to "unmounted", which does not exist"#);
    });
}

const SMALL_WAVENET: &str = "wavenet --layers 11 --width 8 --length 700 --batch 2";

/// Each machine that runs this checks one more CPU, and `scripts/test-neon` an emulated one.
#[test]
fn every_instruction_set_with_fma_gives_the_same_weights() {
    for line in include_str!("checksums.txt").lines() {
        let (wanted, arguments) = line.split_once(' ').unwrap();
        // The best set, and AVX2 too if that is a lesser one.
        let best = json(&mut command(arguments));
        let lesser =
            (best["isa"] == "avx512").then(|| json(command(arguments).env("UNSNAG_ISA", "avx2")));
        for summary in [best].iter().chain(&lesser).filter(|it| it["isa"] != "portable") {
            assert_eq!(summary["weights_checksum"], wanted, "{arguments} on {}", summary["isa"]);
        }
    }
}

#[test]
fn wavenet_learns_with_the_same_checksum_on_any_threads() {
    let run = |threads: usize| {
        json(&mut command(&format!("{SMALL_WAVENET} --steps 20 --threads {threads}")))
    };
    let summary = run(1);
    assert!(
        summary["last_loss"].as_f64() < summary["first_loss"].as_f64().map(|first| 0.98 * first),
        "{summary}"
    );
    assert_eq!(run(5)["weights_checksum"], summary["weights_checksum"]);
}

fn wav(format: u16, channels: u16, bits: u16, data: &[u8]) -> Vec<u8> {
    let chunk =
        |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    let frame = channels * bits / 8;
    let settings = [format, channels, 8000, 0, 8000 * frame, 0, frame, bits].map(u16::to_le_bytes);
    chunk(
        b"RIFF",
        &[
            &b"WAVE"[..],
            &chunk(b"fmt ", settings.as_flattened()),
            &chunk(b"junk", b"note"),
            &chunk(b"data", data),
        ]
        .concat(),
    )
}

#[test]
fn wav_files_give_the_same_result_in_any_format_or_a_cause() {
    let directory = tempfile::tempdir().unwrap();
    let with_file = |bytes: &[u8]| {
        let (path, mut command) = (
            directory.path().join("sound.wav"),
            command(&format!("{SMALL_WAVENET} --steps 1 --data")),
        );
        std::fs::write(&path, bytes).unwrap();
        command.arg(path);
        command
    };
    let samples = || (0..500i16).map(|time| time % 50 * 600 - 15_000);
    let mono = wav(1, 1, 16, &samples().flat_map(i16::to_le_bytes).collect::<Vec<_>>());
    let stereo = wav(
        1,
        2,
        16,
        &samples().flat_map(|it| [it; 2]).flat_map(i16::to_le_bytes).collect::<Vec<_>>(),
    );
    let float = wav(
        3,
        1,
        32,
        &samples().flat_map(|it| (f32::from(it) / 32768.0).to_le_bytes()).collect::<Vec<_>>(),
    );
    let wanted = json(&mut with_file(&mono))["weights_checksum"].clone();
    let with_length = |file: &[u8], len: u32| {
        let data = file.windows(4).position(|name| name == b"data").unwrap() + 4;
        [b"RIFF", &len.to_le_bytes(), &file[8..data], &len.to_le_bytes(), &file[data + 4..]]
            .concat()
    };
    let tags = b"iXML\x04\0\0\0\0\0\0\0LIST\x0f\0\0\0INFOINAM\x03\0\0\0ab\0\0";
    let deep =
        wav(1, 1, 24, &samples().flat_map(|it| [0, it as u8, (it >> 8) as u8]).collect::<Vec<_>>());
    let mut others = vec![stereo, deep, [&b"ID3\x03\0\0\0\0\0\x04tag!"[..], &mono].concat()];
    for (file, len) in [(&float, u32::MAX), (&float, 0x7fff_f000), (&mono, 0x7fff_0000), (&mono, 0)]
    {
        others.extend([with_length(file, len), [&with_length(file, len), &tags[..]].concat()]);
    }
    for other in others.into_iter().chain([float]) {
        assert_eq!(json(&mut with_file(&other))["weights_checksum"], wanted);
    }
    assert_refused(&mut with_file(&mono[..600]), "truncated");
    assert_refused(&mut with_file(&wav(1, 1, 16, &[0; 2])), "fewer than two");
    let patched =
        |at: usize, value: u32| [&mono[..at], &value.to_le_bytes(), &mono[at + 4..]].concat();
    assert_refused(&mut with_file(&patched(24, 0)), "impossible rate");
    assert_refused(&mut with_file(&patched(32, 16 << 16 | 4)), "block alignment is 4 bytes");
    let loud =
        wav(3, 1, 32, &samples().flat_map(|it| f32::from(it).to_le_bytes()).collect::<Vec<_>>());
    assert_refused(&mut with_file(&loud), "floats must be scaled to ±1");
    let mut endless = with_file(&with_length(&mono, u32::MAX));
    let file = std::fs::File::options().write(true).open(directory.path().join("sound.wav"));
    file.unwrap().set_len(3 << 30).unwrap();
    assert_refused(&mut endless, "more than the limit");
    let data = mono.len() - 1004;
    let long = [&patched(4, 200_000_100)[..data], &patched(data, 200_000_000)[data..]].concat();
    assert_refused(&mut with_file(&long), "truncated");
    assert_refused(&mut command("wavenet --length 300000000000"), "too large");
    assert_refused(&mut with_file(b"<html>Not found</html>"), "as a WAV file");
}

#[test]
fn soak_passes_in_every_weather() {
    let summary = json(&mut command("soak --minutes 0.1 --seed 1"));
    assert!(summary["trials"].as_u64().unwrap() > 0, "{summary}");
    assert_eq!(summary["spells"].as_array().unwrap().len(), 12);
    assert_refused(&mut command("soak --minutes 0"), "--minutes must be a positive number");
}

#[test]
fn soak_that_stalls_prints_the_seed_and_the_report() {
    // A pool that is being dropped has no report, and none is in the 1,500 trials from this seed.
    let output = command("soak --stall-after 0.001 --minutes 10 --seed 516656").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr.contains("the trial of seed ") && stderr.contains("recoveries:"), "{stderr}");
}

#[test]
fn released_flags_remain() {
    let workload = "--steps --batch --learning-rate --seed --memory-limit --trace --json --threads";
    let faults = "contractions barriers lost-wakes stalled-waker held-lock undeclared-blocking";
    for (name, released) in [
        ("mnist", [workload, "--data --layers --width --stall-after --pool unsnag classic"]),
        (
            "wavenet",
            [workload, "--data --layers --width --length --stall-after --pool unsnag classic"],
        ),
        ("inception", [workload, "--train --micro-batch --stall-after --pool unsnag classic"]),
        ("hang", ["--stall-after --pool classic rayon unsnag --fault", faults]),
        ("soak", ["--minutes --seed --stall-after", "--json"]),
        ("info", ["--json", ""]),
    ] {
        let help = String::from_utf8(command(name).arg("-h").output().unwrap().stdout).unwrap();
        let words: Vec<_> = help.split([' ', '\n', ',', ']']).collect();
        for word in released.into_iter().flat_map(str::split_whitespace) {
            assert!(words.contains(&word), "{name} has lost {word}:\n{help}");
        }
    }
}
