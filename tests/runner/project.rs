//! A user's project, outside the workspace.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Exits, Run, runheap, workspace};

/// A copy of a folder of `tests/fixtures`, in which `CHECKOUT` has become the repository's path.
pub(crate) struct Project(TempDir);

impl Project {
    /// Each place that calls this gets the same folder, version and times of change in every run, so
    /// cargo builds its copy only once. It must have only one at a time.
    #[track_caller]
    pub(crate) fn new(fixture: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (workspace(), Location::caller()).hash(&mut hasher);
        let id = format!("{:x}", hasher.finish());
        let name = format!("my os, v2 {id}");
        // A run that was killed has left its own.
        _ = fs::remove_dir_all(std::env::temp_dir().join(&name));
        let folder = tempfile::Builder::new()
            .prefix(&name)
            .rand_bytes(0)
            .tempdir();
        let project = Self(folder.unwrap());
        copy(
            &workspace().join("tests/fixtures").join(fixture),
            project.0.path(),
        );
        let manifest = fs::read_to_string(project.path("Cargo.toml.in")).unwrap();
        // A JSON string is also a TOML one.
        let checkout = json!(workspace()).to_string();
        let manifest = manifest.replace("CHECKOUT", checkout.trim_matches('"'));
        // Cargo tells copies apart by their versions, and not by their folders.
        let manifest = manifest.replacen("0.1.0", &format!("0.1.0-copy{id}"), 1);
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
            let to = to.join(entry.file_name());
            fs::copy(entry.path(), &to).unwrap();
            let modified = entry.metadata().unwrap().modified().unwrap();
            let copy = File::options().write(true).open(to).unwrap();
            copy.set_modified(modified).unwrap();
        }
    }
}
