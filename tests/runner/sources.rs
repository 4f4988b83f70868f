//! The sources that the runner carries, and `runheap new`. `.ci/adoption` builds and boots both.

use std::fs;

use crate::support::{Exits, runheap};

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
fn new_with_git_names_that_address_and_copies_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let new = |url| {
        let mut command = runheap(&["new", "--git", url]);
        command.arg(folder.path());
        command
    };
    new("git@example.invalid:runheap")
        .exits(2)
        .says(&["ssh://"]);
    new("file:///a \"b\"").exits(0);
    let manifest = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap();
    assert_eq!(manifest.matches(r#"{ git = 'file:///a "b"'"#).count(), 3);
    assert!(!manifest.contains("vendor") && !folder.path().join("vendor").exists());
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
