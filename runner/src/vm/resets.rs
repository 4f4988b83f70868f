//! Tells a triple fault from a PC that reset itself on purpose, or turned itself off. Each makes
//! QEMU exit with status 0.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use memchr::memmem;
use tempfile::TempPath;

use super::launch::Launch;
use crate::base::files;

/// The file in which QEMU notes each reset of a CPU. It has one log, so this may be the user's.
pub(super) struct ResetLog {
    path: PathBuf,
    items: String,
    _temporary: TempPath,
}

impl ResetLog {
    pub(super) fn new(launch: &Launch) -> Result<Self> {
        let temporary = files::temporary(&[])?;
        let items = launch.values(&["-d"]).pop();
        Ok(Self {
            path: (launch.values(&["-D"]).pop()).map_or(temporary.to_path_buf(), PathBuf::from),
            items: Vec::from_iter(items.into_iter().chain(["cpu_reset"])).join(","),
            _temporary: temporary,
        })
    }

    /// These go after the user's.
    pub(super) fn qemu_arguments(&self) -> [OsString; 4] {
        [
            "-d".into(),
            (&self.items).into(),
            "-D".into(),
            (&self.path).into(),
        ]
    }

    pub(super) fn has_triple_fault(&self) -> bool {
        fs::read(&self.path).is_ok_and(|log| memmem::find(&log, b"Triple fault").is_some())
    }
}
