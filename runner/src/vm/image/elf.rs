//! The parts of an ELF file that bear on booting it.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{ET_DYN, ET_EXEC, ET_REL, PT_INTERP, PT_LOAD};
use object::read::elf::{AttributesSection, ElfFile, FileHeader, ProgramHeader};
use object::{Architecture, Object, ObjectSection};

const DAMAGED: &str = "the ELF file is damaged or cut short";
/// `XEN_ELFNOTE_PHYS32_ENTRY`.
const PVH_NOTE: u32 = 18;

pub(super) struct Elf<'a> {
    pub(super) architecture: Architecture,
    pub(super) cortex: Option<Cortex>,
    pub(super) entry: u64,
    /// Those that are loaded, and are not empty. There is at least one.
    pub(super) segments: Vec<Segment<'a>>,
    pub(super) has_pvh_note: bool,
    pub(super) is_position_independent: bool,
    pub(super) has_bootloader_config: bool,
}

/// The least core that can run an Arm file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cortex {
    M0,
    M3,
    M4,
    /// Any of ARMv8-M, which no board has.
    V8,
}

pub(super) struct Segment<'a> {
    pub(super) virtual_address: u64,
    pub(super) physical_address: u64,
    /// Its size in memory, where zeros follow `bytes`.
    pub(super) len: u64,
    pub(super) bytes: &'a [u8],
}

impl<'a> Elf<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        match object::File::parse(bytes).context(DAMAGED)? {
            object::File::Elf32(file) => Self::of(&file),
            object::File::Elf64(file) => Self::of(&file),
            _ => bail!(DAMAGED),
        }
    }

    fn of<H: FileHeader>(file: &ElfFile<'a, H>) -> Result<Self> {
        let (endian, data) = (file.endian(), file.data());
        let kind = file.elf_header().e_type(endian);
        ensure!(kind != ET_REL, "it is an object file: link it first");
        ensure!(kind == ET_EXEC || kind == ET_DYN, "it is not a program");

        let (mut segments, mut has_pvh_note) = (Vec::new(), false);
        for header in file.elf_program_headers() {
            ensure!(
                header.p_type(endian) != PT_INTERP,
                "it is a program for an operating system, and no kernel: \
                 build it for a bare-metal target"
            );
            let len = header.p_memsz(endian).into();
            if header.p_type(endian) == PT_LOAD && len > 0 {
                let bytes = header.data(endian, data).ok();
                segments.push(Segment {
                    virtual_address: header.p_vaddr(endian).into(),
                    physical_address: header.p_paddr(endian).into(),
                    len,
                    bytes: bytes.filter(|b| b.len() as u64 <= len).context(DAMAGED)?,
                });
            }
            let notes = header.notes(endian, data).ok().flatten();
            has_pvh_note |= (notes.into_iter().flatten().map_while(Result::ok))
                .any(|note| note.name() == b"Xen" && note.n_type(endian).0 == PVH_NOTE);
        }
        ensure!(
            !segments.is_empty(),
            "it has nothing to load: see that its linker script is used"
        );
        Ok(Self {
            architecture: file.architecture(),
            cortex: match arm_architecture(file) {
                Some(10) => Some(Cortex::M3),
                Some(11 | 12) => Some(Cortex::M0),
                Some(13) => Some(Cortex::M4),
                Some(16 | 17 | 21) => Some(Cortex::V8),
                _ => None,
            },
            entry: file.entry(),
            segments,
            has_pvh_note,
            is_position_independent: kind == ET_DYN,
            has_bootloader_config: file.section_by_name(".bootloader-config").is_some(),
        })
    }

    /// From the first physical address that is loaded, to the last.
    pub(super) fn span(&self) -> Range<u64> {
        let start = self.segments.iter().map(|it| it.physical_address).min();
        let end = |segment: &Segment<'_>| segment.physical_address.saturating_add(segment.len);
        start.unwrap_or(0)..self.segments.iter().map(end).max().unwrap_or(0)
    }
}

/// The build attribute `Tag_CPU_arch`.
fn arm_architecture<H: FileHeader>(file: &ElfFile<'_, H>) -> Option<u64> {
    let bytes = file.section_by_name(".ARM.attributes")?.data().ok()?;
    let section = AttributesSection::<H>::new(file.endian(), bytes).ok()?;
    let mut vendors = section.subsections().ok()?.map_while(Result::ok);
    let standard = vendors.find(|vendor| vendor.vendor() == b"aeabi")?;
    let mut attributes = standard.subsubsections().next().ok()??.attributes();
    loop {
        match attributes.read_tag().ok()?? {
            6 => return attributes.read_integer().ok(),
            // The CPU's two names, and the version of the ABI.
            4 | 5 | 67 => drop(attributes.read_string().ok()?),
            _ => drop(attributes.read_integer().ok()?),
        }
    }
}
