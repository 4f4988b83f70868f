//! A kernel's ELF file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol};

use super::logs::{Log, LogTable};
use crate::board::Board;

/// Holding one proves that the file is an ELF file for the board.
pub(crate) struct Kernel {
    path: PathBuf,
    logs: Option<LogTable>,
    /// It calls `runheap_guest::run_tests`.
    pub(crate) has_tests: bool,
    /// It can call `runheap_guest::exit`, so it does not pass without a closing record.
    pub(super) sends_verdict: bool,
}

impl Kernel {
    pub(crate) fn load(path: &Path, board: &Board) -> Result<Self> {
        Self::read(path, board).with_context(|| format!("cannot boot {}", path.display()))
    }

    fn read(path: &Path, board: &Board) -> Result<Self> {
        ensure!(fs::metadata(path)?.is_file(), "it is not a file");
        let bytes = fs::read(path)?;
        ensure!(bytes.starts_with(b"\x7fELF"), "it is not an ELF file");
        let elf = object::File::parse(&*bytes).context("the ELF file is damaged")?;
        ensure!(
            board.architectures.contains(&elf.architecture()),
            "it is built for {:?}, and the board is {}",
            elf.architecture(),
            board.name
        );

        let has = |name| elf.symbols().any(|symbol| symbol.name() == Ok(name));
        Ok(Self {
            path: path.into(),
            has_tests: has("__runheap_run_tests"),
            sends_verdict: has("__runheap_exit"),
            logs: LogTable::parse(&bytes).context("its defmt table cannot be read")?,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn decode_log(&self, frame: &[u8]) -> Option<Log> {
        self.logs.as_ref()?.decode(frame)
    }
}
