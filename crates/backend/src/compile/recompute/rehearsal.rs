//! A run on paper. When its tensors pass the budget, it drops the one that costs least to get back, for its size and
//! for how long it is not needed. That is Kirisame and others' dynamic rematerialisation, but it knows the future.

use super::{MAX_REPEATED, time};
use crate::compile::program::{Program, Source, Storage, Task};
use crate::op::Kernel;

/// Of more tensors than this, each choice looks at a sample.
const MAX_CANDIDATES: usize = 400;
/// Dropping a tensor that is so many times smaller than the mean would gain next to nothing.
const NEGLIGIBLE: usize = 64;

/// What is known of a storage of the original program. Times are places in the order of its tasks.
#[derive(Default)]
struct Tensor {
    bytes: usize,
    /// When it is made, if that can be repeated.
    maker: Option<usize>,
    /// When it is read, in order.
    reads: Vec<usize>,
    /// The storage of the new program that has it now.
    place: Option<usize>,
    /// Until when a dropped tensor needs it, to be made again.
    wanted: usize,
    /// How many of the tasks in hand still read it.
    locks: usize,
    /// Whether it is among the candidates.
    is_listed: bool,
    /// The last search that came by.
    search: usize,
}

pub struct Rehearsal<'a> {
    old: &'a Program,
    new: Program,
    /// With their indices and their rough times.
    tasks: Vec<(usize, &'a Task, f64)>,
    tensors: Vec<Tensor>,
    updates: Vec<(usize, Task)>,
    /// It includes all that could be dropped.
    candidates: Vec<usize>,
    least_dropped: usize,
    now: usize,
    budget: usize,
    held: usize,
    peak: usize,
    /// The time that repeats may still take.
    allowance: f64,
    looks: &'a mut usize,
    searches: usize,
}

impl<'a> Rehearsal<'a> {
    pub fn new(old: &'a Program, order: &[usize], budget: usize, looks: &'a mut usize) -> Self {
        let of_index = |&index: &usize| old.tasks[index].as_ref().map(|it| (index, it, time(it)));
        let tasks = Vec::from_iter(order.iter().filter_map(of_index));
        let of_storage = |storage: usize| Tensor {
            bytes: old.arena_bytes(storage),
            place: (!matches!(old.storages[storage].source, Source::Result(_))).then_some(storage),
            ..Tensor::default()
        };
        let mut tensors = Vec::from_iter((0..old.storages.len()).map(of_storage));
        for (now, &(_, task, _)) in tasks.iter().enumerate() {
            task.inputs.iter().for_each(|input| tensors[input.storage].reads.push(now));
            let has_effect = match &task.kernel {
                Kernel::Expose => true,
                Kernel::Attention(attend) => attend.cache.is_some(),
                _ => old.is_update(task),
            };
            tensors[task.output.storage].maker = (!has_effect).then_some(now);
        }
        old.outputs.iter().for_each(|output| tensors[output.storage].maker = None);
        let held = tensors.iter().filter(|it| it.place.is_some()).map(|it| it.bytes).sum();
        let mean = tensors.iter().map(|it| it.bytes / tasks.len().max(1)).sum::<usize>();
        Self {
            old,
            new: old.without_steps(),
            allowance: MAX_REPEATED as f64 * tasks.iter().map(|task| task.2).sum::<f64>(),
            tasks,
            tensors,
            updates: Vec::new(),
            candidates: Vec::new(),
            least_dropped: 1 + mean / NEGLIGIBLE,
            now: 0,
            budget,
            held,
            peak: held,
            looks,
            searches: 0,
        }
    }

    /// The new program, and the most bytes that it held.
    pub fn run(mut self) -> Option<(Program, usize)> {
        for now in 0..self.tasks.len() {
            self.now = now;
            let mut needed = vec![now];
            self.search_back(now, |_, maker| needed.extend(maker));
            needed.sort_unstable();
            for input in needed.iter().flat_map(|&at| &self.tasks[at].1.inputs) {
                self.tensors[input.storage].locks += 1;
            }
            needed.into_iter().for_each(|at| self.take(at));
            if self.allowance < 0.0 || *self.looks == 0 {
                return None;
            }
        }
        // The host sees the gradients in the order of their updates.
        self.updates.sort_by_key(|update| update.0);
        self.new.tasks.extend(self.updates.into_iter().map(|update| Some(update.1)));
        self.new.storages.shrink_to_fit();
        self.new.tasks.shrink_to_fit();
        Some((self.new, self.peak))
    }

