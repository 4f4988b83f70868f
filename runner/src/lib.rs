//! Sets up, builds, boots and tests bare-metal kernels under QEMU.
//!
//! This is the `runheap` command as a function, so that a test with `harness = false` can hand its
//! arguments to `runheap test`.

#![deny(unsafe_code)]

mod board;
mod cargo;
mod cli;
mod commands;
mod console;
mod files;
#[cfg(fuzzing)]
pub mod fuzz;
mod guest;
mod heap_maps;
mod image;
mod keyboard;
mod launch;
mod machine;
mod manifest;
mod profile;
mod qemu;
mod report;
mod resident;
mod results;
mod scenes;
mod setup;
mod sources;
mod tags;
mod units;
mod working_set;

use std::ffi::OsString;
use std::process::ExitCode;

use crate::cli::Cli;
use crate::commands::Failed;
use crate::console::Console;
use crate::results::Results;

/// Runs the command with these arguments, which don't include the program's name.
///
/// The exit code is 0 if the guest passed, 1 if it failed, crashed or timed out, and 2 if the
/// command or the set-up was wrong. The first boot installs a handler for Ctrl-C, which stops QEMU
/// and ends the process.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let mut words = vec![OsString::from("runheap")];
    words.extend(arguments.into_iter().map(Into::into));

    let mut results = Results::default();
    let (json, result) = match Cli::read(&words) {
        Ok(cli) => {
            let (json, console) = (cli.json, Console::new(cli.json));
            let result = cli
                .with_project_defaults(&words)
                .and_then(|cli| commands::run(cli.command, &cli.machine, console, &mut results));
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

    results.publish(result.as_ref().err(), json);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Failed>() => ExitCode::from(1),
        Err(_) => ExitCode::from(2),
    }
}
