//! Finds QEMU, or has the system's package manager install it.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::{execute, lock};
use crate::base::board::Board;
use crate::base::console;

/// The board's QEMU, installed now if it is missing and the user agrees.
pub(crate) fn qemu(board: &Board) -> Result<PathBuf> {
    if let Some(qemu) = find(board) {
        return Ok(qemu);
    }
    let _lock = lock()?;
    if let Some(qemu) = find(board) {
        return Ok(qemu);
    }

    let missing = format!("QEMU is not installed: there is no {} on PATH", board.qemu);
    let mut known = installers(board).into_iter();
    let Some(installer) = known.find(|installer| which::which(installer.program).is_ok()) else {
        bail!("{missing}. Install it from https://www.qemu.org/download/");
    };

    let root = is_root();
    let line = installer.command_line(root);
    let at_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    let agreed = if at_terminal {
        confirm(&missing, &line)?
    } else {
        root
    };
    if !agreed {
        bail!("{missing}. Install it with:\n\n    {line}\n");
    }

    console::status("Installing", &format!("QEMU: {line}"));
    for words in installer.commands(root) {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env("DEBIAN_FRONTEND", "noninteractive");
        execute(&mut command).with_context(|| format!("cannot install QEMU with `{line}`"))?;
    }
    find(board).with_context(|| format!("`{line}` succeeded, but left no {} on PATH", board.qemu))
}

fn find(board: &Board) -> Option<PathBuf> {
    which::which(board.qemu).ok().or_else(|| {
        // The installer for Windows leaves PATH alone.
        let folder = PathBuf::from(env::var_os("ProgramFiles")?).join("qemu");
        which::which(folder.join(board.qemu)).ok()
    })
}

fn confirm(missing: &str, line: &str) -> Result<bool> {
    eprint!("{missing}.\nRun `{line}` now? [Y/n] ");
    let mut answer = String::new();
    let answered = io::stdin().read_line(&mut answer)? > 0;
    Ok(answered && matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes"))
}

fn is_root() -> bool {
    #[cfg(unix)]
    return rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    false
}

struct Installer {
    program: &'static str,
    needs_root: bool,
    /// The arguments of each call.
    steps: Vec<Vec<&'static str>>,
}

fn installers(board: &Board) -> [Installer; 5] {
    let installer = |program, needs_root, steps: &[&[&'static str]]| Installer {
        program,
        needs_root,
        steps: steps.iter().map(|step| step.to_vec()).collect(),
    };
    let apt_install = [
        "install",
        "-y",
        "--no-install-recommends",
        board.apt_package,
    ];
    [
        installer("apt-get", true, &[&["update"], &apt_install]),
        installer("dnf", true, &[&["install", "-y", board.dnf_package]]),
        installer(
            "pacman",
            true,
            &[&["-S", "--needed", "--noconfirm", board.pacman_package]],
        ),
        installer("brew", false, &[&["install", "qemu"]]),
        installer(
            "winget",
            false,
            &[&["install", "-e", "--id", "SoftwareFreedomConservancy.QEMU"]],
        ),
    ]
}

impl Installer {
    fn commands(&self, root: bool) -> Vec<Vec<&'static str>> {
        let sudo: &[_] = if self.needs_root && !root {
            &["sudo"]
        } else {
            &[]
        };
        self.steps
            .iter()
            .map(|step| [sudo, &[self.program], step].concat())
            .collect()
    }

    fn command_line(&self, root: bool) -> String {
        let commands: Vec<_> = self
            .commands(root)
            .iter()
            .map(|words| words.join(" "))
            .collect();
        commands.join(" && ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::board::BOARDS;

    #[test]
    fn a_user_is_given_sudo_only_where_the_package_manager_needs_it() {
        assert_eq!(
            installers(&BOARDS[0]).map(|installer| installer.command_line(false)),
            [
                "sudo apt-get update && \
                 sudo apt-get install -y --no-install-recommends qemu-system-x86",
                "sudo dnf install -y qemu-system-x86-core",
                "sudo pacman -S --needed --noconfirm qemu-system-x86",
                "brew install qemu",
                "winget install -e --id SoftwareFreedomConservancy.QEMU",
            ]
        );
    }
}
