//! Finds the programs and firmware that boot a kernel: QEMU, OVMF and GRUB.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use serde_json::Value;

use super::packages::{Need, obtain};
use crate::base::board::Board;

// Homebrew's QEMU and that for Windows come with it.
pub(super) const OVMF: Need<'_> = Need {
    name: "OVMF, the UEFI firmware,",
    sign: "entry for it in QEMU's `firmware` folder",
    otherwise: "Name yours with --qemu-args '-bios OVMF.fd'",
    apt: &["ovmf"],
    dnf: &["edk2-ovmf"],
    pacman: &["edk2-ovmf"],
    brew: &[],
    winget: &[],
};

const GRUB: Need<'_> = Need {
    name: "GRUB, which loads Multiboot 2 kernels,",
    sign: "grub-mkrescue, with its files for i386-pc and with xorriso, on PATH",
    otherwise: "Install those, or add a Multiboot 1 header to the kernel",
    apt: &["grub-common", "grub-pc-bin", "xorriso"],
    dnf: &["grub2-tools-extra", "grub2-pc-modules", "xorriso"],
    pacman: &["grub", "libisoburn"],
    brew: &["i686-elf-grub", "xorriso"],
    winget: &[],
};

/// The board's QEMU.
pub(crate) fn qemu(board: &Board) -> Result<PathBuf> {
    let need = Need {
        name: "QEMU",
        sign: &format!("{} on PATH", board.qemu),
        otherwise: "Install it from https://www.qemu.org/download/",
        apt: &[board.apt_package],
        dnf: &[board.dnf_package],
        pacman: &[board.pacman_package],
        brew: &["qemu"],
        winget: &["SoftwareFreedomConservancy.QEMU"],
    };
    obtain(&need, || {
        which::which(board.qemu).ok().or_else(|| {
            // The installer for Windows leaves PATH alone.
            let folder = PathBuf::from(env::var_os("ProgramFiles")?).join("qemu");
            which::which(folder.join(board.qemu)).ok()
        })
    })
}

/// The contents of one of a PC's flash chips.
pub(crate) struct Flash {
    pub(crate) file: PathBuf,
    pub(crate) format: String,
}

/// UEFI firmware that boots unsigned programs: its code, and then its variables if they are apart.
pub(crate) fn ovmf(qemu: &Path) -> Result<Vec<Flash>> {
    // Each package of firmware describes it in a file of JSON, where QEMU keeps its own data.
    let folders = ["../share/qemu/firmware", "share/firmware"];
    let folders = folders.map(|folder| qemu.with_file_name(folder));
    let folders = [&folders[..], &["/usr/share/qemu/firmware".into()]].concat();
    obtain(&OVMF, || {
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        let read = |file| serde_json::from_slice(&fs::read(file).ok()?).ok();
        files.iter().filter_map(read).find_map(plain_uefi)
    })
}

fn plain_uefi(descriptor: Value) -> Option<Vec<Flash>> {
    let list = |key| descriptor[key].as_array().into_iter().flatten();
    let fits = list("interface-types").any(|it| it == "uefi")
        && list("targets").any(|it| it["architecture"] == "x86_64")
        && list("features").all(|it| it != "requires-smm" && it != "enrolled-keys");
    let chip = |key| {
        let chip = &descriptor["mapping"][key];
        let file = PathBuf::from(chip["filename"].as_str()?);
        let format = chip["format"].as_str()?.into();
        (fits && file.is_file()).then_some(Flash { file, format })
    };
    let code = chip("executable")?;
    Some([code].into_iter().chain(chip("nvram-template")).collect())
}

/// `grub-mkrescue`, and the folder of its files for a BIOS.
pub(crate) fn grub() -> Result<(PathBuf, PathBuf)> {
    obtain(&GRUB, || {
        which::which("xorriso").ok()?;
        let names = ["grub-mkrescue", "grub2-mkrescue", "i686-elf-grub-mkrescue"];
        names
            .into_iter()
            .flat_map(which::which)
            .find_map(|program| {
                let real = program.canonicalize().ok()?;
                let folders = ["../lib/grub/i386-pc", "../lib/i686-elf/grub/i386-pc"];
                let mut folders = folders.iter().map(|folder| real.with_file_name(folder));
                Some((
                    program,
                    folders.find(|it| it.join("multiboot2.mod").is_file())?,
                ))
            })
    })
}
