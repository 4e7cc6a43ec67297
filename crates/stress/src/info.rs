//! What the library finds on this machine.

use std::process::ExitCode;

use indicatif::HumanBytes;
use serde_json::json;
use unsnag::{Isa, ThreadBudget};

use crate::print;

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object in place of the text
    #[arg(long)]
    json: bool,
}

/// The level and the bytes of each cache for data, as the CPU tells the engine.
#[cfg(target_arch = "x86_64")]
fn caches() -> Vec<(u8, usize)> {
    let all = raw_cpuid::CpuId::new().get_cache_parameters().into_iter().flatten();
    all.filter(|it| it.cache_type() != raw_cpuid::CacheType::Instruction)
        .map(|it| (it.level(), it.associativity() * it.coherency_line_size() * it.sets()))
        .collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn caches() -> Vec<(u8, usize)> {
    Vec::new()
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let (isa, caches) = (Isa::current(), caches());
    let ThreadBudget { threads, variable, .. } = ThreadBudget::from_env()?;
    if options.json {
        let describe = |(level, bytes)| json!({"level": level, "bytes": bytes});
        let (isa, caches) = (isa.to_string(), Vec::from_iter(caches.into_iter().map(describe)));
        print(json!({"isa": isa, "caches": caches, "threads": threads, "variable": variable}))?;
    } else {
        let describe = |(level, bytes)| format!("L{level} {}", HumanBytes(bytes as u64));
        let caches = Vec::from_iter(caches.into_iter().map(describe)).join(", ");
        let caches = if caches.is_empty() { "unknown" } else { &caches };
        let source = variable.unwrap_or("the CPUs that affinity and cgroup quotas allow");
        print(format!("instruction set  {isa}\ncaches           {caches}"))?;
        print(format!("threads          {threads}, from {source}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
