//! One step's tensors in a file, to compare with another framework's.

use std::path::Path;

use anyhow::{Context, Result};
use unsnag::{Serial, Tensor};
use unsnag_backend::{Device, Parameter};

use unsnag_workloads::rows;

use super::COLOURS;
use super::model::Model;
use crate::training::Run;

#[derive(Default)]
pub struct Dump {
    pub images: Vec<f32>,
    pub labels: Vec<f32>,
    pub logits: Vec<f32>,
    activations: Vec<(String, Tensor<f32>)>,
}

impl Dump {
    /// Runs all its images forward once more, since a step keeps no activation to its end.
    pub fn add_activations(&mut self, model: &mut Model, run: &mut Run<'_>) -> Result<()> {
        let len = self.labels.len();
        let pass = model.pass(&mut run.weights, len, false)?;
        let (names, values): (Vec<_>, Vec<_>) = pass.activations.iter().cloned().unzip();
        let mut plan = (run.weights.device.compile(&pass.graph, &values))
            .context("there is no room for --dump-activations; try a smaller --batch")?;
        let images = self.images.chunks(self.images.len() / len);
        rows(&mut plan.input_mut(pass.images)?, 3)
            .zip(images)
            .for_each(|(to, from)| to.copy_from_slice(from));
        for (name, output) in names.into_iter().zip(run.plan(&mut plan)?.iter()) {
            let tensor = Tensor::from_vec(output.to_vec()?, output.shape())?;
            self.activations.push((format!("{name}.activation"), tensor));
        }
        Ok(())
    }

    pub fn write(
        self,
        path: &Path,
        [height, width]: [usize; 2],
        gradients: &[Parameter],
    ) -> Result<()> {
        let (device, len) = (Device::builder().executor(Serial).build()?, self.labels.len());
        let classes = self.logits.len() / len;
        let mut kept = vec![
            device.parameter(
                "images",
                Tensor::from_vec(self.images, &[len, height, width, COLOURS])?,
            )?,
            device.parameter("labels", Tensor::from_vec(self.labels, &[len])?)?,
            device.parameter("logits", Tensor::from_vec(self.logits, &[len, classes])?)?,
        ];
        for gradient in gradients {
            kept.push(device.parameter(gradient.name(), gradient.to_tensor()?)?);
        }
        for (name, tensor) in self.activations {
            kept.push(device.parameter(&name, tensor)?);
        }
        Ok(device.save(path)?)
    }
}
