//! The commands, and what they have in common.

mod boot;
mod cache_lines;
mod demo;
mod new;
mod report;
mod test;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, process};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::board::Board;
use crate::cli::Command;
use crate::console::{self, Console};
use crate::guest::{Event, Guest, Kernel, RawRecord};
use crate::heap_maps::{self, HeapMap};
use crate::launch::Launch;
use crate::machine::Machine;
use crate::qemu::Input;
use crate::{cargo, setup};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How many bytes of records a command keeps from one boot.
const RECORD_BUDGET_BYTES: usize = 16 << 20;

/// The guest ran, and did not pass. Any other error means that the command or set-up was wrong.
#[derive(Debug)]
pub(crate) struct Failed(String);

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failed {}

/// The results of a run, for `--json` and for its report.
#[derive(Default)]
pub(crate) struct Report {
    scenes: Map<String, Value>,
    /// The scenes that don't fit the board, each with the reason.
    skipped: Map<String, Value>,
    heap_maps: heap_maps::Collector,
    /// The kernel's file, and the machine that it ran on.
    booted: Option<(PathBuf, String)>,
}

impl Report {
    fn booting(&mut self, guest: &Guest) {
        self.booted = Some((guest.kernel.path().into(), guest.machine.summary()));
    }

    /// Prints the JSON if it is wanted. If a kernel sent results, saves it and its report too.
    pub(crate) fn publish(mut self, error: Option<&anyhow::Error>, json: bool) {
        if self.scenes.is_empty() && self.heap_maps.maps.is_empty() {
            self.booted = None;
        }
        let kernel = self.booted.as_ref().map(|(kernel, _)| kernel.clone());
        let saved = self.into_json(error);
        if let Some(kernel) = kernel {
            report::leave(&kernel, &saved);
        }
        if json {
            let _ = io::stdout().write_all(saved.as_bytes());
        }
    }

    fn into_json(self, error: Option<&anyhow::Error>) -> String {
        #[derive(Serialize)]
        struct Saved {
            format: u64,
            ok: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            kernel: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            machine: Option<String>,
            scenes: Map<String, Value>,
            #[serde(skip_serializing_if = "Map::is_empty")]
            skipped: Map<String, Value>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            heap_maps: Vec<HeapMap>,
        }

        let (kernel, machine) = self.booted.unzip();
        let saved = Saved {
            format: crate::report::FORMAT,
            ok: error.is_none(),
            error: error.map(|error| format!("{error:#}")),
            kernel: kernel.and_then(|path| Some(path.file_name()?.display().to_string())),
            machine,
            scenes: self.scenes,
            skipped: self.skipped,
            heap_maps: self.heap_maps.maps,
        };
        let text = serde_json::to_string_pretty(&saved).expect("all keys are strings");
        // JSON lets some control characters through, and a terminal may be reading.
        let mut ascii = String::new();
        for unit in text.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => ascii.push(byte.into()),
                _ => ascii += &format!("\\u{unit:04x}"),
            }
        }
        ascii + "\n"
    }
}

pub(crate) fn run(
    command: Option<Command>,
    machine: &Machine,
    console: Console,
    report: &mut Report,
) -> Result<()> {
    machine.check()?;
    match command.unwrap_or(Command::Demo { scenes: Vec::new() }) {
        Command::Demo { scenes } => {
            let scenes = demo::choose(&scenes, machine.board, report)?;
            let guest = build(machine, "runheap-demo", machine.board.demo)?;
            demo::run(&guest, &scenes, console, report)?;
            cache_lines::run(machine, console, report)
        }
        Command::Test(arguments) => {
            let guest = build(machine, "runheap-test-kernels", "kernel-tests")?;
            test::run(&guest, &arguments, console)
        }
        Command::Boot {
            file,
            arguments,
            launch,
        } => {
            let mut guest = load(machine, &file, launch)?;
            if guest.kernel.has_tests || arguments.libtest.list {
                test::run(&guest, &arguments, console)
            } else {
                guest.input = match machine.timeout {
                    Some(_) => Input::Keyboard,
                    None => Input::KeyboardWithoutDeadline,
                };
                boot::run(&guest, &arguments.words().join(" "), console, report)
            }
        }
        Command::New { folder } => new::run(&folder, machine.board),
        Command::Report { saved, output } => report::run(&saved, output),
        Command::Setup => set_up(machine, console),
        Command::Cargo {
            working_set,
            subcommand,
            arguments,
        } => run_cargo(machine, &subcommand, &arguments, working_set, console),
    }
}

fn build(machine: &Machine, package: &str, binary: &str) -> Result<Guest> {
    // Any question about QEMU comes before the long build.
    setup::qemu(machine.board)?;
    load(
        machine,
        &cargo::build_kernel(machine.board, package, binary)?,
        Launch::default(),
    )
}

fn load(machine: &Machine, file: &Path, launch: Launch) -> Result<Guest> {
    Ok(Guest {
        kernel: Arc::new(Kernel::load(file, machine, &launch)?),
        launch,
        input: Input::Nothing,
        qemu: setup::qemu(machine.board)?,
        machine: machine.clone(),
    })
}

/// Boots the guest once, and shows its text and logs as they come.
fn watch(
    guest: &Guest,
    command_line: &str,
    console: Console,
    mut on_record: impl FnMut(&RawRecord<'_>) -> Result<()>,
) -> Result<()> {
    let name = guest
        .kernel
        .path()
        .file_name()
        .unwrap_or_default()
        .display();
    console::status("Booting", &format!("{name} ({})", guest.machine.summary()));

    let start = Instant::now();
    let timeout = guest.machine.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut mid_line = false;
    let verdict = guest.boot(command_line, timeout, |event| {
        match event {
            Event::Text(text) => {
                console.text(text);
                mid_line = !text.trim_end_matches('\r').ends_with('\n');
            }
            Event::Log(log) => {
                if std::mem::take(&mut mid_line) {
                    console.line("");
                }
                log.print(console);
            }
            Event::Record(record) => on_record(&record)?,
        }
        Ok(())
    });
    if mid_line {
        console.line("");
    }
    verdict?.map_err(|failure| Failed(failure.description))?;
    console::status(
        "Finished",
        &format!("{name} in {:.1} s", start.elapsed().as_secs_f64()),
    );
    Ok(())
}

fn set_up(machine: &Machine, console: Console) -> Result<()> {
    let board = machine.board;
    console.line(&match setup::target(board)?.private_sysroot() {
        None => format!("target  {}, in the toolchain", board.target),
        Some(sysroot) => format!("target  {}, in {}", board.target, sysroot.display()),
    });
    let qemu = setup::qemu(board)?;
    let version = setup::ask(process::Command::new(&qemu).arg("--version"))?;
    let version = version.lines().next().unwrap_or_default();
    console.line(&format!("QEMU    {}: {version}", qemu.display()));
    Ok(())
}

fn run_cargo(
    machine: &Machine,
    subcommand: &str,
    arguments: &[OsString],
    instrumented: bool,
    console: Console,
) -> Result<()> {
    let board = Board {
        target: cargo::named_target(arguments)?.unwrap_or(machine.board.target),
        ..*machine.board
    };
    let mut cargo = cargo::command(&board, subcommand)?;
    cargo::set_runner(&mut cargo, &board)?;
    if instrumented {
        crate::working_set::instrument(&mut cargo, &board)?;
    }
    if !console.owns_stdout() {
        cargo.stdout(io::stderr());
    }
    let status = cargo.args(arguments).status().context("cannot run cargo")?;
    if !status.success() {
        bail!(Failed(format!("cargo {subcommand} failed ({status})")));
    }
    Ok(())
}
