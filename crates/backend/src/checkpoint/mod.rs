//! Tensors in safetensors files.

mod header;
mod load;
mod save;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use half::{bf16, f16};
use header::Entry;
use positioned_io::ReadAt;
use serde::Deserialize;
use unsnag::{Stored, Tensor};

use crate::{Constant, Error};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// Tensors are read through a buffer of this many bytes.
const CHUNK: usize = 64 << 10;
/// Enough of a file to tell what it is.
const SNIFFED_BYTES: u64 = 512;

/// An open safetensors file, or the shards that an index such as `model.safetensors.index.json`
/// names. Tensors are read when they are asked for.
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
/// let file = Checkpoint::open(&path)?;
/// assert!(file.names().eq(["weights"]));
/// assert_eq!(file.tensor("weights")?, weights.to_tensor()?);
/// device.load(&path)?; // Every parameter at once.
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
pub struct Checkpoint {
    path: PathBuf,
    tensors: BTreeMap<String, FileTensor>,
}

struct FileTensor {
    shard: Arc<Shard>,
    entry: Entry,
}

struct Shard {
    path: PathBuf,
    file: File,
    /// Where its tensors start.
    first: u64,
}

#[derive(Deserialize)]
struct Index {
    /// The shard of each tensor.
    weight_map: BTreeMap<String, PathBuf>,
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

fn io_failure(path: &Path, error: io::Error) -> Error {
    Error::File { path: path.to_owned(), kind: error.kind(), cause: error.to_string() }
}

fn failure(path: &Path, cause: String) -> Error {
    io_failure(path, invalid(cause))
}

enum Contents {
    Tensors(BTreeMap<String, FileTensor>),
    Index(Index),
}

fn read(path: &Path) -> Result<Contents, Error> {
    read_contents(path).map_err(|error| io_failure(path, error))
}

fn read_contents(path: &Path) -> io::Result<Contents> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
    if !header::is_safetensors(&start) {
        if let Some(kind) = header::recognise(&start) {
            return Err(invalid(format!("it is no safetensors file, but {kind}")));
        }
        if let text @ [b'{', ..] = header::as_text(&start) {
            let text = io::BufReader::new(text.chain(file).take(header::MAX_BYTES));
            let refusal = |error| invalid(format!("it is JSON, but no index of shards: {error}"));
            return serde_json::from_reader(text).map(Contents::Index).map_err(refusal);
        }
        return Err(header::broken(&"it does not start with a header"));
    }
    let mut whole = start.chain(&file);
    let (entries, mut first, claimed) = header::read(&mut whole)?;
    if !file.metadata()?.is_file() {
        // A pipe can be read only once.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut whole.take(claimed.saturating_add(1)), &mut copy)?;
        (file, first) = (copy, 0);
    }
    if file.metadata()?.len().checked_sub(first) != Some(claimed) {
        let cause = format!("it does not hold the {claimed} bytes that its header claims");
        return Err(header::broken(&cause));
    }
    let shard = Arc::new(Shard { path: path.to_owned(), file, first });
    let stored = |(name, entry)| (name, FileTensor { shard: Arc::clone(&shard), entry });
    Ok(Contents::Tensors(entries.into_iter().map(stored).collect()))
}

fn read_shards(index: &Path, shards: Index) -> Result<BTreeMap<String, FileTensor>, Error> {
    let mut names_in = BTreeMap::<_, Vec<_>>::new();
    for (name, shard) in shards.weight_map {
        names_in.entry(shard).or_default().push(name);
    }
    let mut tensors = BTreeMap::new();
    for (shard, names) in names_in {
        if !shard.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
            return Err(failure(index, format!("its shard {shard:?} lies outside its folder")));
        }
        let path = index.with_file_name(shard);
        let Contents::Tensors(mut own) = read(&path)? else {
            return Err(failure(&path, "it is named as a shard, but is an index".into()));
        };
        for name in names {
            let missing =
                || failure(&path, format!("it lacks tensor {name:?}, which its index puts there"));
            tensors.insert(name.clone(), own.remove(&name).ok_or_else(missing)?);
        }
    }
    Ok(tensors)
}

