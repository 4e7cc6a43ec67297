//! Parameters in a safetensors file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use unsnag::{Serial, Tensor};

use crate::parameter::adam_owner;
use crate::{Device, Error, Parameter};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// The format's limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A safetensors file, read into memory.
///
/// ```
/// use unsnag::Tensor;
/// use unsnag_backend::{Checkpoint, Device};
///
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = directory.path().join("model.safetensors");
/// let device = Device::builder().build()?;
/// let weights = device.parameter("weights", Tensor::from_fn(&[2, 3], |i| i as f32)?)?;
/// device.save(&path)?;
///
/// assert_eq!(Checkpoint::open(&path)?.tensor("weights")?, weights.to_tensor()?);
/// device.load(&path)?; // Every parameter at once.
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
pub struct Checkpoint {
    path: PathBuf,
    /// All that follows the header.
    bytes: Vec<u8>,
    index: Metadata,
}

fn io_failure(path: &Path, error: io::Error) -> Error {
    Error::File { path: path.to_owned(), kind: error.kind(), cause: error.to_string() }
}

fn failure(path: &Path, cause: String) -> Error {
    io_failure(path, io::Error::new(io::ErrorKind::InvalidData, cause))
}

/// The header is checked first, so that a wrong file is refused at once, however large.
fn read(mut file: File) -> io::Result<(Metadata, Vec<u8>)> {
    let broken = |cause: &dyn std::fmt::Display| {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("it is not a whole safetensors file: {cause}"),
        )
    };
    let file_len = file.metadata()?.len();
    let mut take = |len: u64| {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len.min(file_len).try_into().unwrap_or(usize::MAX))?;
        Read::by_ref(&mut file).take(len).read_to_end(&mut bytes).map(|_| bytes)
    };
    let len =
        take(8)?.try_into().map(u64::from_le_bytes).map_err(|_| broken(&"it has no header"))?;
    if len > MAX_HEADER_BYTES {
        return Err(broken(&format_args!("its header would be {len} bytes long")));
    }
    let index = parse(&take(len)?).map_err(|error| broken(&error))?;
    let (claimed, bytes) = (index.data_len(), take((index.data_len() as u64).saturating_add(1))?);
    if bytes.len() != claimed {
        return Err(broken(&format_args!(
            "it does not hold the {claimed} bytes that its header claims"
        )));
    }
    Ok((index, bytes))
}

fn parse(header: &[u8]) -> serde_json::Result<Metadata> {
    serde_json::Deserializer::from_slice(header).deserialize_map(DistinctNames)?;
    serde_json::from_slice(header)
}

/// The format forbids a name to repeat, but the library's reader keeps the last.
struct DistinctNames;

impl<'de> Visitor<'de> for DistinctNames {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let mut names = HashSet::<String>::new();
        while let Some((name, IgnoredAny)) = map.next_entry()? {
            if let Some(name) = names.replace(name) {
                return Err(de::Error::custom(format_args!("it names {name:?} twice")));
            }
        }
        Ok(())
    }
}

