//! A process chooses its instruction set once, so this binary runs itself again for each lower one.
//! With `UNSNAG_ISA` set it tests only that one, and starts no process.

use std::process::Command;

use unsnag::Isa;

/// The tests that call kernels on every route. The others would only repeat themselves.
const REPEATED: [&str; 8] = [
    "narrow::",
    "::chosen_set_is_in_use",
    "bits::",
    "matmul::",
    "contract::",
    "dense::",
    "conv::",
    "epilogue::",
];

/// The names that `UNSNAG_ISA` takes on this CPU, from the lowest to the highest.
fn supported() -> Vec<(&'static str, Isa)> {
    #[cfg(target_arch = "x86_64")]
    let own = {
        use std::arch::is_x86_feature_detected as has;
        let features = raw_cpuid::CpuId::new().get_extended_feature_info();
        [
            ("avx2", Isa::Avx2, has!("avx2") && has!("fma")),
            ("avx-vnni", Isa::Avx2, has!("avxvnni")),
            ("avx512", Isa::Avx512, has!("avx512bw")),
            ("avx512-vnni", Isa::Avx512, has!("avx512vnni")),
            ("amx", Isa::Avx512, features.is_some_and(|it| it.has_amx_int8())),
        ]
    };
    #[cfg(target_arch = "aarch64")]
    let own = [
        ("neon", Isa::Neon, true),
        ("neon-dot", Isa::Neon, std::arch::is_aarch64_feature_detected!("dotprod")),
    ];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let own = [];
    let all = [("portable", Isa::Portable, true)].into_iter().chain(own);
    all.filter_map(|(name, isa, is_supported)| is_supported.then_some((name, isa))).collect()
}

fn run_again_on(name: &str, filters: &[&str]) {
    if std::env::var_os("UNSNAG_ISA").is_some() || supported().iter().all(|it| it.0 != name) {
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(filters).env("UNSNAG_ISA", name).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "on {name}, {}:\n{stdout}{stderr}", output.status);
    assert!(!stderr.contains("unsnag:"), "a kernel was replaced on {name}:\n{stderr}");
    for filter in filters {
        let has_passed = |line: &str| line.contains(filter) && line.ends_with("... ok");
        assert!(stdout.lines().any(has_passed), "no test of {filter} ran on {name}:\n{stdout}");
    }
}

#[test]
fn chosen_set_is_in_use() {
    let wanted = std::env::var("UNSNAG_ISA").ok();
    let chosen =
        supported().into_iter().rfind(|it| wanted.as_ref().is_none_or(|name| name == it.0));
    assert_eq!(Some(Isa::current()), chosen.map(|it| it.1));
}

#[test]
fn kernels_are_right_on_the_portable_path() {
    run_again_on("portable", &REPEATED);
}

#[test]
fn kernels_are_right_on_avx2() {
    if supported().last().is_some_and(|best| best.0 != "avx2") {
        run_again_on("avx2", &REPEATED);
    }
}

/// These differ from the others only in their kernels for narrow weights.
#[test]
fn narrow_kernels_are_right_with_and_without_each_extension() {
    for name in ["avx-vnni", "avx512", "avx512-vnni", "amx", "neon-dot"] {
        run_again_on(name, &REPEATED[..2]);
    }
}
