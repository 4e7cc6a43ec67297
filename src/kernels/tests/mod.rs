//! The kernels against a plain f64 reference, on every instruction set that the CPU has.

mod contract;
mod conv;
pub mod executors;
mod factors;
#[path = "../../../tests/support/guarded.rs"]
mod guarded;
mod matmul;
pub mod operand;
pub mod reference;

use proptest::test_runner::{Config, RngSeed};

use super::Isa;

fn instruction_sets() -> impl Iterator<Item = Isa> {
    Isa::ALL.into_iter().filter(|isa| isa.is_supported())
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub fn seeded(cases: u32) -> Config {
    let asked = Config::default();
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { asked.cases } else { cases };
    let rng_seed =
        if asked.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { asked.rng_seed };
    Config { cases, rng_seed, max_shrink_iters: 50, failure_persistence: None, ..asked }
}
