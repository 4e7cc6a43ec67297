//! The header of a safetensors file, and what else users mistake for such a file.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde::de::{self, IgnoredAny, MapAccess, Visitor, value::StrDeserializer};

use super::invalid;
use crate::Parameter;

/// The format's limit.
pub const MAX_BYTES: u64 = 100_000_000;

/// The library's own type would refuse a whole file for one dtype that is newer than it.
#[derive(Deserialize)]
pub struct Entry {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

impl Entry {
    /// Whether it has as many bytes as its shape says, or a dtype whose size we do not know.
    fn is_well_sized(&self) -> bool {
        let [start, end] = self.data_offsets;
        let Some(bytes) = end.checked_sub(start) else { return false };
        let name = StrDeserializer::<de::value::Error>::new(&self.dtype);
        let Ok(dtype) = Dtype::deserialize(name) else { return true };
        let times = |bits: u64, &len: &usize| bits.checked_mul(len as u64);
        let bits = self.shape.iter().try_fold(dtype.bitsize() as u64, times);
        bits.is_some() && bits == bytes.checked_mul(8)
    }
}

/// Says what a file is, if its first bytes show that it is something else.
pub fn recognise(start: &[u8]) -> Option<&'static str> {
    let text = as_text(start);
    Some(match start {
        _ if text.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; fetch the file itself with `git lfs pull`"
        }
        _ if text.starts_with(b"<") => "an HTML page; download the file itself and not its page",
        [b'P', b'K', 3, 4, ..] => "a zip archive, as PyTorch's `torch.save` writes; convert it",
        [0x80, 2..=5, ..] => "a pickle, as old versions of PyTorch write; convert it",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [0x1f, 0x8b, ..] => "compressed with gzip; unpack it",
        _ => return None,
    })
}

/// Without a byte order mark and white space in front.
pub fn as_text(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start()
}

/// Whether a file starts with a length and a JSON object. The length alone may look like anything.
pub fn is_safetensors(start: &[u8]) -> bool {
    start.split_first_chunk().is_some_and(|(len, rest)| {
        u64::from_le_bytes(*len) <= MAX_BYTES && rest.trim_ascii_start().starts_with(b"{")
    })
}

pub fn broken(cause: &dyn fmt::Display) -> io::Error {
    invalid(format!("it is not a whole safetensors file: {cause}"))
}

/// Reads the header and no more. Gives its entries, its own length, and that of the tensors.
pub fn read(mut file: impl Read) -> io::Result<(BTreeMap<String, Entry>, u64, u64)> {
    let mut len = [0; 8];
    file.read_exact(&mut len)?;
    let len = u64::from_le_bytes(len).min(MAX_BYTES);
    let text = io::BufReader::new(file.take(len));
    let Entries(entries) = serde_json::from_reader(text).map_err(|error| broken(&error))?;

    let mut in_order: Vec<_> = entries.iter().collect();
    in_order.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut claimed = 0;
    for (name, entry) in in_order {
        if entry.data_offsets[0] != claimed || !entry.is_well_sized() {
            return Err(broken(&format_args!("the offsets of tensor {name:?} are wrong")));
        }
        claimed = entry.data_offsets[1];
    }
    Ok((entries, 8 + len, claimed))
}

/// The format forbids a name to repeat, but serde's maps keep the last.
struct Entries(BTreeMap<String, Entry>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else if self.0.insert(name.clone(), map.next_value()?).is_some() {
                return Err(de::Error::custom(format_args!("it names {name:?} twice")));
            }
        }
        Ok(self)
    }
}

/// All of a file that comes before the elements. The library would build the whole file in memory.
pub fn write(parameters: &[Parameter]) -> io::Result<Vec<u8>> {
    let mut end = 0;
    let describe = |parameter: &Parameter| {
        let (shape, start) = (parameter.shape().to_vec(), end);
        end += parameter.bytes();
        let info = TensorInfo { dtype: Dtype::F32, shape, data_offsets: (start, end) };
        (parameter.name().to_owned(), info)
    };
    let index = Metadata::new(None, parameters.iter().map(describe).collect());
    let mut text = serde_json::to_vec(&index.map_err(io::Error::other)?)?;
    // Readers that map the file want the elements aligned.
    text.resize(text.len().next_multiple_of(8), b' ');
    if text.len() as u64 > MAX_BYTES {
        let cause = "the parameters' names and shapes are past the format's limit of 100 MB";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}
