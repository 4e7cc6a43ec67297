//! Writing a device's parameters, whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use super::{header, io_failure};
use crate::parameter::with_state;
use crate::{Device, Error, Parameter};

impl Device {
    /// Writes every parameter and the optimizer's state as safetensors, between steps. The file is
    /// replaced whole or not at all, also through a link. Plans that update nothing run meanwhile.
    ///
    /// # Errors
    /// If a parameter is half updated, the path holds something other than a file, the file cannot be
    /// written, the names and shapes are past the format's limit of 100 MB, or this thread is in the
    /// middle of a step.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, guard) = (path.as_ref(), self.parameter_lock().block_writers()?);
        let parameters = with_state(&self.owners()?)?;
        parameters.iter().try_for_each(Parameter::check_whole)?;
        let write = |file: &mut File| {
            file.write_all(&header::write(&parameters)?)?;
            for parameter in &parameters {
                // SAFETY: `guard` keeps writers out until the loop ends, and a parameter is row-major.
                file.write_all(bytemuck::cast_slice(unsafe {
                    parameter.0.slot.elements::<f32>()
                }))?;
            }
            drop(guard);
            Ok(())
        };
        let outcome = target_of(path).and_then(|target| replace(&target, write));
        outcome.map_err(|error| io_failure(path, error))
    }
}

fn replace(target: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // An unnamed file is given its name through `/proc`, which a chroot may lack.
    #[cfg(target_os = "linux")]
    if !Path::new("/proc/self/fd").exists() {
        return replace_named(target, write);
    }
    let mut file = AtomicWriteFile::open(target)?;
    write(file.as_file_mut())?;
    commit(file, target)
}

/// The same through a temporary file that has a name from the start.
#[cfg(target_os = "linux")]
fn replace_named(target: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mode = fs::metadata(target).map_or(usual, |old| old.permissions());
    let mut file =
        tempfile::Builder::new().permissions(mode).tempfile_in(target.with_file_name("."))?;
    write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    Ok(file.persist(target).map(drop)?)
}

/// Follows links to the file that is to be replaced, or to the name that is to be made.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => path.canonicalize(),
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => {
            Err(io::Error::new(ErrorKind::InvalidInput, "it is a pipe or a device, not a file"))
        }
        // A loop of links gives another error, so this ends.
        Err(error) if error.kind() == ErrorKind::NotFound => match fs::read_link(path) {
            Ok(next) => target_of(&path.with_file_name(next)),
            Err(_) => Ok(path.to_owned()),
        },
        Err(error) => Err(error),
    }
}

fn commit(file: AtomicWriteFile, target: &Path) -> io::Result<()> {
    let written = same_file::Handle::from_file(file.try_clone()?)?;
    file.commit().inspect_err(|_| _ = remove_leftover(target, &written))
}

/// If the last step of a commit fails, the library leaves the new file under a hidden name.
fn remove_leftover(target: &Path, written: &same_file::Handle) -> io::Result<()> {
    let hidden = format!(".{}.", target.file_name().unwrap_or_default().to_string_lossy());
    for entry in fs::read_dir(target.with_file_name("."))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&hidden)
            && entry.file_type()?.is_file()
            && same_file::Handle::from_path(entry.path())? == *written
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[cfg(target_os = "linux")]
    #[test]
    fn named_file_replaces_its_target_whole_or_not_at_all() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("weights");
        replace_named(&target, |file| file.write_all(b"old")).unwrap();
        let fail = |file: &mut File| file.write_all(b"new").and(Err(ErrorKind::StorageFull.into()));
        assert!(replace_named(&target, fail).is_err());
        assert_eq!(fs::read(&target).unwrap(), b"old");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn commit_that_fails_leaves_no_file() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("weights");
        let file = AtomicWriteFile::open(&target).unwrap();
        fs::create_dir(&target).unwrap();
        fs::write(directory.path().join(".weights.others"), "").unwrap();
        assert!(commit(file, &target).is_err());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    }
}
