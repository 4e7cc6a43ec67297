//! What the CPU can do, and which of this build's instruction sets that allows.

use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::isa::Isa;

bitflags::bitflags! {
    /// Features of a CPU. None implies another.
    #[derive(Clone, Copy)]
    struct Capabilities: u32 {
        /// With FMA and F16C.
        const AVX2 = 1;
        /// Its parts F and BW.
        const AVX512 = 1 << 1;
        const AVX_VNNI = 1 << 2;
        const AVX512_VNNI = 1 << 3;
        const AMX = 1 << 4;
        const NEON = 1 << 5;
        const NEON_DOT = 1 << 6;
        const SKYLAKE = Self::AVX2.bits() | Self::AVX512.bits();
    }
}

impl Capabilities {
    #[allow(unused_mut)]
    fn detect() -> Self {
        let mut found = Self::empty();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            found.set(Self::AVX2, has!("avx2") && has!("fma") && has!("f16c"));
            found.set(Self::AVX512, has!("avx512f") && has!("avx512bw"));
            found.set(Self::AVX_VNNI, has!("avxvnni"));
            found.set(Self::AVX512_VNNI, has!("avx512vnni"));
            found.set(Self::AMX, super::amx::Hardware::is_present());
        }
        #[cfg(target_arch = "aarch64")]
        {
            found.set(Self::NEON, std::arch::is_aarch64_feature_detected!("neon"));
            found.set(Self::NEON_DOT, std::arch::is_aarch64_feature_detected!("dotprod"));
        }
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

/// What a target uses for narrow products, beyond its own instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extension {
    None,
    /// VNNI, or NEON's `sdot`.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Dots,
    /// With VNNI.
    #[cfg(target_arch = "x86_64")]
    Amx,
}

/// What `UNSNAG_ISA` can name.
struct Choice {
    name: &'static str,
    target: (Target, Isa),
    extension: Extension,
    needs: Capabilities,
}

/// These have never run on a real CPU, so they are used only by name.
const UNTRIED: [&str; 2] = ["amx", "neon-dot"];

macro_rules! choice {
    ($name:literal, $set:ident, $extension:ident, $($needs:ident)*) => {{
        let (target, needs) = ((Target::$set, Isa::$set), Capabilities::empty()$(.union(Capabilities::$needs))*);
        Choice { name: $name, target, extension: Extension::$extension, needs }
    }};
}

/// The fastest first.
const CHOICES: &[Choice] = &[
    #[cfg(target_arch = "x86_64")]
    choice!("amx", Avx512, Amx, SKYLAKE AVX512_VNNI AMX),
    #[cfg(target_arch = "x86_64")]
    choice!("avx512-vnni", Avx512, Dots, SKYLAKE AVX512_VNNI),
    #[cfg(target_arch = "x86_64")]
    choice!("avx512", Avx512, None, SKYLAKE),
    #[cfg(target_arch = "x86_64")]
    choice!("avx-vnni", Avx2, Dots, AVX2 AVX_VNNI),
    #[cfg(target_arch = "x86_64")]
    choice!("avx2", Avx2, None, AVX2),
    #[cfg(target_arch = "aarch64")]
    choice!("neon-dot", Neon, Dots, NEON NEON_DOT),
    #[cfg(target_arch = "aarch64")]
    choice!("neon", Neon, None, NEON),
    choice!("portable", Portable, None,),
];

/// The index of the current choice. It is no `OnceLock`, whose waiters a fork could strand.
static CHOSEN: AtomicU8 = AtomicU8::new(u8::MAX);

/// The target in use, which the CPU has. It never changes.
#[inline]
pub fn current() -> (Target, Isa) {
    chosen().target
}

/// The extension in use, which the CPU has. It never changes.
pub fn extension() -> Extension {
    chosen().extension
}

#[inline]
fn chosen() -> &'static Choice {
    CHOICES.get(usize::from(CHOSEN.load(Relaxed))).unwrap_or_else(first_use)
}

#[cold]
fn first_use() -> &'static Choice {
    let wanted = std::env::var_os("UNSNAG_ISA").unwrap_or_default();
    let (index, warning) = choose(Capabilities::detect(), wanted.to_string_lossy().trim());
    let is_first = CHOSEN.compare_exchange(u8::MAX, index as u8, Relaxed, Relaxed).is_ok();
    if let Some(warning) = warning.filter(|_| is_first) {
        // With stderr closed there is nobody to tell.
        _ = writeln!(std::io::stderr(), "unsnag: {warning}");
    }
    chosen()
}

/// An index into [`CHOICES`], and a warning if it is not the one that was wanted.
fn choose(cpu: Capabilities, wanted: &str) -> (usize, Option<String>) {
    let allowed = || CHOICES.iter().enumerate().filter(|it| cpu.contains(it.1.needs));
    if let Some((index, _)) = allowed().find(|it| wanted.eq_ignore_ascii_case(it.1.name)) {
        return (index, None);
    }
    let (index, Choice { name, .. }) =
        allowed().find(|it| !UNTRIED.contains(&it.1.name)).expect("one needs nothing");
    let warning = (!wanted.is_empty()).then(|| {
        let all = Vec::from_iter(allowed().map(|it| it.1.name)).join(", ");
        format!("UNSNAG_ISA is {wanted:?}, but this CPU has only {all}; using {name}")
    });
    (index, warning)
}

#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn target_needs_all_its_capabilities_and_is_never_replaced_in_silence() {
    let chosen = |cpu, wanted| {
        let (index, warning) = choose(cpu, wanted);
        (CHOICES[index].name, warning.is_some())
    };
    let (all, haswell) = (Capabilities::all(), Capabilities::AVX2);
    assert_eq!(chosen(all, ""), ("avx512-vnni", false));
    assert_eq!(chosen(all, "amx"), ("amx", false));
    assert_eq!(chosen(all, "AVX2"), ("avx2", false));
    assert_eq!(chosen(all - Capabilities::AVX512, ""), ("avx-vnni", false));
    assert_eq!(chosen(Capabilities::SKYLAKE, ""), ("avx512", false));
    assert_eq!(chosen(all - haswell, ""), ("portable", false));
    for wanted in ["amx", "avx512", "neon", "sse"] {
        assert_eq!(chosen(haswell, wanted), ("avx2", true));
    }
}
