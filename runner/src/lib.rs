//! Sets up, builds, boots and tests bare-metal kernels under QEMU.
//!
//! This is the `runheap` command as a function, so that a test with `harness = false` can hand its
//! arguments to `runheap test`.

#![deny(unsafe_code)]

// Each group uses only those above it.

// Boards, the terminal, files and units.
mod base;

// From sources to a kernel's file.
mod build;

// What a guest's bytes mean.
mod wire;

// A kernel in QEMU.
mod vm;

// What any kernel can send: collected, shown, saved and drawn.
mod findings;

// The demo's scenes.
mod demo;

// The command line, and each command.
mod commands;

#[cfg(fuzzing)]
pub mod fuzz;

use std::ffi::OsString;
use std::process::ExitCode;

use crate::base::console::{self, Console};
use crate::commands::Failed;
use crate::commands::cli::Cli;
use crate::findings::results::Results;

/// Runs the command with these arguments, which don't include the program's name.
///
/// The exit code is 0 if the guest passed, 1 if it failed, crashed or timed out, and 2 if the
/// command or the set-up was wrong. The first boot installs a handler for Ctrl-C, which stops QEMU
/// and ends the process.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let mut words = vec![OsString::from("runheap")];
    words.extend(arguments.into_iter().map(Into::into));

    let mut results = Results::default();
    let mut passed = 0;
    let (json, result) = match Cli::read(&words) {
        Ok(cli) => {
            let (json, console) = (cli.json, Console::new(cli.json));
            let result = cli.with_project_defaults(&words).and_then(|cli| {
                passed = cli.callers_pass.unwrap_or(0);
                commands::run(cli.command, &cli.machine, console, &mut results)
            });
            if let Err(error) = &result {
                console::error(&format!("{error:#}"));
            }
            (json, result)
        }
        Err(error) => {
            let _ = error.print();
            if !error.use_stderr() {
                return ExitCode::SUCCESS;
            }
            (words.iter().any(|word| word == "--json"), Err(error.into()))
        }
    };

    commands::report::publish(results, result.as_ref().err(), json);
    let failed = match result {
        Ok(()) => return passed.into(),
        Err(_) if vm::interrupt::has_come() => return vm::interrupt::STATUS.into(),
        Err(error) if error.is::<Failed>() => 1,
        Err(_) => 2,
    };
    ExitCode::from(if failed == passed { 0 } else { failed })
}
