//! Where a run has come to, and the file that it resumes from.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use unsnag::{Tensor, View};
use unsnag_backend::{Device, Parameter};
use xxhash_rust::xxh3::xxh3_64;

use super::layers::Parameters;
use super::model::MAX_COUNT;
use crate::training::Run;

const SAVE_EVERY: Duration = Duration::from_secs(60);

/// Its numbers are parameters, so that they are saved with the weights.
pub struct Progress {
    device: Device,
    file: Option<PathBuf>,
    saved: Instant,
    pub steps: Parameter,
    /// The last bits depend on it, so a resumed run keeps it.
    micro_batch: Parameter,
    /// Hashes of the classes' names, and of all else that decides the steps.
    classes: Parameter,
    settings: Parameter,
}

fn count(parameter: &Parameter) -> Result<usize> {
    Ok(parameter.to_tensor()?.as_slice()[0] as usize)
}

fn hash(text: &str) -> usize {
    (xxh3_64(text.as_bytes()) % MAX_COUNT as u64) as usize
}

impl Progress {
    pub fn new(
        device: &Device,
        file: Option<PathBuf>,
        classes: &[String],
        settings: &str,
    ) -> Result<Self> {
        let number = |name, count: usize| {
            anyhow::Ok(device.parameter(name, Tensor::from_vec(vec![count as f32], &[])?)?)
        };
        Ok(Self {
            device: device.clone(),
            file,
            saved: Instant::now(),
            steps: number("run.steps", 0)?,
            micro_batch: number("run.micro_batch", 0)?,
            classes: number("run.classes", hash(&classes.join("/")))?,
            settings: number("run.settings", hash(settings))?,
        })
    }

    /// Loads the file, unless there is none yet to train into. Returns how many steps it has had.
    pub fn resume(&self, run: &Run<'_>, train: bool) -> Result<Option<usize>> {
        let Some(file) = self.file.as_ref().filter(|file| !train || file.exists()) else {
            return Ok(None);
        };
        let (classes, settings) = (count(&self.classes)?, self.settings.to_tensor()?);
        let advice = "to start from a v3's weights, give them as --weights";
        let cause = format!(
            "cannot resume; --checkpoint must be of this --model and these classes ({advice})"
        );
        self.device.load(file).context(cause)?;
        ensure!(
            count(&self.classes)? == classes,
            "{file:?} was trained on other classes; {advice}"
        );
        let (steps, has_changed) =
            (count(&self.steps)?, train && self.settings.to_tensor()? != settings);
        let remark = if has_changed { ", with other flags or photos than these" } else { "" };
        run.note(format!(
            "the weights are those of the checkpoint, which has had {steps} steps{remark}"
        ));
        self.settings.set(&settings)?;
        Ok(Some(steps))
    }

    /// That of the run that was resumed.
    pub fn micro_batch(&self) -> Result<Option<usize>> {
        Ok(Some(count(&self.micro_batch)?).filter(|&len| len > 0))
    }

    /// It saves at once, so that a wrong path costs no run.
    pub fn start(&mut self, run: &Run<'_>, micro_batch: usize, weights: &Parameters) -> Result<()> {
        self.micro_batch.set(View::new(&[micro_batch as f32], &[])?)?;
        if let Some(file) = self.file.clone() {
            // Between any two plans the weights are those of a whole step. A device saves only the parameters that
            // are alive, and the run may end meanwhile.
            let own = [&self.steps, &self.micro_batch, &self.classes, &self.settings];
            let (device, alive) =
                (self.device.clone(), Vec::from_iter(weights.by_name.values().chain(own).cloned()));
            run.save_on_interrupt(Box::new(move || Ok(device.save(file).map(|()| drop(alive))?)));
        }
        self.save()
    }

    pub fn save(&mut self) -> Result<()> {
        self.file.iter().try_for_each(|file| self.device.save(file))?;
        self.saved = Instant::now();
        Ok(())
    }

    pub fn save_if_due(&mut self) -> Result<()> {
        if self.saved.elapsed() >= SAVE_EVERY { self.save() } else { Ok(()) }
    }
}
