//! What the CPU can do, and which of this build's instruction sets that allows.

use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::isa::Isa;

bitflags::bitflags! {
    /// Features of a CPU. None implies another.
    #[derive(Clone, Copy)]
    struct Capabilities: u32 {
        const AVX2 = 1;
        const FMA = 1 << 1;
        const AVX512F = 1 << 2;
        const NEON = 1 << 3;
        const HASWELL = Self::AVX2.bits() | Self::FMA.bits();
    }
}

impl Capabilities {
    #[allow(unused_mut)]
    fn detect() -> Self {
        let mut found = Self::empty();
        #[cfg(target_arch = "x86_64")]
        {
            found.set(Self::AVX2, is_x86_feature_detected!("avx2"));
            found.set(Self::FMA, is_x86_feature_detected!("fma"));
            found.set(Self::AVX512F, is_x86_feature_detected!("avx512f"));
        }
        #[cfg(target_arch = "aarch64")]
        found.set(Self::NEON, std::arch::is_aarch64_feature_detected!("neon"));
        found
    }
}

/// An instruction set that this build has code for. It has no others, so a `match` on it needs no
/// default arm, and a new one does not compile until it is handled everywhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// The fastest first, each with its public name and what it needs.
const TARGETS: &[(Target, Isa, Capabilities)] = &[
    #[cfg(target_arch = "x86_64")]
    (Target::Avx512, Isa::Avx512, Capabilities::AVX512F.union(Capabilities::HASWELL)),
    #[cfg(target_arch = "x86_64")]
    (Target::Avx2, Isa::Avx2, Capabilities::HASWELL),
    #[cfg(target_arch = "aarch64")]
    (Target::Neon, Isa::Neon, Capabilities::NEON),
    (Target::Portable, Isa::Portable, Capabilities::empty()),
];

/// The index of the current target. It is no `OnceLock`, whose waiters a fork could strand.
static CHOSEN: AtomicU8 = AtomicU8::new(u8::MAX);

/// The target in use, which the CPU has. It never changes.
#[inline]
pub fn current() -> (Target, Isa) {
    TARGETS.get(usize::from(CHOSEN.load(Relaxed))).map_or_else(first_use, |it| (it.0, it.1))
}

#[cold]
fn first_use() -> (Target, Isa) {
    let wanted = std::env::var_os("UNSNAG_ISA").unwrap_or_default();
    let (index, warning) = choose(Capabilities::detect(), wanted.to_string_lossy().trim());
    let is_first = CHOSEN.compare_exchange(u8::MAX, index as u8, Relaxed, Relaxed).is_ok();
    if let Some(warning) = warning.filter(|_| is_first) {
        // With stderr closed there is nobody to tell.
        _ = writeln!(std::io::stderr(), "unsnag: {warning}");
    }
    current()
}

/// An index into [`TARGETS`], and a warning if it is not the one that was wanted.
fn choose(cpu: Capabilities, wanted: &str) -> (usize, Option<String>) {
    let allowed: Vec<_> = (0..TARGETS.len()).filter(|&it| cpu.contains(TARGETS[it].2)).collect();
    let names: Vec<_> = allowed.iter().map(|&it| TARGETS[it].1.to_string()).collect();
    let named = names.iter().position(|name| wanted.eq_ignore_ascii_case(name));
    let warning = (named.is_none() && !wanted.is_empty()).then(|| {
        let (all, best) = (names.join(", "), &names[0]);
        format!("UNSNAG_ISA is {wanted:?}, but this CPU has only {all}; using {best}")
    });
    (allowed[named.unwrap_or(0)], warning)
}

#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn target_needs_all_its_capabilities_and_is_never_replaced_in_silence() {
    let chosen = |cpu, wanted| {
        let (index, warning) = choose(cpu, wanted);
        (TARGETS[index].0, warning.is_some())
    };
    let (all, haswell) = (Capabilities::all(), Capabilities::HASWELL);
    assert_eq!(chosen(all, ""), (Target::Avx512, false));
    assert_eq!(chosen(all, "AVX2"), (Target::Avx2, false));
    assert_eq!(chosen(all - Capabilities::FMA, ""), (Target::Portable, false));
    for wanted in ["avx512", "neon", "sse"] {
        assert_eq!(chosen(haswell, wanted), (Target::Avx2, true));
    }
}
