//! What kind of file a kernel is, and how QEMU has to be given it.
//!
//! A file is known by its contents alone. QEMU tries to boot almost anything, and then hangs or
//! blames something else, so each file that cannot work is refused here, with the cause.

mod contents;
mod elf;
mod format;
mod grub;
mod multiboot;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use object::Architecture;
use tempfile::{TempDir, TempPath};

use self::elf::{Cortex, Elf};
use self::format::Format;
use self::grub::Grub;
use crate::base::board::{BOARDS, Board};
use crate::base::units::size;
use crate::base::{console, files};
use crate::build::setup::{self, Flash};
use crate::vm::launch::Launch;
use crate::vm::machine::Machine;

/// How much of a file that is not ELF is searched for a kernel's marks.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// The fw_cfg file that holds a PC's command line, whatever its loader passes.
const COMMAND_LINE_FILE: &str = "opt/runheap/cmdline";
/// Where RAM starts on the RISC-V board, and where OpenSBI enters a kernel.
const RISCV_RAM: u64 = 0x8000_0000;
const RISCV_PAYLOAD: u64 = 0x8020_0000;
/// Where the code of a kernel that logs by defmt is. Only its entry is in RAM.
const RISCV_FLASH: u64 = 0x2000_0000;
/// The AArch64 board has flash from 0, then devices, and then RAM.
const ARM_FLASH_END: u64 = 0x800_0000;
const ARM_RAM: u64 = 0x4000_0000;

/// Holding one proves that the file is of a kind that some board can boot.
pub(crate) struct Image {
    path: PathBuf,
    format: Format,
    architecture: Architecture,
    cortex: Option<Cortex>,
    /// The physical addresses that an ELF file is loaded at.
    span: Range<u64>,
    /// What QEMU is given, where it would refuse the file itself.
    converted: Option<TempPath>,
    /// The loaders that it needs, once they are found.
    ovmf: Vec<Flash>,
    grub: Option<Grub>,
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
            converted: None,
            ovmf: Vec::new(),
            grub: None,
        };
        let (format, converted) = if bytes.starts_with(b"\x7fELF") {
            file.read_to_end(&mut bytes)?;
            let elf = Elf::parse(&bytes)?;
            (image.architecture, image.cortex) = (elf.architecture, elf.cortex);
            image.span = elf.span();
            let found = image.is_for_pc().then(|| format::of_elf(&elf, &bytes));
            found.unwrap_or(Ok((Format::Elf, None)))?
        } else if let Some(architecture) = format::image_architecture(&bytes) {
            image.architecture = architecture;
            (Format::Image, None)
        } else {
            format::of_other(&bytes)?
        };
        image.format = format;
        image.converted = converted.as_deref().map(files::temporary).transpose()?;
        Ok((image, bytes))
    }

    /// Finds or installs what has to load it, besides `qemu`.
    pub(crate) fn find_loaders(&mut self, qemu: &Path, launch: &Launch) -> Result<()> {
        if self.needs_uefi() && !launch.has_firmware() {
            self.ovmf = setup::ovmf(qemu)?;
        }
        if matches!(self.format, Format::Multiboot2) {
            self.grub = Some(Grub::find()?);
        }
        Ok(())
    }

    fn is_image(&self) -> bool {
        matches!(self.format, Format::Image)
    }

    fn is_efi(&self) -> bool {
        matches!(self.format, Format::Efi)
    }

    pub(crate) fn needs_uefi(&self) -> bool {
        match self.format {
            Format::Disk { needs_uefi } | Format::Cd { needs_uefi } => needs_uefi,
            _ => self.is_efi(),
        }
    }

    pub(crate) fn runs_on_opensbi(&self) -> bool {
        self.is_for_riscv() && (self.is_image() || self.span.start == RISCV_PAYLOAD)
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

        if self.cortex == Some(Cortex::V8) && launch.machine().is_none() {
            console::warning(
                "the kernel is built for ARMv8-M, and will fault at any instruction that the \
                 board's Cortex-M3 lacks. Build it for thumbv7m-none-eabi, or name a chip of its \
                 kind, as in --qemu-args '-machine mps2-an505', which starts at 0x10000000",
            );
        }

        let Range { start, end } = self.span;
        if self.is_for_pc() {
            ensure!(
                end <= machine.memory_bytes(),
                "it is loaded up to {}, and the machine has {}: raise --memory",
                size(end),
                size(machine.memory_bytes())
            );
        } else if self.architecture == Architecture::Aarch64 {
            let ram_end = ARM_RAM.saturating_add(machine.memory_bytes());
            // QEMU chooses the place of an `Image`, whose span is empty.
            let fits = end <= ram_end && !(ARM_FLASH_END..ARM_RAM).contains(&start);
            ensure!(
                fits || !matches!(launch.machine(), None | Some("virt")),
                "it is loaded from {start:#x} to {end:#x}, and the board {} has RAM from \
                 {ARM_RAM:#x} to {ram_end:#x}: link it there, raise --memory, or boot its Image",
                board.name
            );
        } else if !self.is_image()
            && !launch.sets(&["-bios", "-pflash", "-drive", "-machine", "-M"])
        {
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

    /// The options that make QEMU boot it, and the folder of any files that were made for them.
    pub(crate) fn qemu_arguments(
        &self,
        command_line: &str,
        launch: &Launch,
    ) -> Result<(Vec<OsString>, Option<TempDir>)> {
        let mut arguments: Vec<OsString> = Vec::new();
        let mut add = |option: &str, value: OsString| arguments.extend([option.into(), value]);
        let drive = |options: &str, file: &Path| {
            let mut drive = OsString::from(format!("{options},file="));
            drive.push(double_commas(file));
            drive
        };

        if self.runs_on_opensbi() {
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
        if !matches!(self.format, Format::Elf | Format::Image) && launch.has_pci() {
            add("-vga", "std".into());
        }
        for Flash { file, format } in &self.ovmf {
            add(
                "-drive",
                drive(&format!("if=pflash,format={format},snapshot=on"), file),
            );
        }
        if self.is_for_pc() && !command_line.is_empty() {
            let text = command_line.replace(',', ",,");
            let file = format!("name={COMMAND_LINE_FILE},string={text}");
            add("-fw_cfg", file.into());
        }

        let grub = self.grub.as_ref();
        let cd = grub.map(|grub| grub.make_cd(&self.path, command_line));
        let (cd, folder) = cd.transpose()?.unzip();
        let file = cd.as_deref().or(self.converted.as_deref());
        let file = file.unwrap_or(&self.path);
        let (medium, order) = match self.format {
            Format::Disk { .. } => ("format=raw,snapshot=on", ""),
            // Before any disk that the user adds.
            Format::Cd { .. } | Format::Multiboot2 => ("format=raw,media=cdrom", ",order=dc"),
            _ => {
                add("-kernel", file.into());
                add("-append", command_line.into());
                return Ok((arguments, folder));
            }
        };
        if !launch.attaches(file) {
            add("-drive", drive(medium, file));
        }
        if launch.sets(&["-kernel"]) {
            add("-append", command_line.into());
        }
        // The firmware would wait for ever at a disk that it cannot boot.
        add("-boot", format!("reboot-timeout=0{order}").into());
        Ok((arguments, folder))
    }
}

fn is_cortex_m0(board: &Board) -> bool {
    board.target.starts_with("thumbv6m")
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
