//! Writing files, and where a boot leaves its own.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile, TempPath};

/// Names the folder for what a boot leaves. Unlike an option, it passes through `cargo run`.
const FOLDER_VARIABLE: &str = "RUNHEAP_OUT_DIR";

/// Writes a file, and makes its folder if need be.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// A file that holds `bytes` until its path is dropped.
pub(crate) fn temporary(bytes: &[u8]) -> Result<TempPath> {
    let path = NamedTempFile::new().map(NamedTempFile::into_temp_path);
    let written = path.and_then(|path| fs::write(&path, bytes).map(|()| path));
    written.context("cannot write a temporary file")
}

/// Writes a result of booting `kernel` under its name and this `ending`, and returns the path.
pub(crate) fn leave(kernel: &Path, ending: &str, bytes: &[u8]) -> Result<PathBuf> {
    let mut draft = Draft::new(kernel, ending)?;
    draft
        .write_all(bytes)
        .with_context(|| complaint(&draft.path))?;
    draft.publish()
}

fn complaint(path: &Path) -> String {
    let path = path.display();
    format!("cannot write {path} ({FOLDER_VARIABLE} can name another folder)")
}

/// Such a result, as it is written. It appears in one step, so that two runs that end together cannot
/// mix theirs.
pub(crate) struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub(crate) fn new(kernel: &Path, ending: &str) -> Result<Self> {
        let folder = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
        let folder = folder.map_or_else(|| kernel.with_file_name(""), PathBuf::from);
        let name = kernel.file_name().unwrap_or_default().display();
        let path = folder.join(format!("{name}.{ending}"));
        // Unlike a temporary file of the usual kind, it has the permissions of any other.
        let file = fs::create_dir_all(&folder)
            .and_then(|()| Builder::new().make_in(folder.join("."), |it| File::create_new(it)));
        let file = file.with_context(|| complaint(&path))?;
        Ok(Self { file, path })
    }

    pub(crate) fn publish(self) -> Result<PathBuf> {
        let kept = self.file.persist(&self.path).map_err(|it| it.error);
        kept.with_context(|| complaint(&self.path))?;
        Ok(self.path)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
