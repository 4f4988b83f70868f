//! A CD image on which GRUB loads a Multiboot 2 kernel.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::base::files;
use crate::build::setup;

pub(super) struct Grub {
    program: PathBuf,
    modules: PathBuf,
}

impl Grub {
    pub(super) fn find() -> Result<Self> {
        let (program, modules) = setup::grub()?;
        Ok(Self { program, modules })
    }

    /// The image, and the temporary folder that it is in.
    pub(super) fn make_cd(&self, kernel: &Path, command_line: &str) -> Result<(PathBuf, TempDir)> {
        let folder = TempDir::new().context("cannot make a temporary folder")?;
        let (root, image) = (folder.path().join("root"), folder.path().join("grub.iso"));
        files::write(
            &root.join("boot/grub/grub.cfg"),
            script(command_line).as_bytes(),
        )?;
        fs::copy(kernel, root.join("boot/kernel")).context("cannot copy the kernel")?;
        setup::ask(
            Command::new(&self.program)
                .args(["--fonts=", "--locales=", "--themes=", "--directory"])
                .args([&self.modules, Path::new("--output"), &image, &root]),
        )?;
        Ok((image, folder))
    }
}

/// If GRUB refuses the kernel, the reset ends the run, with its reason on the screen.
fn script(command_line: &str) -> String {
    let quote = |word: &str| format!(" '{}'", word.replace('\'', r"'\''"));
    let words: String = command_line.split_whitespace().map(quote).collect();
    format!("insmod all_video\nmultiboot2 /boot/kernel{words}\nboot\nreboot\n")
}