    /// Adds a task, whose inputs are held and locked.
    fn take(&mut self, at: usize) {
        let (index, original, time) = self.tasks[at];
        let (mut task, made) =
            (Task { is_repeat: at < self.now, ..original.clone() }, original.output.storage);
        for input in &mut task.inputs {
            input.storage = self.tensors[input.storage].place.expect("it was made and locked");
        }
        let is_update = self.old.is_update(original);
        let is_spent =
            |input: usize| self.tensors[input].locks == 1 && self.next_use(input).is_none();
        let is_in_place = original
            .overwritable()
            .any(|it| is_spent(it.storage) && self.tensors[it.storage].maker.is_some());
        let more = if is_in_place { 0 } else { self.tensors[made].bytes };
        while self.held + more > self.budget && self.drop_cheapest().is_some() {}
        self.peak = self.peak.max(self.held + more);
        for input in &original.inputs {
            self.tensors[input.storage].locks -= 1;
            self.release(input.storage);
        }
        if is_update {
            return self.updates.push((index, task));
        }

        let source = Source::Result(self.new.tasks.len());
        if task.is_repeat {
            task.output.storage = self.new.storages.len();
            self.new.storages.push(Storage { source, ..self.old.storages[made].clone() });
            self.allowance -= time;
        } else {
            self.new.storages[made].source = source;
        }
        let tensor = &mut self.tensors[made];
        (tensor.place, self.held) = (Some(task.output.storage), self.held + tensor.bytes);
        if tensor.maker.is_some() && !std::mem::replace(&mut tensor.is_listed, true) {
            self.candidates.push(made);
        }
        self.new.tasks.push(Some(task));
    }

    /// When a task after the one in hand will need it.
    fn next_use(&self, storage: usize) -> Option<usize> {
        let Tensor { reads, wanted, .. } = &self.tensors[storage];
        let read = reads.get(reads.partition_point(|&read| read <= self.now));
        read.copied().or((*wanted > self.now).then_some(*wanted))
    }

    /// Frees it if nothing will need it.
    fn release(&mut self, storage: usize) {
        let Tensor { maker: Some(_), locks: 0, .. } = self.tensors[storage] else { return };
        if self.next_use(storage).is_none() && self.tensors[storage].place.take().is_some() {
            self.held -= self.tensors[storage].bytes;
        }
    }

    fn drop_cheapest(&mut self) -> Option<()> {
        let (mut candidates, held) = (std::mem::take(&mut self.candidates), self.held);
        *self.looks = self.looks.saturating_sub(candidates.len() / 8);
        candidates.retain(|&storage| {
            self.release(storage);
            let tensor = &mut self.tensors[storage];
            tensor.is_listed = tensor.place.is_some() && tensor.bytes >= self.least_dropped;
            tensor.is_listed
        });
        let stride = 1 + candidates.len() / MAX_CANDIDATES;
        let sample =
            Vec::from_iter(candidates.iter().copied().skip(self.now % stride).step_by(stride));
        self.candidates = candidates;
        if self.held < held {
            return Some(());
        }
        let mut best: Option<(f64, usize, usize)> = None;
        for storage in sample {
            let (Tensor { locks: 0, bytes, .. }, Some(next)) =
                (&self.tensors[storage], self.next_use(storage))
            else {
                continue;
            };
            let gain = *bytes as f64 * (next - self.now) as f64;
            let most = best.map_or(self.allowance, |best| self.allowance.min(best.0 * gain));
            best = self.time_lost(storage, most).map(|time| (time / gain, storage, next)).or(best);
        }
        let (_, storage, next) = best.filter(|_| *self.looks > 0)?;
        let tensor = &mut self.tensors[storage];
        let (maker, until) = (tensor.maker?, next.max(tensor.wanted));
        (tensor.place, self.held) = (None, self.held - tensor.bytes);
        self.search_back(maker, |tensor, _| tensor.wanted = tensor.wanted.max(until));
        Some(())
    }

    /// Visits the inputs of a task, and theirs in turn where they are not held. Those come with their makers.
    fn search_back(&mut self, from: usize, mut visit: impl FnMut(&mut Tensor, Option<usize>)) {
        self.searches += 1;
        let mut stack = vec![from];
        while let Some(at) = stack.pop() {
            for input in &self.tasks[at].1.inputs {
                let tensor = &mut self.tensors[input.storage];
                if std::mem::replace(&mut tensor.search, self.searches) != self.searches {
                    let maker = tensor.maker.filter(|_| tensor.place.is_none());
                    visit(tensor, maker);
                    stack.extend(maker);
                }
            }
        }
    }

    /// The time to make a tensor again, with what that needs, and with the dropped ones that need it. There is none if
    /// it is not below `most`. Counting the latter keeps a chain of dropped tensors short.
    fn time_lost(&mut self, storage: usize, most: f64) -> Option<f64> {
        self.searches += 1;
        let (mut total, mut stack) = (0.0, vec![(storage, [true; 2])]);
        while let Some((storage, [goes_back, goes_on])) = stack.pop() {
            let (_, task, time) = self.tasks[self.tensors[storage].maker?];
            (total, *self.looks) = (total + time, self.looks.saturating_sub(1));
            if total >= most {
                return None;
            }
            let earlier =
                task.inputs.iter().filter(|_| goes_back).map(|it| (it.storage, [true, false]));
            let readers =
                self.tensors[storage].reads.iter().take_while(|&&at| goes_on && at < self.now);
            let later = readers.map(|&at| self.tasks[at].1.output.storage);
            let later =
                later.filter(|&it| self.next_use(it).is_some()).map(|it| (it, [false, true]));
            let start = stack.len();
            stack.extend(earlier.chain(later));
            for index in (start..stack.len()).rev() {
                let tensor = &mut self.tensors[stack[index].0];
                if tensor.place.is_some()
                    || std::mem::replace(&mut tensor.search, self.searches) == self.searches
                {
                    stack.swap_remove(index);
                }
            }
        }
        Some(total)
    }
}
