//! What kind of file a kernel is, and how QEMU has to be given it.
//!
//! A file is known by its contents alone. QEMU tries to boot almost anything, and then hangs or
//! blames something else, so each file that cannot work is refused here, with the cause.

mod elf;
mod multiboot;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::Architecture;
use tempfile::{NamedTempFile, TempPath};

use self::elf::{Cortex, Elf};
use crate::base::board::{BOARDS, Board};
use crate::base::units::size;
use crate::vm::launch::Launch;
use crate::vm::machine::Machine;

/// How much of a file that is not ELF is searched for a kernel's marks.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// The fw_cfg file that holds the command line, where no loader passes one.
const COMMAND_LINE_FILE: &str = "opt/runheap/cmdline";
/// Where RAM starts on the RISC-V board, and where OpenSBI enters a kernel.
const RISCV_RAM: u64 = 0x8000_0000;
const RISCV_PAYLOAD: u64 = 0x8020_0000;
/// Where the code of a kernel that logs by defmt is. Only its entry is in RAM.
const RISCV_FLASH: u64 = 0x2000_0000;

/// Holding one proves that the file is of a kind that some board can boot.
pub(crate) struct Image {
    path: PathBuf,
    format: Format,
    architecture: Architecture,
    cortex: Option<Cortex>,
    /// The physical addresses that an ELF file is loaded at.
    span: Range<u64>,
}

enum Format {
    /// An ELF file that QEMU loads as it is: PVH, or firmware.
    Elf,
    Multiboot,
    /// QEMU loads a Multiboot kernel only from a 32-bit ELF file, so this is one.
    Multiboot64(TempPath),
    /// A kernel that follows Linux's boot protocol.
    BzImage,
    Disk,
    /// A disk that only UEFI firmware boots.
    UefiDisk,
    Cd,
}

impl Image {
    /// The image and its bytes: all of an ELF file, and the start of any other.
    pub(crate) fn read(path: &Path) -> Result<(Self, Vec<u8>)> {
        ensure!(fs::metadata(path)?.is_file(), "it is not a file");
        let mut file = File::open(path)?;
        let mut bytes = Vec::new();
        (&file).take(MAX_SEARCHED_BYTES).read_to_end(&mut bytes)?;

        let mut image = Self {
            path: path::absolute(path)?,
            format: Format::Elf,
            architecture: Architecture::X86_64,
            cortex: None,
            span: 0..0,
        };
        if bytes.starts_with(b"\x7fELF") {
            file.read_to_end(&mut bytes)?;
            let elf = Elf::parse(&bytes)?;
            (image.architecture, image.cortex) = (elf.architecture, elf.cortex);
            image.span = elf.span();
            if image.is_for_pc() {
                image.format = pc_elf_format(&elf, &bytes)?;
            }
        } else {
            image.format = flat_format(&bytes)?;
        }
        Ok((image, bytes))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_for_pc(&self) -> bool {
        matches!(self.architecture, Architecture::X86_64 | Architecture::I386)
    }

    fn is_for_riscv(&self) -> bool {
        matches!(
            self.architecture,
            Architecture::Riscv32 | Architecture::Riscv64
        )
    }

    fn runs_on(&self, board: &Board) -> bool {
        let architecture = match self.architecture {
            Architecture::Riscv32 => Architecture::Riscv64,
            other => other,
        };
        let is_too_new = matches!(self.cortex, Some(Cortex::M3 | Cortex::M4));
        board.architectures.contains(&architecture) && !(is_too_new && is_cortex_m0(board))
    }

    /// The board that suits it best, if any does.
    pub(crate) fn board(&self) -> Option<&'static Board> {
        let boards = BOARDS.iter().filter(|board| self.runs_on(board));
        boards.min_by_key(|board| is_cortex_m0(board) != (self.cortex == Some(Cortex::M0)))
    }

    /// The program that runs it, given the board's. A 32-bit RISC-V core has one of its own.
    pub(crate) fn qemu(&self, boards: &Path) -> PathBuf {
        match self.architecture {
            Architecture::Riscv32 => boards.with_file_name("qemu-system-riscv32"),
            _ => boards.into(),
        }
    }

    /// Refuses a machine on which it cannot start, as far as the runner has chosen that machine.
    pub(crate) fn check(&self, machine: &Machine, launch: &Launch) -> Result<()> {
        let (built_for, board) = (self.architecture, machine.board);
        let Some(best) = self.board() else {
            bail!("it is built for {built_for:?}, and no board has that architecture");
        };
        ensure!(
            self.runs_on(board),
            "it is built for the board {}, and the board is {}",
            best.name,
            board.name
        );

        let has_own_firmware = launch.sets(&["-bios", "-pflash", "-drive"]);
        ensure!(
            has_own_firmware || !matches!(self.format, Format::UefiDisk),
            "it is a disk image for UEFI: name the firmware, as in --qemu-args '-bios OVMF.fd'"
        );

        let Range { start, end } = self.span;
        if self.is_for_pc() {
            ensure!(
                end <= machine.memory_bytes() || launch.sets(&["-m"]),
                "it is loaded up to {}, and the machine has {}: raise --memory",
                size(end),
                size(machine.memory_bytes())
            );
        } else if !has_own_firmware && !launch.sets(&["-machine", "-M"]) {
            let starts: &[u64] = if self.is_for_riscv() {
                &[RISCV_RAM, RISCV_PAYLOAD, RISCV_FLASH]
            } else {
                &[0]
            };
            ensure!(
                starts.contains(&start),
                "it is linked at {start:#x}, and the board {} starts at {:#x}: link it there, or \
                 name its own chip with --qemu-args '-machine NAME'",
                board.name,
                starts[0]
            );
        }
        Ok(())
    }

