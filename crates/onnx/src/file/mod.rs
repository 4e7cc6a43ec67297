//! Reading a model's messages and tensors.

pub mod proto;
mod stream;
pub mod tensors;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use prost::Message;
use prost::bytes::Buf;
use stream::Stream;

use crate::Error;
use crate::error::{Result, invalid};

pub fn read(path: &Path) -> Result<proto::Model> {
    let failed = |error| Error::file(path, &error);
    let mut file = File::open(path).map_err(failed)?;
    let metadata = file.metadata().map_err(failed)?;
    let model = if metadata.is_file() {
        let mut stream = Stream::new(file, usize::try_from(metadata.len()).unwrap_or(usize::MAX));
        let model = decode(&mut stream);
        stream.into_error().map_or(model, |error| Err(failed(error)))
    } else {
        // A pipe has no length to check the messages' against. Protobuf allows no more than this.
        let mut bytes = Vec::new();
        file.by_ref().take(1 << 31).read_to_end(&mut bytes).map_err(failed)?;
        decode(&bytes[..])
    };
    model.map_err(|error| match error {
        Error::Invalid(cause) => Error::Invalid(format!("{path:?}: {cause}")),
        other => other,
    })
}

pub fn decode(bytes: impl Buf) -> Result<proto::Model> {
    let other = other_format(bytes.chunk());
    match (proto::Model::decode(bytes), other) {
        (Ok(model @ proto::Model { graph: Some(_), .. }), _) => Ok(model),
        (_, Some(what)) => invalid!("this is no ONNX model, but {what}"),
        (Ok(_), _) => invalid!("this is no ONNX model, or it was cut short: it has no graph"),
        (Err(error), _) if error.to_string().contains("recursion limit") => {
            invalid!("the model's graphs are nested too deeply")
        }
        (Err(error), _) => {
            invalid!("this is no ONNX model, or it is damaged or was cut short ({error})")
        }
    }
}

/// What people get in place of a model, by its first bytes.
fn other_format(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    Some(match start {
        [] => "an empty file",
        _ if text.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; fetch the file with `git lfs pull`"
        }
        _ if text.starts_with(b"<") => "a web page",
        [b'P', b'K', 3, 4, ..] => "a ZIP archive, such as a PyTorch checkpoint",
        [0x1f, 0x8b, ..] => "a gzip archive",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "a file in ONNX Runtime's own format",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file, which has weights and no graph",
        _ => return None,
    })
}
