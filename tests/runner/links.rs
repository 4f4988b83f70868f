//! Generates `runner/sources`, and fails if it is out of date.
//!
//! `cargo package` takes nothing from outside a package but through links, and follows none into a
//! folder that has a `Cargo.toml`. So each package that the runner carries needs a few of its own.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use runheap_tests::{Exits, command, workspace};

/// What an installed runner must be able to build.
const PACKAGES: [&str; 2] = ["runheap-demo", "runheap-test-kernels"];

/// What they need of the workspace itself.
const FILES: [&str; 5] = [
    ".cargo",
    "Cargo.lock",
    "Cargo.toml",
    "LICENSE-APACHE",
    "LICENSE-MIT",
];

/// The paths of those files, and of the parts of each package that [`PACKAGES`] depend on.
fn carried_paths() -> Vec<String> {
    let tree = command(env!("CARGO"), &["tree", "--target=all", "--all-features"])
        .args(["--edges=no-dev", "--prefix=none"])
        .args(PACKAGES.map(|name| format!("--package={name}")))
        .exits(0);
    let root = format!("({}/", workspace().display());
    let folders = tree
        .stdout
        .lines()
        .filter_map(|line| line.split_once(&root)?.1.split(')').next());
    let parts = folders.flat_map(|folder| {
        ["Cargo.toml", "build.rs", "src"].map(|part| format!("{folder}/{part}"))
    });
    let parts = parts.filter(|path| workspace().join(path).exists());
    FILES.into_iter().map(String::from).chain(parts).collect()
}

/// The link for `path`, by the name that `runner/build.rs` expects, and its target.
fn link(path: &str) -> (PathBuf, PathBuf) {
    let name = match path.strip_prefix('.') {
        Some(rest) => format!("dot-{rest}"),
        None if path.contains("Cargo.") => format!("{path}.in"),
        None => path.into(),
    };
    let up = "../".repeat(1 + path.split('/').count());
    (
        workspace().join("runner/sources").join(name),
        (up + path).into(),
    )
}

fn links_in(folder: &Path) -> BTreeMap<PathBuf, PathBuf> {
    let mut links = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            links.extend(links_in(&entry.path()));
        } else if let Ok(target) = fs::read_link(entry.path()) {
            links.insert(entry.path(), target);
        }
    }
    links
}

#[test]
fn the_runner_links_to_just_what_its_kernels_are_built_from() {
    let folder = workspace().join("runner/sources");
    let wanted: BTreeMap<_, _> = carried_paths().iter().map(|path| link(path)).collect();
    assert!(wanted.contains_key(&folder.join("allocator/src")));

    if env::var_os("RUNHEAP_RELINK").is_some() {
        fs::remove_dir_all(&folder).unwrap();
        for (link, target) in &wanted {
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(target, link).unwrap();
        }
    }
    assert_eq!(
        links_in(&folder),
        wanted,
        "to mend this: RUNHEAP_RELINK=1 cargo test -p runheap-tests --test runner links::"
    );
}