    /// The options that make QEMU boot it.
    pub(crate) fn qemu_arguments(&self, command_line: &str) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = Vec::new();
        let mut add = |option: &str, value: OsString| arguments.extend([option.into(), value]);

        if self.is_for_riscv() && self.span.start == RISCV_PAYLOAD {
            add("-bios", "default".into());
        }
        // The Cortex-M3's board, with the larger core.
        if self.cortex == Some(Cortex::M4) {
            add("-machine", "mps2-an386".into());
        }
        // By semihosting QEMU puts the file's path before the command line, with no quotes, so the
        // kernel would take all but the path's first word for arguments.
        if self.architecture == Architecture::Arm && self.path.to_string_lossy().contains(' ') {
            let mut words = OsString::from("arg=kernel,arg=");
            words.push(double_commas(Path::new(command_line)));
            add("-semihosting-config", words);
        }
        // Bootloaders set video modes, and kernels made for them write to the screen.
        if !matches!(self.format, Format::Elf) {
            add("-vga", "std".into());
        }
        let medium = match &self.format {
            Format::Disk | Format::UefiDisk => "snapshot=on",
            Format::Cd => "media=cdrom",
            format => {
                let file = match format {
                    Format::Multiboot64(converted) => converted,
                    _ => &*self.path,
                };
                add("-kernel", file.into());
                add("-append", command_line.into());
                return arguments;
            }
        };
        let mut drive = OsString::from(format!("format=raw,{medium},file="));
        drive.push(double_commas(&self.path));
        add("-drive", drive);
        // The firmware would wait for ever at a disk that it cannot boot.
        add("-boot", "reboot-timeout=0".into());
        if !command_line.is_empty() {
            let text = command_line.replace(',', ",,");
            let file = format!("name={COMMAND_LINE_FILE},string={text}");
            add("-fw_cfg", file.into());
        }
        arguments
    }
}

fn is_cortex_m0(board: &Board) -> bool {
    board.target.starts_with("thumbv6m")
}

fn pc_elf_format(elf: &Elf<'_>, bytes: &[u8]) -> Result<Format> {
    // QEMU, too, looks for this header before it looks for the note.
    if let Some(header) = multiboot::Header::find(bytes) {
        if header.gives_addresses() || elf.architecture == Architecture::I386 {
            return Ok(Format::Multiboot);
        }
        let converted = multiboot::as_elf32(elf, header)?;
        let write = || NamedTempFile::new().and_then(|mut f| f.write_all(&converted).map(|()| f));
        let file = write().context("cannot write its 32-bit copy to a temporary file")?;
        return Ok(Format::Multiboot64(file.into_temp_path()));
    }
    if elf.has_pvh_note {
        ensure!(
            !elf.is_position_independent,
            "it is position-independent, and a PVH loader does not relocate: \
             build it with -Crelocation-model=static"
        );
        return Ok(Format::Elf);
    }
    multiboot::refuse_near_misses(bytes)?;
    bail!(
        "it has neither a PVH note nor a Multiboot header, so QEMU has no way in. If it should \
         have one, see that its linker script is used and keeps it; if it needs a bootloader, \
         boot the disk image that holds both"
    )
}

fn flat_format(bytes: &[u8]) -> Result<Format> {
    let has = |at: usize, text: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(text));
    ensure!(!bytes.is_empty(), "it is empty");
    if has(0x202, b"HdrS") {
        return Ok(Format::BzImage);
    }
    if has(0x8001, b"CD001") {
        let bootable = has(0x8807, b"EL TORITO");
        ensure!(bootable, "it is a CD image with no boot record");
        return Ok(Format::Cd);
    }
    if has(510, b"\x55\xaa") {
        let has_boot_code = bytes[..440].iter().any(|&byte| byte != 0);
        return match (has_boot_code, has(512, b"EFI PART")) {
            (true, _) => Ok(Format::Disk),
            (false, true) => Ok(Format::UefiDisk),
            (false, false) => bail!("it is a disk image with no code in its boot sector"),
        };
    }
    for (start, cause) in [
        (&b"MZ"[..], "it is a UEFI or Windows program"),
        (b"QFI\xfb", "it is a qcow2 image: make a raw one of it"),
        (b"!<arch>", "it is a library: link it into a kernel first"),
        (b"\x1f\x8b", "it is compressed: unpack it first"),
        (b"\xcf\xfa\xed\xfe", "it is a program for macOS"),
    ] {
        ensure!(!has(0, start), cause);
    }
    if let Some(header) = multiboot::Header::find(bytes) {
        ensure!(
            header.gives_addresses(),
            "it is not an ELF file, and its Multiboot header has no load addresses (flag 16)"
        );
        return Ok(Format::Multiboot);
    }
    multiboot::refuse_near_misses(bytes)?;
    bail!("it is not an ELF file, nor a disk image, whose first sector ends in 0x55 0xaa")
}

/// A path as the value of one of QEMU's comma-separated options.
fn double_commas(path: &Path) -> OsString {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::{OsStrExt, OsStringExt};
        let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&b| b == b',').collect();
        OsString::from_vec(pieces.join(&b",,"[..]))
    }
    #[cfg(not(unix))]
    path.to_string_lossy().replace(',', ",,").into()
}
