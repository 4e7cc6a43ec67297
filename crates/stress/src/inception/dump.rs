//! One step's tensors in a file, to compare with another framework's.

use std::path::Path;

use anyhow::Result;
use unsnag::{Serial, Tensor};
use unsnag_backend::{Device, Parameter};

use super::COLOURS;

#[derive(Default)]
pub struct Dump {
    pub images: Vec<f32>,
    pub labels: Vec<f32>,
    pub logits: Vec<f32>,
}

impl Dump {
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
        Ok(device.save(path)?)
    }
}
