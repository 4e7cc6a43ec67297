//! Tensors, from the model's own file or from others beside it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use unsnag::Layout;
use unsnag_backend::{Array, ArrayView, Constant, Dtype};

use super::{other_format, proto, stream};
use crate::Error;
use crate::error::{Result, invalid};

/// The type with this number in ONNX, or else its name.
pub fn dtype(number: i64) -> Result<Dtype, String> {
    let name = match number {
        1 => return Ok(Dtype::F32),
        2 => return Ok(Dtype::U8),
        3 => return Ok(Dtype::I8),
        6 => return Ok(Dtype::I32),
        7 => return Ok(Dtype::I64),
        9 => return Ok(Dtype::Bool),
        10 => return Ok(Dtype::F16),
        16 => return Ok(Dtype::Bf16),
        4 => "u16",
        5 => "i16",
        8 => "string",
        11 => "f64",
        12 => "u32",
        13 => "u64",
        14 | 15 => "complex",
        17..=20 | 24 => "f8",
        21 => "u4",
        22 => "i4",
        23 => "f4",
        other => return Err(format!("number {other}")),
    };
    Err(name.into())
}

/// A tensor that is one `f64`, as an `f32`.
pub fn double_as_float(tensor: &proto::Tensor) -> Option<Constant> {
    let is_one = tensor.dtype == 11 && tensor.dims.iter().all(|&len| len == 1);
    let number = match tensor.doubles[..] {
        [number] => number,
        _ => f64::from_le_bytes(tensor.raw[..].try_into().ok()?),
    };
    Array::new(&[number as f32], &vec![1; tensor.dims.len()])
        .ok()
        .filter(|_| is_one)
        .map(Constant::from)
}

/// `folder` is where external data may lie.
pub fn array(tensor: proto::Tensor, dtype: Dtype, folder: Option<&Path>) -> Result<Array> {
    let proto::Tensor { dims, name, .. } = &tensor;
    let shape: Option<Vec<_>> = dims.iter().map(|&len| usize::try_from(len).ok()).collect();
    let bytes = shape
        .as_ref()
        .and_then(|shape| Layout::row_major(shape).ok()?.len().checked_mul(dtype.bytes()));
    let Some((shape, len)) = shape.zip(bytes) else {
        invalid!("tensor {name:?} has the impossible shape {:?}", &dims[..dims.len().min(70)]);
    };
    let name = name.clone();
    let mut bytes = match dtype {
        _ if tensor.is_external => external(&tensor, len, folder)?,
        _ if !tensor.raw.is_empty() => tensor.raw.into(),
        Dtype::F32 => tensor.floats.iter().flat_map(|it| it.to_le_bytes()).collect(),
        Dtype::I64 => tensor.int64s.iter().flat_map(|it| it.to_le_bytes()).collect(),
        _ => tensor
            .int32s
            .iter()
            .flat_map(|it| it.to_le_bytes().into_iter().take(dtype.bytes()))
            .collect(),
    };
    if bytes.len() != len {
        invalid!("tensor {name:?} of {dtype} {shape:?} needs {len} bytes, but has {}", bytes.len());
    }
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    Ok(Array::from_bytes(dtype, &shape, bytes)?)
}

fn external(tensor: &proto::Tensor, len: usize, folder: Option<&Path>) -> Result<Vec<u8>> {
    let entry =
        |key: &str| tensor.external.iter().find(|it| it.key == key).map(|it| it.value.as_str());
    let (name, location) = (&tensor.name, entry("location").unwrap_or_default());
    let number = |key: &str, default: u64| entry(key).map_or(Some(default), |it| it.parse().ok());
    let (Some(offset), true) =
        (number("offset", 0), number("length", len as u64) == Some(len as u64))
    else {
        invalid!(
            "tensor {name:?} needs {len} bytes of {location:?}, but its offset or length says otherwise"
        );
    };
    let Some(folder) = folder else {
        invalid!(
            "tensor {name:?} is in the file {location:?}, which a model given as bytes cannot reach; load it by its path"
        );
    };
    let path = inside(folder, location)?;
    let failed = |error| Error::file(folder.join(location), &error);
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_file() {
        invalid!("the external data {location:?} is not a plain file");
    }
    let mut file = File::open(&path).map_err(failed)?;
    if offset.saturating_add(len as u64) > metadata.len() {
        let (mut start, size) = (Vec::new(), metadata.len());
        file.take(64).read_to_end(&mut start).map_err(failed)?;
        let what = other_format(&start).unwrap_or("cut short");
        invalid!(
            "{location:?} is {what}: it has {size} bytes, but tensor {name:?} needs {len} from byte {offset}"
        );
    }
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))
        .and_then(|_| stream::read_more(&mut file, len, &mut bytes))
        .map_err(failed)?;
    Ok(bytes)
}

/// Where a location leads, unless that is out of the folder.
fn inside(folder: &Path, location: &str) -> Result<PathBuf> {
    // Models that were saved on Windows have its separator.
    let relative = PathBuf::from(location.replace('\\', "/"));
    let goes_down =
        relative.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    if goes_down && !location.is_empty() {
        let real = |path: &Path| path.canonicalize().map_err(|error| Error::file(path, &error));
        let (path, folder) = (real(&folder.join(relative))?, real(folder)?);
        // Hugging Face's cache has each file of `snapshots/REVISION/` as a link into `blobs/`.
        let snapshots = folder.ancestors().find(|it| it.ends_with("snapshots"));
        if path.starts_with(&folder)
            || snapshots.is_some_and(|it| path.starts_with(it.with_file_name("blobs")))
        {
            return Ok(path);
        }
    }
    invalid!("the external data {location:?} is outside the model's folder")
}

/// The elements as a type that they are cast to.
pub fn elements<T: unsnag_backend::Scalar>(view: &ArrayView<'_>) -> Result<Vec<T>> {
    let (array, mut all) = (view.cast(T::DTYPE)?, Vec::new());
    let elements = array.as_slice()?;
    all.try_reserve_exact(elements.len()).map_err(|error| Error::Invalid(error.to_string()))?;
    all.extend_from_slice(elements);
    Ok(all)
}
