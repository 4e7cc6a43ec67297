//! Published weights of Inception v3.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use unsnag_backend::Checkpoint;

use super::layers::Parameters;
use super::v3::{FIRST, HEAD};

/// Returns whether the file's head was taken too. It is if it has as many classes.
pub fn load(path: &Path, parameters: &Parameters) -> Result<bool> {
    let file = Checkpoint::open(path)?;
    // Wrappers put such things as `module.` before every name.
    let prefix = file.names().find_map(|name| name.strip_suffix(FIRST)).with_context(|| {
        format!("{path:?} is no Inception v3 of torchvision or timm: it has no tensor {FIRST:?}")
    })?;
    let read = |name: &str| file.tensor(&format!("{prefix}{name}"));
    let has_head = HEAD
        .iter()
        .all(|&name| read(name).is_ok_and(|it| it.shape() == parameters.by_name[name].shape()));
    for (name, parameter) in &parameters.by_name {
        if has_head || !HEAD.contains(&name.as_str()) {
            let tensor = read(name)?;
            ensure!(
                tensor.as_slice().iter().all(|it| it.is_finite()),
                "{path:?}: tensor {name:?} is not finite"
            );
            parameter.set(&tensor).with_context(|| format!("{path:?} does not fit"))?;
        }
    }
    Ok(has_head)
}
