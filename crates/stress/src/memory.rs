//! How much memory a run may take.

use anyhow::ensure;

/// The system grants more memory than it has, and kills a process that uses it. So ask first.
pub fn free_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    Some(system.available_memory().min(limit)).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX)
}

/// Refuses weights that could not even be drawn. `bytes` is a float, since flags can be anything.
pub fn check_fits(bytes: f64) -> anyhow::Result<()> {
    let free = free_memory();
    ensure!(
        bytes <= free as f64,
        "the model is too large to allocate: it needs {:.1} GiB of memory, and {} is available",
        bytes / f64::from(1 << 30),
        indicatif::HumanBytes(free)
    );
    Ok(())
}
