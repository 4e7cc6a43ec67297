//! What a plan needs, and a device's account of what is in use.

use std::fmt;

use crate::{Device, Error, Parameter};

/// The bytes that a plan needs. All are set aside when it is compiled, or are the same for each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Those that it uses, with the optimizer's state. Other plans may share them.
    pub parameters: usize,
    /// With packed weights.
    pub constants: usize,
    /// For its inputs, its outputs and everything between.
    pub arena: usize,
    /// The most of the arena that holds live tensors at once.
    pub arena_live: usize,
    /// Of the kernels, on all the device's threads.
    pub scratch: usize,
}

impl Memory {
    /// The peak of a run, if the device does nothing else.
    pub fn total(&self) -> usize {
        [self.constants, self.arena, self.scratch]
            .into_iter()
            .fold(self.parameters, usize::saturating_add)
    }
}

/// A plan's share of its device's limit.
pub struct Reservation {
    device: Device,
    bytes: usize,
}

impl Reservation {
    /// If it succeeds, the device also counts the optimizer's state that is among `parameters`.
    pub fn new<'a>(
        device: &Device,
        memory: Memory,
        parameters: impl Iterator<Item = &'a Parameter>,
        largest: impl FnOnce() -> Vec<(String, Vec<usize>)>,
    ) -> Result<Self, Error> {
        let (mut holdings, bytes) = (device.holdings(), memory.total() - memory.parameters);
        let new = Vec::from_iter(parameters.filter(|parameter| !parameter.is_counted()));
        let needed = new
            .iter()
            .map(|it| it.bytes())
            .chain([bytes])
            .fold(holdings.bytes, usize::saturating_add);
        match device.0.memory_limit {
            Some(limit) if needed > limit => {
                Err(Error::MemoryLimit { needed, limit, memory, largest: largest() })
            }
            _ => {
                new.iter().for_each(|parameter| parameter.count_in(&mut holdings));
                holdings.bytes = holdings.bytes.wrapping_add(bytes);
                Ok(Self { device: device.clone(), bytes })
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut holdings = self.device.holdings();
        holdings.bytes = holdings.bytes.wrapping_sub(self.bytes);
    }
}

pub fn describe_refusal(
    needed: &usize,
    limit: &usize,
    memory: &Memory,
    largest: &[(String, Vec<usize>)],
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let size = |bytes: usize| humansize::format_size(bytes, humansize::BINARY);
    writeln!(
        f,
        "the plan needs {} ({needed} bytes), but the memory limit is {} ({limit} bytes)",
        size(*needed),
        size(*limit)
    )?;
    let [arena, parameters, constants, scratch] =
        [memory.arena, memory.parameters, memory.constants, memory.scratch].map(size);
    write!(
        f,
        "  tensors {arena}, parameters {parameters}, constants {constants}, scratch {scratch}"
    )?;
    if *needed > memory.total() {
        write!(f, ", other plans and parameters {}", size(needed - memory.total()))?;
    }
    for (name, shape) in largest {
        write!(
            f,
            "\n  live at the peak: {name:?}, shape {shape:?}, {}",
            size(shape.iter().product::<usize>() * size_of::<f32>())
        )?;
    }
    Ok(())
}
