//! Each page of the manual, as a doctest. This one checks that no page with Rust in it is left out:
//!
//! ```
//! let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
//! let listed = std::fs::read_to_string(root.join("tests/manual/lib.rs"))?;
//! for entry in root.read_dir()?.chain(root.join("docs").read_dir()?) {
//!     let path = entry?.path();
//!     if path.extension() == Some("md".as_ref()) && std::fs::read_to_string(&path)?.contains("`rust\n") {
//!         let page = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
//!         assert!(listed.contains(&format!("{page:?}")), "add {page} to the list of pages");
//!     }
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme "README.md"
    contributing "CONTRIBUTING.md"
    bits "docs/bits.md"
    convolution "docs/convolution.md"
    einsum "docs/einsum.md"
    embedding "docs/embedding.md"
    narrow "docs/narrow.md"
    onnx "docs/onnx.md"
    training "docs/training.md"
    pool "docs/pool.md"
    rayon "docs/rayon.md"
    tutorial "docs/tutorial.md"
}
