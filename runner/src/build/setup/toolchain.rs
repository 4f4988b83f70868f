//! Where a bare-metal target's `core` and `alloc` come from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::sysroot::{self, Compiler};
use super::{ask, execute, lock, tool};
use crate::base::board::Board;
use crate::base::console;

/// Holding one proves that the target's libraries exist.
pub(crate) enum Target {
    /// They are part of the toolchain.
    Installed,
    /// They are in this sysroot, which the runner built.
    Private(PathBuf),
}

impl Target {
    pub(crate) fn private_sysroot(&self) -> Option<&Path> {
        match self {
            Self::Installed => None,
            Self::Private(sysroot) => Some(sysroot),
        }
    }
}

/// Finds the board's target, adds it with rustup, or builds it from source.
pub(crate) fn target(board: &Board) -> Result<Target> {
    let compiler = compiler()?;
    let private = sysroot::path(&compiler, board.target);
    let find = || {
        if has_core(&compiler.sysroot, board.target) {
            return Some(Target::Installed);
        }
        let private = private.as_ref().ok()?;
        has_core(private, board.target).then(|| Target::Private(private.clone()))
    };

    if let Some(target) = find() {
        return Ok(target);
    }
    let _lock = lock()?;
    if find().is_none() && may_use_rustup() {
        console::status(
            "Installing",
            &format!("the target {} with rustup", board.target),
        );
        if let Err(error) = execute(Command::new("rustup").args(["target", "add", board.target])) {
            console::warning(&format!(
                "{error:#}; building the target from source instead"
            ));
        }
    }
    if let Some(target) = find() {
        return Ok(target);
    }

    let private = private?;
    sysroot::build(&compiler, board.target, &private)
        .with_context(|| format!("cannot set up the target {}", board.target))?;
    Ok(Target::Private(private))
}

fn compiler() -> Result<Compiler> {
    let rustc = || Command::new(tool("RUSTC", "rustc"));
    let version = ask(rustc().arg("-vV"))?;
    let field = |name: &str| version.lines().find_map(|line| line.strip_prefix(name));
    Ok(Compiler {
        release: field("release: ")
            .context("`rustc -vV` names no release")?
            .into(),
        description: version.lines().next().unwrap_or_default().into(),
        sysroot: ask(rustc().args(["--print", "sysroot"]))?.into(),
    })
}

fn may_use_rustup() -> bool {
    let forbidden = env::var_os("RUSTUP_AUTO_INSTALL").is_some_and(|value| value == "0");
    !forbidden && which::which("rustup").is_ok()
}

fn has_core(sysroot: &Path, target: &str) -> bool {
    let files = fs::read_dir(sysroot::libraries(sysroot, target))
        .into_iter()
        .flatten();
    files
        .flatten()
        .any(|file| file.file_name().to_string_lossy().starts_with("libcore-"))
}
