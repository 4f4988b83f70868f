//! Finds or installs what a board needs: Rust's libraries for its target, QEMU, and loaders.
//!
//! Each step looks first, and only if something is missing takes the lock and looks again. So a
//! machine that is ready waits for nobody, and two runs at once install a thing once.

mod packages;
mod sysroot;
mod toolchain;
mod tools;

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};

pub(crate) use self::sysroot::libraries;
pub(crate) use self::toolchain::target;
pub(crate) use self::tools::{Flash, grub, ovmf, qemu};
use crate::base::console;

/// Cargo, for a build that is not for the host.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(tool("CARGO", "cargo"));
    // These are meant for the host, and would replace the target's own flags.
    for flags in ["RUSTFLAGS", "RUSTDOCFLAGS"] {
        cargo
            .env_remove(flags)
            .env_remove(format!("CARGO_ENCODED_{flags}"));
    }
    cargo
}

fn tool(variable: &str, default: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| default.into())
}

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("cannot find a cache folder: set HOME")?;
    Ok(cache.join("runheap"))
}

/// Keeps other runs from installing until the file is dropped, or this process dies.
fn lock() -> Result<File> {
    let folder = cache_folder()?;
    let take = || {
        fs::create_dir_all(&folder)?;
        let file = File::create(folder.join("setup.lock"))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                console::status("Waiting", "for another run to finish setting up");
                file.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(file)
    };
    take().with_context(|| format!("cannot lock the cache folder {}", folder.display()))
}

/// Runs a step of an installation, with all its output on standard error.
fn execute(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// What a program prints.
pub(crate) fn ask(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{name} failed ({}): {}",
        output.status,
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
