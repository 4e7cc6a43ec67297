//! Imports run one way between the parts of the kernels and of the pool.

use std::path::{Path, PathBuf};

use syn::visit::Visit;
use syn::{ItemMod, ItemUse, UseTree};

type Module = Vec<String>;

/// The paths that a file names, from the root of its crate.
struct Imports {
    module: Module,
    paths: Vec<Module>,
}

impl Imports {
    fn add(&mut self, path: Module) {
        let supers = path.iter().take_while(|name| *name == "super").count();
        self.paths.push(match path.first().map(String::as_str) {
            Some("crate") => path[1..].to_vec(),
            Some("super") => [&self.module[..self.module.len() - supers], &path[supers..]].concat(),
            _ => return,
        });
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let joined = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&joined(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|it| self.add_tree(prefix, it)),
            UseTree::Name(name) => self.add(joined(&name.ident)),
            UseTree::Rename(name) => self.add(joined(&name.ident)),
            UseTree::Glob(_) => self.add(prefix.to_vec()),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.module.push(item.ident.to_string());
        syn::visit::visit_item_mod(self, item);
        self.module.pop();
    }
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    let is_source = |path: &PathBuf| path.extension().is_some_and(|it| it == "rs");
    entries.filter(|path| is_source(path) && !path.ends_with("tests.rs")).collect()
}

/// `layers` are all the parts of `folder`, the top first. Each may import only those after it, and
/// by their own names: a re-export from the folder itself would hide the direction.
fn upward_imports(crate_root: &str, folder: &[&str], layers: &[&str]) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(crate_root);
    let level = |module: &Module| layers.iter().position(|it| module[folder.len()] == *it);
    let is_inside =
        |module: &Module| module.len() > folder.len() && module[..folder.len()] == *folder;
    let mut found = Vec::new();
    for file in sources(&root.join(folder.join("/"))) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let names = name.iter().map(|part| part.to_str().unwrap().to_owned());
        let module: Module = names.filter(|part| part != "mod" && part != "lib").collect();
        if !is_inside(&module) {
            continue;
        }
        let own = level(&module).unwrap_or_else(|| panic!("give {} a layer", name.display()));
        let mut imports = Imports { module, paths: Vec::new() };
        imports.visit_file(&syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap());
        for path in imports.paths.iter().filter(|path| is_inside(path)) {
            if level(path).is_none_or(|other| other < own) {
                found.push(format!("{} imports {}", name.display(), path.join("::")));
            }
        }
    }
    found
}

#[track_caller]
fn assert_layers(crate_root: &str, folder: &[&str], layers: &str) {
    let mut layers: Vec<_> = layers.split(' ').collect();
    assert_eq!(upward_imports(crate_root, folder, &layers), [""; 0]);
    layers.reverse();
    assert_ne!(upward_imports(crate_root, folder, &layers), [""; 0], "no import was seen");
}

#[test]
fn kernels_import_downwards() {
    let layers = "conv narrow matmul packed contract options operand gemm copy runtime activation cut slide axes pieces tuning simd";
    assert_layers("src", &["kernels"], layers);
}

#[test]
fn engine_imports_downwards() {
    assert_layers(
        "src",
        &["kernels", "gemm"],
        "coded driver plan operands form widening product ukernel pack order",
    );
}

#[test]
fn pool_imports_downwards() {
    let layers = "global fixed builder pool budget calls health sched error sync";
    assert_layers("src/pool", &[], layers);
}
