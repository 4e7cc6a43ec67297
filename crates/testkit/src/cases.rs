//! Runs a trial as a test: the same cases every time, unless the environment asks for others.

use std::panic::{AssertUnwindSafe, catch_unwind};

use unsnag::Isa;
use xxhash_rust::xxh3::Xxh3;

use crate::Dice;

/// Enough for the strides of four operands of the highest rank.
const BYTES_PER_CASE: usize = 4096;

/// Runs `count` cases with consecutive seeds from 0. `UNSNAG_TEST_CASES` replaces the count, and
/// `UNSNAG_TEST_SEED` the first seed. Operands hold fractions in three cases of four, and else
/// whole numbers.
pub fn cases(count: u64, trial: impl Fn(&mut Dice<'_>)) {
    cases_of(&[()], count, |dice, ()| trial(dice));
}

/// As [`cases`], and each case gets the next row of `table`.
pub fn cases_of<Row>(table: &[Row], count: u64, trial: impl Fn(&mut Dice<'_>, &Row)) {
    let (first, rows) = (setting("UNSNAG_TEST_SEED", 0), table.len() as u64);
    for seed in (first..).take(setting("UNSNAG_TEST_CASES", count) as usize) {
        let bytes = bytes_for(seed);
        let (dice, row) = (&mut Dice::new(&bytes), &table[(seed % rows) as usize]);
        if (seed / rows + seed % rows) % 4 != 3 {
            dice.use_fractions();
        }
        assert!(
            catch_unwind(AssertUnwindSafe(|| trial(dice, row))).is_ok(),
            "replay this case with UNSNAG_ISA={} UNSNAG_TEST_SEED={seed} UNSNAG_TEST_CASES=1",
            Isa::current()
        );
    }
}

/// A hash of the results of `count` cases with fractions, which no variable changes.
pub fn fingerprint<Row>(table: &[Row], count: u64, trial: impl Fn(&mut Dice<'_>, &Row)) -> u64 {
    let hash =
        (1000..1000 + count).zip(table.iter().cycle()).fold(Xxh3::new(), |hash, (seed, row)| {
            let bytes = bytes_for(seed);
            let mut dice = Dice::new(&bytes);
            dice.use_fractions();
            dice.fingerprint = Some(hash);
            trial(&mut dice, row);
            dice.fingerprint.expect("no trial takes it")
        });
    hash.digest()
}

fn bytes_for(seed: u64) -> [u8; BYTES_PER_CASE] {
    let mut bytes = [0; BYTES_PER_CASE];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is no number"));
    std::env::var(name).map_or(default, parse)
}
