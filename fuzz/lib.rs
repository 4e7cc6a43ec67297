//! Gives a fuzzer's bytes to one of the testkit's trials.

use std::sync::LazyLock;

use unsnag::Pool;
use unsnag_testkit::Dice;

/// Runs a trial on the choices that `bytes` make.
pub fn run(bytes: &[u8], trial: fn(&mut Dice<'_>)) {
    static POOLS: LazyLock<[Pool; 3]> = LazyLock::new(|| {
        [1, 2, 5].map(|threads| Pool::builder().threads(threads).build().unwrap())
    });
    let dice = &mut Dice::new(bytes);
    dice.pick(&POOLS.each_ref()).install(|| trial(dice));
}
