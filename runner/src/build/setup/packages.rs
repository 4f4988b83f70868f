//! Has the system's package manager install what is missing.

use std::io::{self, IsTerminal};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::{execute, lock};
use crate::base::console;

/// Something that the runner needs, and the packages that hold it.
pub(super) struct Need<'a> {
    pub(super) name: &'a str,
    /// What is not there while it is missing.
    pub(super) sign: &'a str,
    /// What to do where no package has it.
    pub(super) otherwise: &'a str,
    pub(super) apt: &'a [&'a str],
    pub(super) dnf: &'a [&'a str],
    pub(super) pacman: &'a [&'a str],
    pub(super) brew: &'a [&'a str],
    pub(super) winget: &'a [&'a str],
}

/// What `find` finds, after it has been installed if it is missing and the user agrees.
pub(super) fn obtain<T>(need: &Need<'_>, find: impl Fn() -> Option<T>) -> Result<T> {
    if let Some(found) = find() {
        return Ok(found);
    }
    let _lock = lock()?;
    if let Some(found) = find() {
        return Ok(found);
    }

    let Need { name, sign, .. } = need;
    let missing = format!("{name} is not installed: there is no {sign}");
    let mut known = installers(need);
    let Some(installer) = known.find(|installer| which::which(installer.program).is_ok()) else {
        bail!("{missing}. {}", need.otherwise);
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

    console::status("Installing", &format!("{name}: {line}"));
    for words in installer.commands(root) {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env("DEBIAN_FRONTEND", "noninteractive");
        execute(&mut command).with_context(|| format!("cannot install {name} with `{line}`"))?;
    }
    find().with_context(|| format!("`{line}` succeeded, but left no {sign}"))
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

struct Installer<'a> {
    program: &'static str,
    needs_root: bool,
    /// The arguments of each call.
    steps: Vec<Vec<&'a str>>,
}

/// The package managers that have it.
fn installers<'a>(need: &Need<'a>) -> impl Iterator<Item = Installer<'a>> {
    let installer = |program, needs_root, steps: &[&'a str], packages: &[&'a str]| {
        let mut steps: Vec<Vec<_>> = steps.iter().map(|it| it.split(' ').collect()).collect();
        steps.last_mut()?.extend(packages);
        (!packages.is_empty()).then_some(Installer {
            program,
            needs_root,
            steps,
        })
    };
    let apt = ["update", "install -y --no-install-recommends"];
    let all = [
        installer("apt-get", true, &apt, need.apt),
        installer("dnf", true, &["install -y"], need.dnf),
        installer("pacman", true, &["-S --needed --noconfirm"], need.pacman),
        installer("brew", false, &["install"], need.brew),
        installer("winget", false, &["install -e --id"], need.winget),
    ];
    all.into_iter().flatten()
}

impl Installer<'_> {
    fn commands(&self, root: bool) -> Vec<Vec<&str>> {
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
    use crate::build::setup::tools::OVMF;

    #[test]
    fn a_user_is_given_sudo_only_where_the_package_manager_needs_it() {
        assert_eq!(
            Vec::from_iter(installers(&OVMF).map(|installer| installer.command_line(false))),
            [
                "sudo apt-get update && \
                 sudo apt-get install -y --no-install-recommends ovmf",
                "sudo dnf install -y edk2-ovmf",
                "sudo pacman -S --needed --noconfirm edk2-ovmf",
            ]
        );
    }
}
