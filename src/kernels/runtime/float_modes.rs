//! The rounding and denormal modes that kernels compute in.
//!
//! They belong to each thread, and audio hosts and libraries built with `-ffast-math` change them.
//! A caller's would reach only its own share of a product, so the bits would follow the thread count.

use register::{DEFAULT, MODES, read, write};

/// Runs `body` with rounding to nearest, gradual underflow and no traps, and then gives the thread
/// its own modes back.
#[inline]
pub fn with_default<R>(body: impl FnOnce() -> R) -> R {
    let own = read();
    let _restore = (own & MODES != DEFAULT).then(|| {
        write(own & !MODES | DEFAULT);
        // The flags of what happened meanwhile stay.
        scopeguard::guard(own & MODES, |own| write(read() & !MODES | own))
    });
    body()
}

// A write may touch memory as far as the compiler knows, so no load or store of an operand crosses it.

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Word = u32;
    /// All of MXCSR but the flags of exceptions that have happened.
    pub const MODES: Word = 0xffc0;
    pub const DEFAULT: Word = 0x1f80;

    #[inline]
    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it writes only to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: these are the modes that Rust assumes, or those that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Word = u64;
    /// FPCR holds only modes.
    pub const MODES: Word = !0;
    pub const DEFAULT: Word = 0;

    #[inline]
    pub fn read() -> Word {
        let word;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: these are the modes that Rust assumes, or those that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// WebAssembly has no modes, and those of other CPUs are left alone.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Word = u32;
    pub const MODES: Word = 1;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_word: Word) {}
}
