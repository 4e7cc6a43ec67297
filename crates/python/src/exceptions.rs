//! The floating-point exceptions that a thread's work raises, for `numpy.errstate`.

/// Gives them with NumPy's numbers: 2 for overflow, 4 for underflow and 8 for an invalid operation.
pub fn raised_by<R>(work: impl FnOnce() -> R) -> (R, u8) {
    let all = flags::EACH.into_iter().fold(0, |all, flag| all | flag);
    let before = flags::read();
    if before & all != 0 {
        flags::write(before & !all);
    }
    let result = work();
    let after = flags::read();
    if before & all != 0 {
        // An outer call on this thread may be collecting these flags too.
        flags::write(after | before & all);
    }
    let raised = flags::EACH.into_iter().zip([2, 4, 8]).filter(|(flag, _)| after & flag != 0);
    (result, raised.map(|(_, number)| number).sum())
}

#[cfg(target_arch = "x86_64")]
mod flags {
    use std::arch::asm;

    pub const EACH: [u32; 3] = [8, 16, 1];

    pub fn read() -> u32 {
        let mut word = 0;
        // SAFETY: it writes only to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: u32) {
        // SAFETY: the word is one that was read, with only flags changed.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod flags {
    use std::arch::asm;

    pub const EACH: [u64; 3] = [4, 8, 1];

    pub fn read() -> u64 {
        let word;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpsr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: u64) {
        // SAFETY: the register holds only flags.
        unsafe { asm!("msr fpsr, {}", in(reg) word, options(nostack)) };
    }
}

/// Overflow and invalid operations always count as raised. `_errstate.py` then checks the result.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod flags {
    pub const EACH: [u32; 3] = [1, 0, 1];

    pub fn read() -> u32 {
        1
    }

    pub fn write(_word: u32) {}
}
