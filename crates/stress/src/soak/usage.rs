//! What the process holds.

use anyhow::Context;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// They are counted only on Linux.
pub fn threads() -> anyhow::Result<usize> {
    read(|process| process.tasks().map_or(0, |others| others.len() + 1))
}

pub fn resident_bytes() -> anyhow::Result<u64> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0)
    };
    read(Process::memory)
}

/// Left to tune itself, glibc comes to keep hundreds of freed megabytes, which look like a leak.
pub fn give_back_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it sets a threshold, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20)
    };
}

fn read<T>(field: fn(&Process) -> T) -> anyhow::Result<T> {
    let (mut system, pid) = (System::new(), Pid::from_u32(std::process::id()));
    let wanted = ProcessRefreshKind::nothing().with_memory().with_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid).map(field).context("cannot read this process's memory and threads")
}
