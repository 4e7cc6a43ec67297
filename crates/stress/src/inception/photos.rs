//! A folder with a folder of photos for each class.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use indicatif::HumanBytes;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_64;

use super::picture;

const EXTENSIONS: [&str; 5] = ["jpg", "jpeg", "jpe", "jfif", "png"];
const SPLITS: [&str; 7] = ["train", "training", "val", "valid", "validation", "test", "testing"];
/// One photo of so many in each class is never trained on.
const HELD_OUT_OF: usize = 5;

pub struct Photo {
    pub path: PathBuf,
    pub class: usize,
}

#[derive(Default)]
pub struct Photos {
    /// In the order of their names.
    pub classes: Vec<String>,
    pub held_out: Vec<Photo>,
    training: Vec<Photo>,
    /// The pass through the training photos that is under way, and its order.
    epoch: Option<(usize, Vec<usize>)>,
    /// Files that are no photos, or belong to no class.
    skipped: Vec<PathBuf>,
    /// Folders with no photos.
    empty: Vec<String>,
    /// The most bytes that reading one photo takes, and that photo.
    pub largest: (usize, PathBuf),
}

/// Systems and editors leave these about, and some have the names of photos.
fn is_hidden(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() > 0 && (name.starts_with('.') || name == "__MACOSX" || name == "@eaDir")
}

fn is_photo(path: &Path) -> bool {
    path.extension().is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

impl Photos {
    /// It looks into each photo, so that most damage shows before any work is done.
    pub fn list(folder: &Path, size: [usize; 2]) -> Result<Self> {
        let (mut photos, mut classes) = (Self::default(), Vec::<(String, Vec<PathBuf>)>::new());
        let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| !is_hidden(entry)) {
            let entry = match entry {
                // A link to nothing is a stray file like any other.
                Err(error)
                    if error.depth() > 0
                        && error.path().is_some_and(|it| !it.exists() && !is_photo(it)) =>
                {
                    continue;
                }
                entry => entry.map_err(|error| anyhow!("cannot read {folder:?}: {error}"))?,
            };
            let (kind, path) = (entry.file_type(), entry.path());
            match (entry.depth(), classes.last_mut()) {
                (0, _) => ensure!(kind.is_dir(), "{folder:?} is no folder"),
                (1, _) if kind.is_dir() => {
                    classes.push((entry.file_name().to_string_lossy().into(), Vec::new()))
                }
                (2.., Some((_, paths))) if kind.is_file() && is_photo(path) => {
                    paths.push(path.into())
                }
                _ if kind.is_dir() => {}
                _ => photos.skipped.push(path.into()),
            }
        }
        photos.empty = classes.extract_if(.., |class| class.1.is_empty()).map(|it| it.0).collect();
        let is_split = |name: &str| SPLITS.iter().any(|it| name.eq_ignore_ascii_case(it));
        ensure!(
            classes.is_empty() || !classes.iter().all(|class| is_split(&class.0)),
            "{folder:?} has a data set's splits, and not its classes; give the one to train on"
        );
        ensure!(
            classes.len() >= 2,
            "{folder:?} must have a folder of JPEG or PNG photos for each class, and at least two, but it has {}",
            classes.len()
        );
        for (class, (name, mut paths)) in classes.into_iter().enumerate() {
            // By their names alone, so that no seed changes which are held out.
            paths.sort_by_cached_key(|path| {
                xxh3_64(path.file_stem().unwrap_or_default().as_encoded_bytes())
            });
            for (index, path) in paths.into_iter().enumerate() {
                photos.largest =
                    photos.largest.max((picture::working_bytes(&path, size)?, path.clone()));
                let own = if index % HELD_OUT_OF == 1 {
                    &mut photos.held_out
                } else {
                    &mut photos.training
                };
                own.push(Photo { path, class });
            }
            photos.classes.push(name);
        }
        ensure!(
            !photos.held_out.is_empty(),
            "{folder:?} has only one photo of each class, and so none to hold out"
        );
        Ok(photos)
    }

    pub fn count(&self) -> usize {
        self.training.len() + self.held_out.len()
    }

    /// The one that a run with this seed trains on after `number` others. Each epoch has a new order.
    pub fn training(&mut self, seed: u64, number: usize) -> &Photo {
        let (len, wanted) = (self.training.len(), number / self.training.len());
        self.epoch.take_if(|epoch| epoch.0 != wanted);
        let (_, order) = self.epoch.get_or_insert_with(|| {
            let mut order = Vec::from_iter(0..len);
            order.shuffle(&mut SmallRng::seed_from_u64(seed.wrapping_add(wanted as u64)));
            (wanted, order)
        });
        &self.training[order[number % len]]
    }
}

impl std::fmt::Display for Photos {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const NAMED: usize = 12;
        const NOTABLE_BYTES: usize = 64 << 20;
        let (training, held_out, count) =
            (self.training.len(), self.held_out.len(), self.classes.len());
        write!(f, "{training} photos to train on and {held_out} held out, in {count} classes: ")?;
        write!(
            f,
            "{:?}{}",
            &self.classes[..count.min(NAMED)],
            if count > NAMED { " and more" } else { "" }
        )?;
        if self.largest.0 > NOTABLE_BYTES {
            let (bytes, path) = (HumanBytes(self.largest.0 as u64), &self.largest.1);
            write!(f, "\n{bytes} of the memory limit are kept for decoding {path:?}")?;
        }
        if let Some(first) = self.empty.first() {
            write!(
                f,
                "\nfolders with no JPEG or PNG are no classes: {} such as {first:?}",
                self.empty.len()
            )?;
        }
        match &self.skipped[..] {
            [] => Ok(()),
            [only] => write!(f, "\nskipped {only:?}, which is no JPEG or PNG of a class"),
            all @ [first, ..] => write!(
                f,
                "\nskipped {} files that are no JPEG or PNG of a class, such as {first:?}",
                all.len()
            ),
        }
    }
}
