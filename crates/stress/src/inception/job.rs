//! A run from start to end: load, choose the parts, take the steps, and classify the held-out photos.

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use unsnag::Tensor;
use unsnag_backend::{Parameter, Plan};
use unsnag_workloads::{check_loss, count_right};

use super::dump::Dump;
use super::model::{Design, Model, Network, Pass};
use super::parts::Parts;
use super::photos::Photos;
use super::progress::Progress;
use super::{Flags, picture, pretrained, stripes};
use crate::training::Run;

/// What the process holds beside the device: its code, its stacks, and the graphs of the whole network.
const PROGRAM_BYTES: usize = 40 << 20;

struct Job<'a> {
    flags: &'a Flags,
    model: Model,
    photos: Option<Photos>,
    progress: Progress,
    /// Of the photos' order, and of dropout.
    seed: u64,
}

pub fn run(flags: &Flags, run: &mut Run<'_>) -> Result<()> {
    let photos =
        flags.data.as_ref().map(|folder| Photos::list(folder, flags.image_size)).transpose()?;
    photos.iter().for_each(|photos| run.note(photos));
    let _beside = leave_room(run, flags.model, photos.as_ref())?;

    let (mut job, done) = Job::new(flags, photos, run)?;
    let steps = if flags.train { done..flags.steps } else { 0..flags.steps };
    let update = flags
        .train
        .then(|| job.model.update(&run.weights, &job.progress.steps, flags.learning_rate()));
    let (update, len) = (update.transpose()?, job.micro_batch(run)?);
    if flags.train
        && done == 0
        && let Some(accuracy) = job.held_out_accuracy(run, len)?
    {
        run.note(format!("held-out accuracy before training: {:.1}%", 100.0 * accuracy));
    }
    let outcome = job.take_steps(run, steps, len, update);
    let outcome =
        outcome.and_then(|of_last_batch| Ok(job.held_out_accuracy(run, len)?.or(of_last_batch)));
    // A bad photo leaves the weights of the last whole step, but those that have diverged must not be saved.
    if flags.train && outcome.as_ref().err().is_none_or(|error| error.is::<picture::Unreadable>()) {
        job.progress.save()?;
    }
    run.finish(outcome?)
}

/// For the rest of the process. Memory that is never touched counts against the limit, and is not resident.
fn leave_room(run: &Run<'_>, network: Network, photos: Option<&Photos>) -> Result<Parameter> {
    let bytes = match photos {
        Some(photos) => PROGRAM_BYTES + photos.largest.0,
        None if network == Network::V3 => PROGRAM_BYTES,
        None => 0,
    };
    let untouched = Tensor::zeros(&[bytes / size_of::<f32>()])?;
    Ok(run.weights.device.temporary("the program", untouched)?)
}

impl<'a> Job<'a> {
    /// Also gives the steps that a checkpoint has had.
    fn new(flags: &'a Flags, photos: Option<Photos>, run: &mut Run<'_>) -> Result<(Self, usize)> {
        let names = photos.as_ref().map_or(&[][..], |photos| &photos.classes);
        let classes = if names.is_empty() { stripes::CLASSES } else { names.len() };
        let seed = run.weights.random.clone().random();
        let design = Design {
            network: flags.model,
            size: flags.image_size,
            classes,
            dropout: flags.dropout(),
            seed,
        };
        let model = Model::new(design, &mut run.weights, flags.train)?;
        let settings =
            (flags.batch, flags.image_size, flags.learning_rate(), flags.dropout(), seed);
        let settings = format!("{settings:?} {:?}", photos.as_ref().map(Photos::count));
        let progress =
            Progress::new(&run.weights.device, flags.checkpoint.clone(), names, &settings)?;
        let done = progress.resume(run, flags.train)?;
        if let (None, Some(path)) = (done, &flags.weights)
            && !pretrained::load(path, &model.parameters)?
        {
            run.note(format!("the head is new, since {path:?} has none for {classes} classes"));
        }
        Ok((Self { flags, model, photos, progress, seed }, done.unwrap_or(0)))
    }

    /// It is refused here if it does not fit, before any work is done.
    fn micro_batch(&mut self, run: &mut Run<'_>) -> Result<usize> {
        let Flags { batch, train, micro_batch, .. } = *self.flags;
        let mut parts = Parts { model: &mut self.model, run, train };
        let (len, why) = match (micro_batch, self.progress.micro_batch()?) {
            (Some(len), _) => (len.min(batch), None),
            (None, Some(len)) if train && len <= batch && parts.fits(len) => {
                (len, Some("as in the checkpoint"))
            }
            (None, _) => (parts.choose(batch)?, Some("the fewest that fit the memory limit")),
        };
        if !parts.fits(len) {
            return self.compile(run, len, train).map(|_| len);
        }
        if let Some(why) = why.filter(|_| len < batch) {
            let count = batch.div_ceil(len);
            parts.run.note(format!(
                "micro-batch {len}: each batch of {batch} is taken in {count} parts, {why}"
            ));
        }
        parts.note_repeats(len).map(|()| len)
    }

