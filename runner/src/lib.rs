//! Sets up, builds, boots and tests bare-metal kernels under QEMU.
//!
//! This is the `runheap` command as a function, so that a test with `harness = false` can hand its
//! arguments to `runheap test`.

mod board;
mod cargo;
mod cli;
mod commands;
mod console;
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
mod scenes;
mod setup;
mod sources;
mod tags;
mod working_set;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::Cli;
use crate::commands::{Failed, Report};
use crate::console::Console;
#[cfg(fuzzing)]
pub use crate::guest::fuzz::serial as fuzz_serial;
#[doc(hidden)]
pub use crate::report::draw as draw_report;

/// Runs the command with these arguments, which don't include the program's name.
///
/// The exit code is 0 if the guest passed, 1 if it failed, crashed or timed out, and 2 if the
/// command or the set-up was wrong. The first boot installs a handler for Ctrl-C, which stops QEMU
/// and ends the process.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let mut words = vec![OsString::from("runheap")];
    words.extend(arguments.into_iter().map(Into::into));

    let mut report = Report::default();
    let (json, result) = match Cli::try_parse_from(&words) {
        Ok(cli) => {
            let (json, console) = (cli.json, Console::new(cli.json));
            let result = cli
                .with_project_defaults(&words)
                .and_then(|cli| commands::run(cli.command, &cli.machine, console, &mut report));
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

    report.publish(result.as_ref().err(), json);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Failed>() => ExitCode::from(1),
        Err(_) => ExitCode::from(2),
    }
}
