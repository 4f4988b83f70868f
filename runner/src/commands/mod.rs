//! The commands.

mod bootimage;
pub(crate) mod cli;
mod demo;
mod listen;
mod manifest;
mod new;
pub(crate) mod report;
mod size;
mod test;
mod watch;

use std::ffi::OsString;
use std::{io, process};

use anyhow::{Context, Result, bail, ensure};

use self::cli::Command;
pub(crate) use self::watch::Failed;
use self::watch::{build, load, watch};
use crate::base::board::Board;
use crate::base::console::Console;
use crate::build::{cargo, setup};
use crate::findings::Collector;
use crate::findings::results::Results;
use crate::vm::{Event, Input, Machine, interrupt};

pub(crate) fn run(
    command: Option<Command>,
    machine: &Machine,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    machine.check()?;
    match command.unwrap_or(Command::Demo { scenes: Vec::new() }) {
        Command::Demo { scenes } => demo::run(&scenes, machine, console, results),
        Command::Test(arguments) => {
            let guest = build(machine, "runheap-test-kernels", "kernel-tests")?;
            test::run(&guest, &arguments, console, results)
        }
        Command::Boot {
            file,
            arguments,
            launch,
        } => {
            ensure!(
                !(launch.sample && (machine.gdb || launch.sets(&["-S"]))),
                "--sample and a debugger both stop the machine, so they can't be used together"
            );
            let mut guest = load(machine, &file, launch)?;
            if guest.kernel.has_tests || arguments.libtest.list {
                test::run(&guest, &arguments, console, results)
            } else {
                guest.input = match machine.timeout {
                    Some(_) => Input::Keyboard,
                    None => Input::KeyboardWithoutDeadline,
                };
                let mut findings =
                    Collector::new(guest.kernel.path(), &guest.machine, console, results);
                let words = arguments.words().join(" ");
                let watched = watch(&guest, &words, console, |event| {
                    if let Event::Call(..) = event {
                        interrupt::defer();
                    }
                    findings.take(event)
                });
                ensure!(!interrupt::has_come(), "the run was interrupted");
                watched
            }
        }
        Command::Listen(listen) => listen::run(&listen, machine, console, results),
        Command::Size(size) => size::run(&size, machine, console, results),
        Command::New { folder, git } => new::run(&folder, git.as_deref(), machine.board),
        Command::Report { saved, output } => report::run(&saved, output),
        Command::Setup => set_up(machine, console),
        Command::Cargo {
            working_set,
            subcommand,
            arguments,
        } => run_cargo(machine, &subcommand, &arguments, working_set, console),
    }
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
        cargo::instrument(&mut cargo, &board)?;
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
