//! A user's project, outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Exits, Run, runheap, workspace};

/// A copy of a folder of `tests/fixtures`, in which `CHECKOUT` has become the repository's path.
pub(crate) struct Project(TempDir);

impl Project {
    pub(crate) fn new(fixture: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("my os, v2").tempdir();
        let project = Self(folder.unwrap());
        copy(
            &workspace().join("tests/fixtures").join(fixture),
            project.0.path(),
        );
        let manifest = fs::read_to_string(project.path("Cargo.toml.in")).unwrap();
        // A JSON string is also a TOML one.
        let checkout = json!(workspace()).to_string();
        let manifest = manifest.replace("CHECKOUT", checkout.trim_matches('"'));
        fs::write(project.path("Cargo.toml"), manifest).unwrap();
        // With the versions that are downloaded already.
        fs::copy(workspace().join("Cargo.lock"), project.path("Cargo.lock")).unwrap();
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn edit_manifest(&self, from: &str, to: &str) {
        let manifest = fs::read_to_string(self.path("Cargo.toml")).unwrap();
        assert_eq!(manifest.matches(from).count(), 1);
        fs::write(self.path("Cargo.toml"), manifest.replace(from, to)).unwrap();
    }

    /// Runs cargo, which must succeed, and keeps the binary of a `build` in the project's folder.
    pub(crate) fn cargo(&self, subcommand: &str, binary: &str, more: &[&str]) -> Run {
        self.cargo_on("x86_64", subcommand, binary, more)
    }

    /// The same for any `board`. Only the PC's binary can be kept.
    pub(crate) fn cargo_on(
        &self,
        board: &str,
        subcommand: &str,
        binary: &str,
        more: &[&str],
    ) -> Run {
        // All copies build in one folder, so that their dependencies are compiled once.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("foreign");
        let run = runheap(&[
            "--board", board, "cargo", subcommand, "--bin", binary, "--config",
        ])
        .arg("target.x86_64-unknown-none.rustflags=['-Crelocation-model=static']")
        .args(more)
        .env("CARGO_TARGET_DIR", &target)
        .env_remove("CARGO_MANIFEST_DIR")
        .current_dir(self.0.path())
        .exits(0);
        if subcommand == "build" {
            let built = target.join("x86_64-unknown-none/debug").join(binary);
            fs::copy(built, self.path(binary)).unwrap();
        }
        run
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