impl Checkpoint {
    /// Reads a file.
    ///
    /// # Errors
    /// If it cannot be read, is not whole, or names a tensor twice.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (index, bytes) =
            File::open(path).and_then(read).map_err(|error| io_failure(path, error))?;
        Ok(Self { path: path.to_owned(), bytes, index })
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
        Ok((&info.shape, &self.bytes[info.data_offsets.0..info.data_offsets.1]))
    }

    fn bytes_of(&self, name: &str, wanted: &[usize]) -> Result<&[u8], Error> {
        match self.find(name)? {
            (shape, bytes) if shape == wanted => Ok(bytes),
            (shape, _) => Err(failure(
                &self.path,
                format!("tensor {name:?} has shape {shape:?}, but the parameter has {wanted:?}"),
            )),
        }
    }

    /// Adam's state for a parameter, which is there whole or not at all.
    fn state_of(&self, parameter: &Parameter) -> Result<Option<Vec<&[u8]>>, Error> {
        let parts = parameter.adam_parts();
        let has_any = parts.iter().any(|(name, _)| self.index.info(name).is_some());
        has_any
            .then(|| parts.iter().map(|(name, shape)| self.bytes_of(name, shape)).collect())
            .transpose()
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checkpoint").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Device {
    /// Writes every parameter and the optimizer's state as safetensors, between steps. The file is
    /// replaced whole or not at all.
    ///
    /// # Errors
    /// If a parameter is half updated, the file cannot be written, the names and shapes are past
    /// the format's limit of 100 MB, or this thread is in the middle of a step.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, turn) = (path.as_ref(), self.0.turns.read(&Serial)?);
        let parameters = with_state(&self.owners());
        parameters.iter().try_for_each(Parameter::check_whole)?;
        let write = || {
            // Through a link, and not in its place.
            let mut file = AtomicWriteFile::open(path.canonicalize().as_deref().unwrap_or(path))?;
            file.write_all(&header(parameters.iter())?)?;
            for parameter in &parameters {
                // SAFETY: it is our turn until the bytes are written.
                file.write_all(bytemuck::cast_slice(unsafe { parameter.elements() }))?;
            }
            drop(turn);
            file.commit()
        };
        write().map_err(|error| io_failure(path, error))
    }

    /// Replaces every parameter with the file's, between steps. Where the file has no state of the
    /// optimizer, that starts afresh.
    ///
    /// # Errors
    /// If the file cannot be read, it and the device differ in a name or a shape, a dtype is not F32,
    /// or this thread is in the middle of a step. No parameter is then changed.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let file = Checkpoint::open(path)?;
        let _turn = self.0.turns.write(&Serial)?;
        let owners = self.owners();
        let is_unknown = |name: &String| !owners.contains_key(adam_owner(name).unwrap_or(name));
        if let Some(name) = file.index.offset_keys().into_iter().filter(is_unknown).min() {
            let cause = format!("it has tensor {name:?}, but the device has no such parameter");
            return Err(failure(&file.path, cause));
        }

        let (mut contents, mut states) = (HashMap::new(), Vec::new());
        for (name, owner) in &owners {
            contents.insert(owner.id(), file.bytes_of(name, owner.shape())?);
            states.extend(file.state_of(owner)?.map(|state| (owner, state)));
        }
        for (owner, bytes) in states {
            let (state, mut holdings) = (owner.adam_state()?, self.holdings());
            state.iter().for_each(|part| part.count_in(&mut holdings));
            contents.extend(state.iter().map(Parameter::id).zip(bytes));
        }
        for parameter in with_state(&owners) {
            // SAFETY: it is our turn to write.
            let elements = unsafe { parameter.elements_mut() };
            match contents.get(&parameter.id()) {
                Some(bytes) => bytemuck::cast_slice_mut(elements).copy_from_slice(bytes),
                None => elements.fill(0.0),
            }
            parameter.set_torn(false);
        }
        Ok(())
    }
}

fn with_state(owners: &BTreeMap<String, Parameter>) -> Vec<Parameter> {
    let own = |owner: &Parameter| {
        [owner.clone()].into_iter().chain(owner.adam_if_used().into_iter().flatten())
    };
    owners.values().flat_map(own).collect()
}

/// All of a file that comes before the elements. The library would build the whole file in memory.
fn header<'a>(parameters: impl Iterator<Item = &'a Parameter>) -> io::Result<Vec<u8>> {
    let mut end = 0;
    let describe = |parameter: &Parameter| {
        let (shape, start) = (parameter.shape().to_vec(), end);
        end += parameter.bytes();
        (
            parameter.name().to_owned(),
            TensorInfo { dtype: Dtype::F32, shape, data_offsets: (start, end) },
        )
    };
    let index =
        Metadata::new(None, parameters.map(describe).collect()).map_err(io::Error::other)?;
    let mut text = serde_json::to_vec(&index)?;
    // Readers that map the file want the elements aligned.
    text.resize(text.len().next_multiple_of(8), b' ');
    if text.len() as u64 > MAX_HEADER_BYTES {
        let cause = "the parameters' names and shapes are past the format's limit of 100 MB";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}
