//! AMX itself. Rust has no stable intrinsics for it, and never allocates its registers.

use std::arch::asm;

use super::{Amx, Shapes, Terms};

pub struct Hardware(());

impl Hardware {
    /// Whether the CPU has the instructions for int8 and bf16.
    pub fn is_present() -> bool {
        let features = raw_cpuid::CpuId::new().get_extended_feature_info();
        features.is_some_and(|it| it.has_amx_tile() && it.has_amx_int8() && it.has_amx_bf16())
    }

    /// Asks the system to save the registers, which raises the least size of the process's signal stacks.
    /// Only Linux is asked.
    pub fn ask_permission() -> bool {
        #[cfg(not(target_os = "linux"))]
        return false;
        #[cfg(target_os = "linux")]
        {
            const REQUEST_PERMISSION: libc::c_long = 0x1023;
            const TILE_DATA: libc::c_long = 18;
            // SAFETY: this request takes no pointers.
            unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
        }
    }
}

impl Amx for Hardware {
    #[inline(always)]
    unsafe fn new(shapes: &Shapes) -> Self {
        // SAFETY: the caller promises the permission, and it reads the 64 bytes of `shapes`.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) shapes, options(nostack, readonly, preserves_flags))
        };
        Self(())
    }

    #[inline(always)]
    unsafe fn load<const TO: usize>(&mut self, from: *const u8, step: usize) {
        // SAFETY: the caller promises the rows, and `self` proves that the registers are ours.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {}]", const TO, in(reg) from, in(reg) step, options(nostack, readonly, preserves_flags))
        }
    }

    #[inline(always)]
    unsafe fn store<const FROM: usize>(&mut self, to: *mut u8, step: usize) {
        // SAFETY: the caller promises the rows, and `self` proves that the registers are ours.
        unsafe {
            asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) step, const FROM, options(nostack, preserves_flags))
        }
    }

    #[inline(always)]
    unsafe fn add<const C: usize, const A: usize, const B: usize>(&mut self, terms: Terms) {
        // SAFETY: the caller promises the shapes, and `self` proves that the registers are ours.
        unsafe {
            match terms {
                Terms::Bytes => {
                    asm!("tdpbsud tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, nomem, preserves_flags))
                }
                Terms::Bf16 => {
                    asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, nomem, preserves_flags))
                }
            }
        }
    }
}

/// Registers in use make each switch of threads slower, and keep the core from its deepest sleep.
impl Drop for Hardware {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `self` proves that the registers are ours.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
    }
}
