//! A process chooses its instruction set once, so this binary runs itself again for each lower one.
//! With `UNSNAG_ISA` set it tests only that one, and starts no process.

use std::process::Command;

use unsnag::Isa;

/// The tests that call kernels on every route. The others would only repeat themselves.
const REPEATED: [&str; 5] =
    ["bits::", "matmul::", "contract::", "conv::", "::chosen_set_is_in_use"];

/// From the lowest to the highest.
fn supported() -> Vec<Isa> {
    let sets = [
        (Isa::Portable, true),
        (Isa::Neon, cfg!(target_arch = "aarch64")),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, is_x86_feature_detected!("avx512f")),
    ];
    sets.into_iter().filter_map(|(isa, is_supported)| is_supported.then_some(isa)).collect()
}

fn run_again_on(isa: Isa) {
    if std::env::var_os("UNSNAG_ISA").is_some()
        || isa == Isa::current()
        || !supported().contains(&isa)
    {
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(REPEATED).env("UNSNAG_ISA", isa.to_string()).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "on {isa}, {}:\n{stdout}{stderr}", output.status);
    for filter in REPEATED {
        let has_passed = |line: &str| line.contains(filter) && line.ends_with("... ok");
        assert!(stdout.lines().any(has_passed), "no test of {filter} ran on {isa}:\n{stdout}");
    }
}

#[test]
fn chosen_set_is_in_use() {
    let best = supported().pop().unwrap().to_string();
    assert_eq!(Isa::current().to_string(), std::env::var("UNSNAG_ISA").unwrap_or(best));
}

#[test]
fn kernels_are_right_on_the_portable_path() {
    run_again_on(Isa::Portable);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn kernels_are_right_on_avx2() {
    run_again_on(Isa::Avx2);
}
