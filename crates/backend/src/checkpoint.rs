//! Parameters in a safetensors file.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};
use unsnag::Tensor;

use crate::parameter::ADAM_STATE;
use crate::{Device, Error, Parameter};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// A safetensors file, read into memory.
pub struct Checkpoint {
    path: PathBuf,
    bytes: Vec<u8>,
    /// Where the elements start.
    start: usize,
    index: Metadata,
}

fn failure(path: &Path, cause: impl ToString) -> Error {
    Error::File { path: path.to_owned(), cause: cause.to_string() }
}

impl Checkpoint {
    /// Reads a file.
    ///
    /// # Errors
    /// If it cannot be read, or is not whole.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| failure(path, error))?;
        let (header, index) = SafeTensors::read_metadata(&bytes).map_err(|error| {
            failure(path, format!("it is not a whole safetensors file: {error}"))
        })?;
        Ok(Self { path: path.to_owned(), bytes, start: size_of::<u64>() + header, index })
    }

    /// A copy of one tensor.
    ///
    /// # Errors
    /// If the file has none of that name, or it is not of f32s.
    pub fn tensor(&self, name: &str) -> Result<Tensor<f32>, Error> {
        let (shape, bytes) = self.find(name)?;
        let mut tensor = Tensor::zeros(shape)?;
        bytemuck::cast_slice_mut(tensor.as_mut_slice()).copy_from_slice(bytes);
        Ok(tensor)
    }

    fn find(&self, name: &str) -> Result<(&[usize], &[u8]), Error> {
        let Some(info) = self.index.info(name) else {
            return Err(failure(&self.path, format!("it has no tensor named {name:?}")));
        };
        if info.dtype != Dtype::F32 {
            return Err(failure(
                &self.path,
                format!("tensor {name:?} has dtype {}, not F32", info.dtype),
            ));
        }
        Ok((&info.shape, &self.bytes[self.start..][info.data_offsets.0..info.data_offsets.1]))
    }

    /// The elements for a parameter.
    fn bytes_of(&self, parameter: &Parameter) -> Result<&[u8], Error> {
        match self.find(parameter.name())? {
            (shape, bytes) if shape == parameter.shape() => Ok(bytes),
            (shape, _) => Err(failure(
                &self.path,
                format!(
                    "tensor {:?} has shape {shape:?}, but the parameter has {:?}",
                    parameter.name(),
                    parameter.shape()
                ),
            )),
        }
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checkpoint").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Device {
    /// Writes every parameter and the optimiser's state as safetensors, between steps. The file is
    /// replaced whole or not at all.
    ///
    /// # Errors
    /// If a parameter is half updated, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, parameters) = (path.as_ref(), self.parameters());
        let turn = self.0.turns.read()?;
        let mut tensors = Vec::new();
        for parameter in parameters.values() {
            parameter.check_whole()?;
            // SAFETY: it is our turn until the bytes are copied.
            let bytes = bytemuck::cast_slice(unsafe { parameter.elements() });
            tensors.push((
                parameter.name(),
                TensorView::new(Dtype::F32, parameter.shape().to_vec(), bytes)
                    .map_err(|error| failure(path, error))?,
            ));
        }
        let bytes = safetensors::serialize(tensors, None).map_err(|error| failure(path, error))?;
        drop(turn);
        let written = AtomicWriteFile::open(path)
            .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.commit()));
        written.map_err(|error| failure(path, error))
    }

    /// Replaces every parameter with the file's, between steps. Where the file has no state of the
    /// optimiser, that starts afresh.
    ///
    /// # Errors
    /// If the file and the device differ in a name or a shape, or a dtype is not F32. No parameter
    /// is then changed.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (file, mut parameters) = (Checkpoint::open(path)?, self.parameters());
        let owner = |parameters: &BTreeMap<String, Parameter>, name: &str| {
            ADAM_STATE.iter().find_map(|suffix| parameters.get(name.strip_suffix(suffix)?)).cloned()
        };
        let mut names = file.index.offset_keys();
        names.sort();
        for name in names {
            if !parameters.contains_key(&name) {
                let unknown = || {
                    failure(
                        &file.path,
                        format!("it has tensor {name:?}, but the device has no such parameter"),
                    )
                };
                let state = owner(&parameters, &name).ok_or_else(unknown)?.adam_state()?;
                parameters.extend(state.map(|state| (state.name().to_owned(), state)));
            }
        }

        let mut contents = Vec::new();
        for (name, parameter) in &parameters {
            let has_state = |owner: Parameter| {
                ADAM_STATE
                    .iter()
                    .any(|suffix| file.index.info(&format!("{}{suffix}", owner.name())).is_some())
            };
            let starts_afresh = owner(&parameters, name).is_some_and(|owner| !has_state(owner));
            contents
                .push((parameter, (!starts_afresh).then(|| file.bytes_of(parameter)).transpose()?));
        }
        let _turn = self.0.turns.write()?;
        for (parameter, bytes) in contents {
            // SAFETY: it is our turn to write.
            let elements = unsafe { parameter.elements_mut() };
            match bytes {
                Some(bytes) => bytemuck::cast_slice_mut(elements).copy_from_slice(bytes),
                None => elements.fill(0.0),
            }
            parameter.set_torn(false);
        }
        Ok(())
    }
}
