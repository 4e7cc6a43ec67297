//! How much memory a run may take.

use std::fs::read_to_string;
use std::path::Path;

use anyhow::ensure;

/// The system grants more memory than it has, and kills a process that uses it. So ask first.
pub fn free_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).unwrap_or(u64::MAX);
    Some(system.available_memory().min(limit)).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX)
}

/// The least limit of the process's cgroup and those around it. sysinfo reads only the outermost.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let least = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // A container may see its own group as the root, and so lack the others.
        let limit =
            |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(least).min()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_is_the_least_of_the_enclosing_groups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "5000\n"),
            ("job/step/memory.max", "max\n"),
            ("other/memory.max", "10\n"),
            ("memory/memory.limit_in_bytes", "9000\n"),
            ("memory/job/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limit = |groups| cgroup_limit(mount.path(), groups);
        assert_eq!(limit("0::/job/step\n"), Some(5000));
        assert_eq!(limit("5:cpu:/other\n4:memory:/job/step\n0::/\n"), Some(7000));
        assert_eq!(limit("4:memory:/docker/unseen\n"), Some(9000));
        assert_eq!(limit("0::/\n"), None);
    }
}
