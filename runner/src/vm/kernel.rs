//! A kernel's file, and what its contents say about how it talks to the runner.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use memchr::memmem;
use runheap_guest::marks;

use super::image::Image;
use super::launch::Launch;
use super::machine::Machine;
use crate::base::console;
use crate::wire::{LogTable, Program, Symbols};

/// Holding one proves that nothing in the file keeps it from booting on the machine.
pub(crate) struct Kernel {
    pub(crate) image: Image,
    pub(super) program: Option<Arc<Program>>,
    pub(super) logs: Option<LogTable>,
    pub(super) uses_our_wire: bool,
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

        let marks = [marks::LOGGER, marks::TESTS, marks::EXIT, b"_SEGGER_RTT\0"];
        let marks_in = |bytes: &[u8]| marks.map(|mark| memmem::find(bytes, mark).is_some());
        let of_image = marks_in(&bytes);
        let program = image.program(bytes, launch.symbols.as_deref())?;
        // An image may be compressed.
        let named = program.as_ref().filter(|_| launch.symbols.is_some());
        let [uses_our_logger, has_tests, sends_verdict, uses_rtt] =
            named.map_or(of_image, |program| marks_in(&program.bytes));
        if uses_rtt && !uses_our_logger {
            console::warning(
                "the kernel logs by RTT, which only a debug probe reads. For QEMU, log to the UART \
                 or by semihosting, as with defmt-semihosting in place of defmt-rtt",
            );
        }

        let uses_our_wire = program.as_ref().is_some_and(Program::uses_our_wire);
        let elf = program.as_ref().filter(|program| program.pe.is_none());
        let logs = elf.map(|elf| LogTable::parse(&elf.bytes)).transpose();
        Ok(Self {
            image,
            logs: logs.context("its defmt table cannot be read")?.flatten(),
            program: program.map(Arc::new),
            uses_our_wire,
            has_tests,
            sends_verdict,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.image.path()
    }

    /// For one boot.
    pub(crate) fn symbols(&self) -> Symbols {
        Symbols::new(self.program.clone())
    }

    /// The file from which gdb takes its symbols.
    pub(super) fn elf(&self) -> Option<&Program> {
        self.program.as_deref().filter(|it| it.pe.is_none())
    }

    /// The command with which a debugger joins this kernel, which is loaded at this `offset`.
    pub(super) fn attach_command(&self, address: &str, offset: u64) -> String {
        // Debian's plain gdb knows only the host's architecture.
        let foreign = !self.image.is_for_pc() && which::which("gdb-multiarch").is_ok();
        let gdb = if foreign { "gdb-multiarch" } else { "gdb" };
        let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let file = match self.elf().map(|elf| elf.path.display().to_string()) {
            None => String::new(),
            Some(path) if offset == 0 => format!(" {}", quote(&path)),
            Some(path) => {
                let path = path.replace('\\', r"\\").replace('"', r#"\""#);
                let command = format!(r#"symbol-file -o {offset:#x} "{path}""#);
                format!(" -ex {}", quote(&command))
            }
        };
        format!("{gdb}{file} -ex 'target remote {address}'")
    }
}
