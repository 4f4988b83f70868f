//! Tells a triple fault from a PC that reset itself on purpose, or turned itself off. Each makes
//! QEMU exit with status 0.

use std::ffi::OsString;
use std::fs;

use anyhow::Result;
use tempfile::TempPath;

use crate::base::files;

/// The file in which QEMU notes each reset of a CPU.
pub(super) struct ResetLog(TempPath);

impl ResetLog {
    pub(super) fn new() -> Result<Self> {
        files::temporary(&[]).map(Self)
    }

    pub(super) fn qemu_arguments(&self) -> [OsString; 4] {
        let file = self.0.as_os_str().into();
        ["-d".into(), "cpu_reset".into(), "-D".into(), file]
    }

    pub(super) fn has_triple_fault(&self) -> bool {
        fs::read_to_string(&self.0).is_ok_and(|log| log.contains("Triple fault"))
    }
}
