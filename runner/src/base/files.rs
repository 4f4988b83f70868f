//! Writing files, and where a boot leaves its own.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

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
///
/// The file appears in one step, so that two runs that end together cannot mix theirs.
pub(crate) fn leave(kernel: &Path, ending: &str, bytes: &[u8]) -> Result<PathBuf> {
    let folder = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
    let folder = folder.map_or_else(|| kernel.with_file_name(""), PathBuf::from);
    let name = kernel.file_name().unwrap_or_default().display();
    let path = folder.join(format!("{name}.{ending}"));
    let draft = path.with_extension(format!("{}.tmp", process::id()));

    let drafted = fs::create_dir_all(&folder).and_then(|()| fs::write(&draft, bytes));
    let written = drafted.and_then(|()| fs::rename(&draft, &path));
    written
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| {
            format!(
                "cannot write {} ({FOLDER_VARIABLE} can name another folder)",
                path.display()
            )
        })?;
    Ok(path)
}
