//! A kernel's file, and what its contents say about how it talks to the runner.

use std::path::Path;

use anyhow::{Context, Result};
use memchr::memmem;
use runheap_guest::marks;

use super::image::Image;
use super::launch::Launch;
use super::machine::Machine;
use crate::wire::{Log, LogTable};

/// Holding one proves that nothing in the file keeps it from booting on the machine.
pub(crate) struct Kernel {
    pub(super) image: Image,
    logs: Option<LogTable>,
    is_elf: bool,
    uses_our_logger: bool,
    /// It calls `runheap_guest::run_tests`.
    pub(crate) has_tests: bool,
    /// It can call `runheap_guest::exit`, so it does not pass without a closing record.
    pub(super) sends_verdict: bool,
}

impl Kernel {
    pub(crate) fn load(path: &Path, machine: &Machine, launch: &Launch) -> Result<Self> {
        Self::read(path, machine, launch).with_context(|| format!("cannot boot {}", path.display()))
    }

    fn read(path: &Path, machine: &Machine, launch: &Launch) -> Result<Self> {
        let (image, bytes) = Image::read(path)?;
        image.check(machine, launch)?;

        let is_elf = bytes.starts_with(b"\x7fELF");
        let logs = is_elf.then(|| LogTable::parse(&bytes)).transpose();
        let has = |mark: &[u8]| memmem::find(&bytes, mark).is_some();
        Ok(Self {
            image,
            logs: logs.context("its defmt table cannot be read")?.flatten(),
            is_elf,
            uses_our_logger: has(marks::LOGGER),
            has_tests: has(marks::TESTS),
            sends_verdict: has(marks::EXIT),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.image.path()
    }

    /// The command with which a debugger joins this kernel.
    pub(super) fn attach_command(&self, address: &str) -> String {
        // Debian's plain gdb knows only the host's architecture.
        let foreign = !self.image.is_for_pc() && which::which("gdb-multiarch").is_ok();
        let gdb = if foreign { "gdb-multiarch" } else { "gdb" };
        let file = if self.is_elf {
            let path = self.path().display().to_string();
            format!(" '{}'", path.replace('\'', r"'\''"))
        } else {
            String::new()
        };
        format!("{gdb}{file} -ex 'target remote {address}'")
    }

    /// Its table, if it has a logger of its own, which puts defmt's own encoding on the line.
    pub(super) fn plain_defmt(&self) -> Option<&LogTable> {
        let uses_our_wire = self.uses_our_logger || self.sends_verdict;
        self.logs.as_ref().filter(|_| !uses_our_wire)
    }

    pub(super) fn decode_log(&self, frame: &[u8]) -> Option<Log> {
        self.logs.as_ref()?.decode(frame)
    }
}
