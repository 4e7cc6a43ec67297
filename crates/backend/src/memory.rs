//! What a plan needs, and a device's account of what is in use.

use std::collections::hash_map::Entry;
use std::fmt;

use crate::constant::FormKey;
use crate::device::Registry;
use crate::{Device, Dtype, Error, Parameter};

/// The bytes that a plan needs. All are set aside when it is compiled, or are the same for each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Those that it uses, with the optimizer's state. Other plans may share them.
    pub parameters: usize,
    /// With packed weights. The device counts once those that its plans share.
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
    /// No bytes, but an estimate of the time that it takes to compute tensors again so that it fits the device's limit,
    /// in hundredths of its other work. It is 0 if nothing is computed twice.
    pub repeated_percent: usize,
}

impl Memory {
    pub(crate) const NONE: Self = Self {
        parameters: 0,
        constants: 0,
        arena: 0,
        arena_live: 0,
        scratch: 0,
        lists: 0,
        compiling: 0,
        repeated_percent: 0,
    };

    /// The peak of compiling and running it, if the device does nothing else.
    pub fn total(&self) -> usize {
        [self.constants, self.arena, self.scratch, self.lists, self.compiling]
            .into_iter()
            .fold(self.parameters, usize::saturating_add)
    }
}

/// Memory that several plans may have.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shared {
    /// The constant with this id, or one of its packed forms.
    Constant(usize, Option<FormKey>),
    /// What the user packed, by its address.
    Packed(usize),
}

impl Registry {
    /// The bytes of those that no plan has yet.
    fn first_uses(&self, shared: &[(Shared, usize)]) -> usize {
        let new = shared.iter().filter(|(key, _)| !self.users.contains_key(key));
        new.map(|it| it.1).fold(0, usize::saturating_add)
    }
}

/// What a plan has for itself alone.
fn own_bytes(memory: Memory, shared: &[(Shared, usize)]) -> usize {
    let own = memory.total() - memory.parameters;
    shared.iter().fold(own, |own, (_, bytes)| own.saturating_sub(*bytes))
}

/// What the device would count with such a [`Reservation`].
pub fn needed<'a>(
    device: &Device,
    memory: Memory,
    shared: &[(Shared, usize)],
    parameters: impl Iterator<Item = &'a Parameter>,
) -> Result<usize, Error> {
    device.0.registry.with(|registry| {
        let new = parameters.filter(|parameter| !parameter.is_counted()).map(Parameter::bytes);
        let others = [registry.bytes, registry.first_uses(shared)];
        new.chain(others).fold(own_bytes(memory, shared), usize::saturating_add)
    })
}

/// A plan's share of its device's limit.
pub struct Reservation {
    device: Device,
    bytes: usize,
    shared: Vec<(Shared, usize)>,
    is_workspace: bool,
}

impl Reservation {
    /// If it succeeds, the device also counts the optimizer's state that is among `parameters`. `shared` has the
    /// bytes of some of the constants.
    pub fn new<'a>(
        device: &Device,
        (memory, shared): (Memory, Vec<(Shared, usize)>),
        parameters: impl Iterator<Item = &'a Parameter>,
        largest: impl FnOnce() -> Vec<((String, Vec<usize>), Dtype)>,
    ) -> Result<Self, Error> {
        let (bytes, limit) =
            (own_bytes(memory, &shared), device.0.memory_limit.unwrap_or(usize::MAX));
        let outcome = device.0.registry.with(|registry| {
            let new = Vec::from_iter(parameters.filter(|parameter| !parameter.is_counted()));
            let kept = bytes.saturating_add(registry.first_uses(&shared));
            let more = new.iter().map(|it| it.bytes()).fold(kept, usize::saturating_add);
            let needed = registry.bytes.saturating_add(more);
            if more > 0 && needed > limit {
                return Err(needed);
            }
            new.iter().for_each(|parameter| parameter.count_in(registry));
            shared.iter().for_each(|(key, _)| *registry.users.entry(key.clone()).or_default() += 1);
            registry.bytes = registry.bytes.wrapping_add(kept);
            Ok(())
        })?;
        outcome.map_err(|needed| {
            let (largest, dtypes): (_, Vec<_>) = largest().into_iter().unzip();
            Error::MemoryLimit { needed, limit, memory, largest, dtypes: dtypes.into() }
        })?;
        Ok(Self { device: device.clone(), bytes, shared, is_workspace: false })
    }

    /// For memory that belongs to no plan.
    pub fn of_tensors(device: &Device, arena: usize, scratch: usize) -> Result<Self, Error> {
        let memory = Memory { arena, scratch, ..Memory::NONE };
        Self::new(device, (memory, Vec::new()), std::iter::empty(), Vec::new)
    }

    pub fn of_workspace(device: &Device, arena: usize, scratch: usize) -> Result<Self, Error> {
        let mut own = Self::of_tensors(device, arena, scratch)?;
        device
            .0
            .registry
            .with(|all| all.in_workspaces = all.in_workspaces.wrapping_add(own.bytes))?;
        own.is_workspace = true;
        Ok(own)
    }

    pub fn give_back(&mut self, bytes: usize) {
        _ = self.device.0.registry.with(|all| all.bytes = all.bytes.wrapping_sub(bytes));
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        _ = self.device.0.registry.with(|all| {
            all.bytes = all.bytes.wrapping_sub(self.bytes);
            all.in_workspaces =
                all.in_workspaces.wrapping_sub(self.bytes * usize::from(self.is_workspace));
            for (key, bytes) in self.shared.drain(..) {
                let Entry::Occupied(mut users) = all.users.entry(key) else { continue };
                *users.get_mut() -= 1;
                if *users.get() == 0 {
                    users.remove();
                    all.bytes = all.bytes.wrapping_sub(bytes);
                }
            }
        });
    }
}

/// Reserves a lower bound on what drafting a plan takes, so that a graph far past the limit is
/// refused before that work. A small graph is drafted anyway, for a more detailed refusal.
pub fn reserve_for_draft(device: &Device, bytes: usize) -> Result<Reservation, Error> {
    const SMALL: usize = 1 << 20;
    let memory = Memory { compiling: if bytes > SMALL { bytes } else { 0 }, ..Memory::NONE };
    Reservation::new(device, (memory, Vec::new()), std::iter::empty(), Vec::new)
}

/// Counts the optimizer's state that a file brings, if the limit has room for it.
pub fn admit<'a>(
    device: &Device,
    state: impl Iterator<Item = &'a Parameter> + Clone,
) -> Result<(), Error> {
    let memory = Memory { parameters: state.clone().map(Parameter::bytes).sum(), ..Memory::NONE };
    Reservation::new(device, (memory, Vec::new()), state, Vec::new).map(drop)
}

pub fn describe_refusal(
    needed: &usize,
    limit: &usize,
    memory: &Memory,
    largest: &[(String, Vec<usize>)],
    dtypes: &[Dtype],
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let size = |bytes: usize| humansize::format_size(bytes, humansize::BINARY);
    let what = match (memory.lists, memory.compiling) {
        (0, 0) if memory.parameters == 0 => "with these tensors, the device needs",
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
    if memory.lists > 0 && memory.arena > needed - limit {
        write!(f, "; computing tensors again saves too little")?;
    }
    for ((name, shape), dtype) in largest.iter().zip(dtypes) {
        let bytes = shape.iter().product::<usize>() * dtype.bytes();
        write!(f, "\n  live at the peak: {name:?}, shape {shape:?}, {}", size(bytes))?;
    }
    Ok(())
}
