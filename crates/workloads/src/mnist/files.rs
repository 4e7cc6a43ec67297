//! Finds MNIST's files in a folder, as the usual downloads lay them out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

/// Folders are searched if their names have one of these, and only this deep.
const FOLDERS: [&str; 7] = ["mnist", "raw", "gzip", "archive", "train", "test", "t10k"];
const DEPTH: usize = 3;
const SETS: [(usize, &str); 3] = [(0, "train"), (1, "t10k"), (1, "test")];

/// The images and the labels of one set.
pub type Pair = [PathBuf; 2];

/// The training images and labels, and then those of the test set.
type Roles<T> = [[T; 2]; 2];

/// The pair to train on and the pair to test on, of which one may be missing.
pub fn find(directory: &Path) -> anyhow::Result<[Option<Pair>; 2]> {
    let mut entries = Vec::new();
    list(directory, DEPTH, &mut entries)
        .with_context(|| format!("cannot read the directory {directory:?}"))?;
    entries.sort();
    let found = outermost_dataset(directory, &entries)?;

    // Skipping a set that is there would train on the test set, or test on the training set.
    let is_skipped = |path: &&PathBuf| match Name::of(path) {
        Some(Name { set, kind, .. }) => found[set][kind].is_none(),
        None => found[0] == [None; 2] && may_hide_training_set(path),
    };
    if let Some(path) = entries.iter().find(is_skipped) {
        if let (Ok(target), false) = (std::fs::read_link(path), path.exists()) {
            bail!("{path:?} is a link to {target:?}, which does not exist");
        }
        if path.is_file() && Name::of(path).is_some_and(|name| name.is_usable) {
            bail!("{path:?} lies apart from the other files; give a folder that has one dataset");
        }
        bail!("{path:?} is no IDX file under a name that we know; unpack or rename it");
    }
    ensure!(
        found != Roles::default(),
        "{directory:?} has neither train-images-idx3-ubyte nor t10k-images-idx3-ubyte, with or without .gz"
    );
    Ok([pair("train", found[0])?, pair("t10k", found[1])?])
}

fn list(directory: &Path, depth: usize, entries: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(directory)? {
        let path = entry?.path();
        let name = lower_case_name(&path);
        // macOS and downloads leave hidden files beside the real ones.
        if name.starts_with('.') {
            continue;
        }
        if depth > 0 && FOLDERS.iter().any(|word| name.contains(word)) && path.is_dir() {
            // An unreadable folder may be unrelated. If it is named for a set, `find` reports it.
            _ = list(&path, depth - 1, entries);
        }
        entries.push(path);
    }
    Ok(())
}

/// The files of a dataset share a prefix and a folder, but for folders named after a file or a set.
fn outermost_dataset<'a>(
    directory: &Path,
    entries: &'a [PathBuf],
) -> anyhow::Result<Roles<Option<&'a PathBuf>>> {
    let is_named_for_set = |folder: &Path| SETS.iter().any(|set| lower_case_name(folder) == set.1);
    let is_of_a_part =
        |it: &Path| it != directory && (Name::of(it).is_some() || is_named_for_set(it));
    let mut datasets = BTreeMap::<_, Roles<Option<&PathBuf>>>::new();
    for path in entries.iter().filter(|path| path.is_file()) {
        if let Some(Name { prefix, set, kind, is_usable: true }) = Name::of(path) {
            let folder = path.ancestors().skip(1).find(|folder| !is_of_a_part(folder));
            let rank = (folder.map(|folder| folder.components().count()), !prefix.is_empty());
            datasets.entry((rank, folder, prefix)).or_default()[set][kind].get_or_insert(path);
        }
    }
    let mut datasets = datasets.into_iter();
    let Some(((rank, ..), first)) = datasets.next() else { return Ok(Roles::default()) };
    if let Some((_, rival)) = datasets.next().filter(|(key, _)| key.0 == rank) {
        let [one, other] = [first, rival].map(|roles| roles.into_iter().flatten().flatten().next());
        let (one, other) = one.zip(other).expect("each has a file");
        bail!("{one:?} and {other:?} are of two datasets; give a folder that has only one");
    }
    Ok(first)
}

/// Whether it is a folder, an archive or a link that is named for the training set.
fn may_hide_training_set(path: &Path) -> bool {
    let name = lower_case_name(path);
    matches!(name.split_once('.'), None | Some((_, "zip" | "tar" | "tgz" | "tar.gz" | "7z" | "gz")))
        && matches!(name.split('.').next(), Some("train" | "training"))
}

fn pair(set: &str, files: [Option<&PathBuf>; 2]) -> anyhow::Result<Option<Pair>> {
    match files {
        [Some(images), Some(labels)] => Ok(Some([images.clone(), labels.clone()])),
        [Some(found), None] => {
            bail!("{set}-labels-idx1-ubyte is missing, which should hold the labels of {found:?}")
        }
        [None, Some(found)] => {
            bail!("{set}-images-idx3-ubyte is missing, which should hold the images of {found:?}")
        }
        [None, None] => Ok(None),
    }
}

fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What a name such as `emnist-digits-train-images-idx3-ubyte.gz` says.
struct Name {
    prefix: String,
    set: usize,
    kind: usize,
    /// False if it ends in another way, as an archive or an unfinished download does.
    is_usable: bool,
}

impl Name {
    fn of(path: &Path) -> Option<Self> {
        let name = lower_case_name(path).replace(['.', '_'], "-");
        let kinds = [(0, "images", "-idx3-ubyte"), (1, "labels", "-idx1-ubyte")];
        let mut roles = SETS.into_iter().flat_map(|set| kinds.map(|kind| (set, kind)));
        roles.find_map(|((set, set_name), (kind, kind_name, ending))| {
            let (prefix, rest) = name.split_once(&format!("{set_name}-{kind_name}"))?;
            let is_usable = matches!(rest.strip_prefix(ending), Some("" | "-gz"));
            Some(Self { prefix: prefix.to_owned(), set, kind, is_usable })
        })
    }
}
