//! The sources that the runner carries, and `runheap new`. `.ci/adoption` builds and boots both.

use std::fs;

use crate::support::{Exits, runheap, workspace};

/// The folders of the packages that the demo is built from.
fn demo_packages() -> Vec<String> {
    let tree = std::process::Command::new(env!("CARGO"))
        .args([
            "tree",
            "--package=runheap-demo",
            "--target=all",
            "--edges=no-dev",
            "--prefix=none",
        ])
        .current_dir(workspace())
        .exits(0);
    let root = format!("({}{}", workspace().display(), std::path::MAIN_SEPARATOR);
    let folder = |line: &str| Some(line.split_once(&root)?.1.split(')').next()?.to_owned());
    let mut folders: Vec<_> = tree.stdout.lines().filter_map(folder).collect();
    folders.sort();
    folders.dedup();
    folders
}

#[test]
fn all_that_the_demo_is_built_from_is_linked_into_the_runner() {
    let packages = demo_packages();
    assert!(packages.contains(&"allocator".into()));
    let mut commands = String::new();
    for package in packages {
        let links = format!("runner/sources/{package}");
        let up = "../".repeat(links.split('/').count());
        for entry in fs::read_dir(workspace().join(&package)).unwrap().flatten() {
            let name = entry.file_name().into_string().unwrap();
            let unneeded = [
                "tests", "benches", "examples", "target", "LICENSE", "README", ".",
            ];
            let link = name.replace("Cargo.toml", "Cargo.toml.in");
            if !unneeded.iter().any(|start| name.starts_with(start))
                && !entry.path().join("Cargo.toml").exists()
                && !workspace().join(&links).join(&link).exists()
            {
                commands +=
                    &format!("mkdir -p {links}; ln -s {up}{package}/{name} {links}/{link}\n");
            }
        }
    }
    assert!(
        commands.is_empty(),
        "an installed runner needs:\n{commands}"
    );
}

#[test]
fn a_new_project_resolves_whatever_its_folder_is_called() {
    let parent = tempfile::tempdir().unwrap();
    for (folder, name) in [
        ("My OS, v2", "my-os-v2"),
        ("deep/er/64", "kernel-64"),
        ("runheap", "kernel-runheap"),
        ("ядро", "kernel"),
    ] {
        let folder = parent.path().join(folder);
        runheap(&["new"])
            .arg(&folder)
            .exits(0)
            .says(&["Created", name]);
        std::process::Command::new(env!("CARGO"))
            .args(["tree", "--depth=1"])
            .current_dir(&folder)
            .exits(0)
            .prints(&[&format!("{name} v0.1.0"), "runheap-arch", "vendor"]);
    }
}

#[test]
fn new_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("Cargo.toml");
    fs::write(&file, "mine").unwrap();
    runheap(&["new"])
        .arg(folder.path())
        .exits(2)
        .says(&["it is not empty"]);
    runheap(&["new"])
        .arg(&file)
        .exits(2)
        .says(&["it is a file"]);
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}
