//! The soak's trials, with their operands between guard pages.

#[path = "../tests/support/guarded.rs"]
mod guarded;
#[path = "../crates/stress/src/soak/trials/mod.rs"]
pub mod trials;

use std::sync::LazyLock;

use guarded::Guarded as Storage;
use trials::Dice;
use unsnag::Pool;

/// Runs a trial on the choices that `bytes` make.
pub fn run(bytes: &[u8], trial: fn(&mut Dice<'_>)) {
    static POOLS: LazyLock<[Pool; 3]> = LazyLock::new(|| {
        [1, 2, 5].map(|threads| Pool::builder().threads(threads).build().unwrap())
    });
    let dice = &mut Dice::new(bytes);
    dice.pick(&POOLS.each_ref()).install(|| trial(dice));
}