impl Checkpoint {
    /// Opens a file or an index, and checks the headers.
    ///
    /// # Errors
    /// If a file cannot be read, is of another kind, is not whole, or names a tensor twice.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let tensors = match read(path)? {
            Contents::Tensors(tensors) => tensors,
            Contents::Index(index) => read_shards(path, index)?,
        };
        Ok(Self { path: path.to_owned(), tensors })
    }

    /// The names of its tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Reads one tensor. `F32`, `F16` and `BF16` are read exactly, and so are the counts that PyTorch
    /// keeps as `I64`.
    ///
    /// # Errors
    /// If there is none of that name, it has another dtype or an integer that no f32 holds, or the
    /// file cannot be read.
    pub fn tensor(&self, name: &str) -> Result<Tensor<f32>, Error> {
        let stored = self.find(name)?;
        stored.check_dtype(name)?;
        let mut tensor = Tensor::zeros(&stored.entry.shape)?;
        stored.read(name, Some(tensor.as_mut_slice()))?;
        Ok(tensor)
    }

    /// Reads one tensor as a constant. `F16` and `BF16` stay narrow, and other types are read as by
    /// [`tensor`](Self::tensor).
    ///
    /// # Errors
    /// As for that method.
    pub fn constant(&self, name: &str) -> Result<Constant, Error> {
        let stored = self.find(name)?;
        Ok(match &*stored.entry.dtype {
            "F16" => stored.as_it_is::<f16>()?.into(),
            "BF16" => stored.as_it_is::<bf16>()?.into(),
            _ => self.tensor(name)?.into(),
        })
    }

    fn find(&self, name: &str) -> Result<&FileTensor, Error> {
        let missing = || failure(&self.path, format!("it has no tensor named {name:?}"));
        self.tensors.get(name).ok_or_else(missing)
    }
}

impl FileTensor {
    /// The header's check of the shape holds only for a dtype that we know.
    fn check_dtype(&self, name: &str) -> Result<(), Error> {
        if matches!(&*self.entry.dtype, "F32" | "F16" | "BF16" | "I64") {
            return Ok(());
        }
        let dtype = self.entry.dtype.escape_debug();
        let cause = format!("tensor {name:?} has dtype {dtype}, not F32, F16, BF16 or I64");
        Err(failure(&self.shard.path, cause))
    }

    /// `T` must be its dtype.
    fn as_it_is<T: Stored + bytemuck::Pod>(&self) -> Result<Tensor<T>, Error> {
        let (mut tensor, Shard { path, file, first }) =
            (Tensor::zeros(&self.entry.shape)?, &*self.shard);
        let bytes = bytemuck::cast_slice_mut(tensor.as_mut_slice());
        file.read_exact_at(first + self.entry.data_offsets[0], bytes)
            .map_err(|error| io_failure(path, error))?;
        Ok(tensor)
    }

    /// Reads the elements into `out`, or with none, only shows that they can be read.
    fn read(&self, name: &str, out: Option<&mut [f32]>) -> Result<(), Error> {
        let exact = |count: i64| Some(count as f32).filter(|&it| it as i128 == i128::from(count));
        let outcome = match &*self.entry.dtype {
            "F32" => self.convert(name, out, |bytes| Some(f32::from_le_bytes(bytes))),
            "F16" => self.convert(name, out, |bytes| Some(f16::from_le_bytes(bytes).to_f32())),
            "BF16" => self.convert(name, out, |bytes| Some(bf16::from_le_bytes(bytes).to_f32())),
            "I64" => self.convert(name, out, |bytes| exact(i64::from_le_bytes(bytes))),
            _ => return self.check_dtype(name),
        };
        outcome.map_err(|error| io_failure(&self.shard.path, error))
    }

    fn convert<const SIZE: usize>(
        &self,
        name: &str,
        out: Option<&mut [f32]>,
        convert: impl Fn([u8; SIZE]) -> Option<f32>,
    ) -> io::Result<()> {
        let [start, end] = self.entry.data_offsets;
        let mut buffer = vec![0; (end - start).min(CHUNK as u64) as usize];
        let mut pieces = out.map(|out| out.chunks_mut(CHUNK / SIZE));
        for offset in (start..end).step_by(CHUNK) {
            let bytes = &mut buffer[..(end - offset).min(CHUNK as u64) as usize];
            self.shard.file.read_exact_at(self.shard.first + offset, bytes)?;
            let values = bytes.as_chunks().0.iter().map(|&bytes| convert(bytes));
            if values.clone().any(|value| value.is_none()) {
                return Err(invalid(format!("tensor {name:?} has an integer that no f32 holds")));
            }
            let piece = pieces.as_mut().and_then(Iterator::next).unwrap_or_default();
            piece.iter_mut().zip(values).for_each(|(out, value)| *out = value.unwrap_or(0.0));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checkpoint").field("path", &self.path).finish_non_exhaustive()
    }
}
