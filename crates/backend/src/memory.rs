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
    /// Of the kernels, for each of the device's threads. It belongs to the plan, whoever runs it.
    pub scratch: usize,
    /// The records of its ops and tensors.
    pub lists: usize,
    /// What compiling needs beyond all that, for its own lists and for folding constants. It is
    /// given back once the plan is made.
    pub compiling: usize,
}

impl Memory {
    const NONE: Self = Self {
        parameters: 0,
        constants: 0,
        arena: 0,
        arena_live: 0,
        scratch: 0,
        lists: 0,
        compiling: 0,
    };

    /// The peak of compiling and running it, if the device does nothing else.
    pub fn total(&self) -> usize {
        [self.constants, self.arena, self.scratch, self.lists, self.compiling]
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
        let bytes = memory.total() - memory.parameters;
        let limit = device.0.memory_limit.unwrap_or(usize::MAX);
        let outcome = device.0.registry.with(|registry| {
            let new = Vec::from_iter(parameters.filter(|parameter| !parameter.is_counted()));
            let more = new.iter().map(|it| it.bytes()).fold(bytes, usize::saturating_add);
            let needed = registry.bytes.saturating_add(more);
            if more > 0 && needed > limit {
                return Err(needed);
            }
            new.iter().for_each(|parameter| parameter.count_in(registry));
            registry.bytes = registry.bytes.wrapping_add(bytes);
            Ok(())
        })?;
        outcome.map_err(|needed| Error::MemoryLimit {
            needed,
            limit,
            memory,
            largest: largest(),
        })?;
        Ok(Self { device: device.clone(), bytes })
    }

    pub fn give_back(&mut self, bytes: usize) {
        _ = self.device.0.registry.with(|all| all.bytes = all.bytes.wrapping_sub(bytes));
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.give_back(self.bytes);
    }
}

/// Reserves a lower bound on what drafting a plan takes, so that a graph far past the limit is
/// refused before that work. A small graph is drafted anyway, for a more detailed refusal.
pub fn reserve_for_draft(device: &Device, bytes: usize) -> Result<Reservation, Error> {
    const SMALL: usize = 1 << 20;
    let memory = Memory { compiling: if bytes > SMALL { bytes } else { 0 }, ..Memory::NONE };
    Reservation::new(device, memory, std::iter::empty(), Vec::new)
}

/// Counts the optimizer's state that a file brings, if the limit has room for it.
pub fn admit<'a>(
    device: &Device,
    state: impl Iterator<Item = &'a Parameter> + Clone,
) -> Result<(), Error> {
    let memory = Memory { parameters: state.clone().map(Parameter::bytes).sum(), ..Memory::NONE };
    Reservation::new(device, memory, state, Vec::new).map(drop)
}

pub fn describe_refusal(
    needed: &usize,
    limit: &usize,
    memory: &Memory,
    largest: &[(String, Vec<usize>)],
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let size = |bytes: usize| humansize::format_size(bytes, humansize::BINARY);
    let what = match (memory.lists, memory.compiling) {
        (0, 0) => "with the file's state of the optimizer, the device needs",
        (0, _) => "compiling so many ops needs more than",
        _ => "the plan needs",
    };
    write!(f, "{what} {} ({needed} bytes), ", size(*needed))?;
    writeln!(f, "but the memory limit is {} ({limit} bytes)", size(*limit))?;
    let Memory { arena, parameters, constants, scratch, lists, compiling, .. } = *memory;
    let [arena, parameters, constants, scratch, lists, compiling] =
        [arena, parameters, constants, scratch, lists, compiling].map(size);
    write!(f, "  tensors {arena}, parameters {parameters}, constants {constants}, ")?;
    write!(f, "scratch {scratch}, lists {lists}, compiling {compiling}")?;
    if *needed > memory.total() {
        write!(f, ", other plans and parameters {}", size(needed - memory.total()))?;
    }
    for (name, shape) in largest {
        let bytes = shape.iter().product::<usize>() * size_of::<f32>();
        write!(f, "\n  live at the peak: {name:?}, shape {shape:?}, {}", size(bytes))?;
    }
    Ok(())
}
