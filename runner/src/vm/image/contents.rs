//! Finds the kernel that is in an image, as it was linked.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path};

use anyhow::{Context, Result};
use memchr::memmem;
use object::read::elf::FileHeader;
use object::{Endianness, elf};

use super::Image;
use crate::base::{console, files};
use crate::wire::Program;

const ELF: &[u8; 4] = b"\x7fELF";
/// What bootimage and the bootloader crate put before the kernel's name, to name its image.
const PREFIXES: [&str; 3] = ["bootimage-", "boot-bios-", "boot-uefi-"];
/// How many ELF files are tried in the image's folder, and how many in the image.
const MAX_TRIED: usize = 16;

impl Image {
    /// The kernel in these `bytes` of the image: the one that the user names, or else one that is
    /// found, with its lines if possible.
    pub(crate) fn program(&self, bytes: Vec<u8>, named: Option<&Path>) -> Result<Option<Program>> {
        let is_program = bytes.starts_with(ELF) || self.is_efi();
        let Some(named) = named else {
            if is_program {
                return Ok(Program::parse(&self.path, bytes).ok());
            }
            let mut found = beside(&self.path, &bytes).chain(inside(&bytes));
            return Ok(match found.next() {
                Some(first) if !first.has_lines => found.find(|it| it.has_lines).or(Some(first)),
                first => first,
            });
        };

        let read = || {
            let named = path::absolute(named)?;
            if self.is_efi() && starts_with(&named, b"Microsoft C/C++ MSF") {
                let mut program = Program::read(&self.path)?;
                (program.pe.iter_mut()).for_each(|pe| pe.pdb_paths = vec![named.clone()]);
                return Ok(program);
            }
            Program::read(&named)
        };
        let name = named.display();
        let program = read().with_context(|| format!("cannot use --symbols {name}"))?;
        if !program.is_inside(&bytes) {
            console::warning(&format!(
                "the code of {name} was not found in the image. Unless the image is compressed, \
                 they are of different builds, and names and lines will be wrong"
            ));
        }
        Ok(Some(program))
    }
}

fn starts_with<const N: usize>(path: &Path, magic: &[u8; N]) -> bool {
    let mut start = [0; N];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == *magic
}

/// The ELF files in the image's folder whose code it holds, any that it is named after first.
fn beside(image: &Path, bytes: &[u8]) -> impl Iterator<Item = Program> {
    let stem = image.file_stem().unwrap_or_default().to_string_lossy();
    let name = PREFIXES.iter().find_map(|prefix| stem.strip_prefix(prefix));
    let name = OsStr::new(name.unwrap_or(&stem));

    let entries = image.parent().into_iter().flat_map(fs::read_dir).flatten();
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort_by_key(|path| (path.file_stem() != Some(name), path.clone()));
    let programs = paths.into_iter().filter(|path| starts_with(path, ELF));
    let programs = programs.take(MAX_TRIED).flat_map(|it| Program::read(&it));
    programs.filter(|program| program.is_inside(bytes))
}

/// The ELF programs that lie whole in the image, largest first, each in a temporary file.
fn inside(image: &[u8]) -> impl Iterator<Item = Program> {
    fn program_len<H: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<usize> {
        let (header, endian) = (H::parse(bytes).ok()?, Endianness::Little);
        // Linkers put the table of sections last.
        let table = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
        let len = header.e_shoff(endian).into().checked_add(table)?;
        (header.e_type(endian) != elf::ET_REL).then_some(len.try_into().ok()?)
    }
    let starts = memmem::find_iter(image, ELF).filter(|at| at % 512 == 0);
    let file = |at| {
        let rest: &[u8] = &image[at..];
        let len = program_len::<elf::FileHeader64<_>>(rest);
        rest.get(..len.or(program_len::<elf::FileHeader32<_>>(rest))?)
    };
    let mut found: Vec<_> = starts.filter_map(file).collect();
    found.sort_by_key(|bytes| std::cmp::Reverse(bytes.len()));
    found.into_iter().take(MAX_TRIED).filter_map(|bytes| {
        let copy = files::temporary(bytes).ok()?;
        let mut program = Program::parse(&copy, bytes.into()).ok()?;
        program.temporary = Some(copy);
        Some(program)
    })
}