    fn compile(&mut self, run: &mut Run<'_>, len: usize, train: bool) -> Result<(Pass, Plan)> {
        let pass = self.model.pass(&mut run.weights, len, train)?;
        match run.weights.device.compile(&pass.graph, &pass.outputs) {
            Ok(plan) => Ok((pass, plan)),
            Err(error) => {
                Err(Parts { model: &mut self.model, run, train: self.flags.train }
                    .advise(error, len))
            }
        }
    }

    /// Gives the accuracy on the last batch.
    fn take_steps(
        &mut self,
        run: &mut Run<'_>,
        steps: std::ops::Range<usize>,
        len: usize,
        mut update: Option<[Plan; 2]>,
    ) -> Result<Option<f64>> {
        let Flags { batch, train, .. } = *self.flags;
        let (pass, mut plan) = self.compile(run, len, train)?;
        if train {
            self.progress.start(run, len, &self.model.parameters)?;
        }
        // Each step draws the seed of its stripes.
        (0..steps.start).for_each(|_| _ = run.weights.random.random::<u64>());
        let (mut step, mut accuracy) = (steps.start, None);
        run.steps(steps.len(), pass.flops_per_image * batch as f64, plan.memory(), |run| {
            let dump =
                self.flags.dump.as_ref().filter(|_| step == steps.start).map(|_| Dump::default());
            let (loss, right) = self.batch(run, (&pass, &mut plan, len), step, dump)?;
            (step, accuracy) = (step + 1, Some(right as f64 / batch as f64));
            check_loss(loss, step)?;
            if let Some([descent, clearing]) = &mut update {
                let is_finite = run.plan(descent)?[0].iter().all(f32::is_finite);
                ensure!(
                    is_finite,
                    "the gradient is not finite at step {step}; the training has diverged"
                );
                run.plan(clearing)?;
                self.progress.save_if_due()?;
            }
            Ok(loss)
        })?;
        Ok(accuracy)
    }

    /// Runs each part of a step's batch. Gives the loss, and how many images were classified rightly.
    fn batch(
        &mut self,
        run: &mut Run<'_>,
        (pass, plan, len): (&Pass, &mut Plan, usize),
        step: usize,
        mut dump: Option<Dump>,
    ) -> Result<(f32, usize)> {
        let Flags { batch, image_size: size, .. } = *self.flags;
        let (stripes_seed, start) = (run.weights.random.random::<u64>(), step * batch);
        let (mut loss, mut right) = (0.0, 0);
        for first in (start..start + batch).step_by(len) {
            run.status(format!("image {} of {batch}", first - start + 1));
            let classes = pass.fill(
                plan,
                first..(first + len).min(start + batch),
                batch,
                |number, image| {
                    let class = match &mut self.photos {
                        Some(photos) => {
                            let photo = photos.training(self.seed, number);
                            picture::read(&photo.path, size, image).map(|()| photo.class)?
                        }
                        None => {
                            let seed = stripes_seed.wrapping_add((number - start) as u64);
                            stripes::draw(image, size[1], &mut SmallRng::seed_from_u64(seed))
                        }
                    };
                    dump.iter_mut().for_each(|dump| dump.images.extend_from_slice(image));
                    Ok(class)
                },
            )?;
            let outputs = run.plan(plan)?;
            loss += outputs[0].iter().sum::<f32>();
            if let Some(dump) = &mut dump {
                dump.labels.extend(classes.iter().map(|&class| class as f32));
                dump.logits.extend(outputs[1].slice(0, 0..classes.len())?.iter());
            }
            right += count_right(&outputs[1], classes)?;
        }
        if let Some((mut dump, path)) = dump.zip(self.flags.dump.as_ref()) {
            if self.flags.dump_activations {
                dump.add_activations(&mut self.model, run)?;
            }
            dump.write(path, size, &self.model.gradients)?;
        }
        Ok((loss, right))
    }

    fn held_out_accuracy(&mut self, run: &mut Run<'_>, len: usize) -> Result<Option<f64>> {
        let Some(photos) = self.photos.take() else { return Ok(None) };
        let (count, mut right) = (photos.held_out.len(), 0);
        let len = len.min(count);
        let (pass, mut plan) = self.compile(run, len, false)?;
        for first in (0..count).step_by(len) {
            run.status(format!("held-out photo {} of {count}", first + 1));
            let classes =
                pass.fill(&mut plan, first..count.min(first + len), len, |number, image| {
                    let photo = &photos.held_out[number];
                    picture::read(&photo.path, self.flags.image_size, image).map(|()| photo.class)
                })?;
            right += count_right(&plan.run(&[])?[1], classes)?;
        }
        self.photos = Some(photos);
        Ok(Some(right as f64 / count as f64))
    }
}
