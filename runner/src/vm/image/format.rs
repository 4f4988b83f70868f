//! What kind of kernel a file is, or why it is none.

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use object::Architecture;
use object::pe::{IMAGE_FILE_MACHINE_AMD64, IMAGE_SUBSYSTEM_EFI_APPLICATION};
use object::read::pe::PeFile64;
use object::{LittleEndian, read::pe::ImageOptionalHeader};

use super::elf::Elf;
use super::multiboot;

const CD_SECTOR_BYTES: usize = 2048;

pub(super) enum Format {
    /// An ELF file that QEMU loads as it is: PVH, or firmware.
    Elf,
    Multiboot,
    /// QEMU can't load it, so GRUB does.
    Multiboot2,
    /// A kernel that follows Linux's boot protocol.
    BzImage,
    /// A flat kernel with the header of Linux's `Image`, for AArch64 or RISC-V.
    Image,
    Efi,
    Disk {
        needs_uefi: bool,
    },
    Cd {
        needs_uefi: bool,
    },
}

/// A format, and what QEMU has to be given in place of the file, if it would refuse that.
pub(super) type Found = (Format, Option<Vec<u8>>);

pub(super) fn of_elf(elf: &Elf<'_>, bytes: &[u8]) -> Result<Found> {
    // QEMU, too, looks for this header before it looks for the note.
    if let Some(header) = multiboot::Header::find(bytes) {
        let loads = header.gives_addresses() || elf.architecture == Architecture::I386;
        let converted = (!loads).then(|| multiboot::as_elf32(elf, header));
        return Ok((Format::Multiboot, converted.transpose()?));
    }
    if elf.has_pvh_note {
        ensure!(
            !elf.is_position_independent,
            "it is position-independent, and a PVH loader does not relocate: \
             build it with -Crelocation-model=static"
        );
        return Ok((Format::Elf, None));
    }
    if multiboot::is_version_2(bytes) {
        return Ok((Format::Multiboot2, None));
    }
    refuse_for_other_loaders(elf, bytes)?;
    multiboot::refuse_near_misses(bytes)?;
    bail!(
        "it has neither a PVH note nor a Multiboot header, so QEMU has no way in. If it should \
         have one, see that its linker script is used and keeps it; if it needs a bootloader, \
         boot the disk image that holds both"
    )
}

fn refuse_for_other_loaders(elf: &Elf<'_>, bytes: &[u8]) -> Result<()> {
    let has = |mark: &[u8]| memmem::find(bytes, mark).is_some();
    ensure!(
        !elf.has_bootloader_config,
        "it is a kernel for the bootloader crate, 0.10 or later. Have a build script make its disk \
         image, with `bootloader::BiosBoot::new(&kernel).create_disk_image(&image)` or `UefiBoot`, \
         and run:\n\n    runheap boot IMAGE\n"
    );
    // How each request starts, and how the tag of the base revision does.
    let limine = [0xc7b1_dd30_df4c_8b88_u64, 0xf956_2b2d_5c95_a6c8];
    ensure!(
        !limine.iter().any(|word| has(&word.to_le_bytes())),
        "it is a kernel for Limine. Make its CD image as Limine's USAGE.md says, with `xorriso` \
         and then `limine bios-install IMAGE.iso`, and run:\n\n    runheap boot IMAGE.iso\n"
    );
    // Its symbols, its types, or the folder of its sources.
    let bootloader = [
        "10bootloader8bootinfo",
        "bootloader::bootinfo",
        "/bootloader-0.",
    ];
    ensure!(
        !bootloader.iter().any(|mark| has(mark.as_bytes())),
        "it is a kernel for the bootloader crate, 0.9 or earlier. Keep `runner = \"bootimage \
         runner\"` in .cargo/config.toml, and add to Cargo.toml:\n\n    \
         [package.metadata.bootimage]\n    run-command = [\"runheap\", \"boot\", \"{{}}\"]\n"
    );
    Ok(())
}

/// The architecture of an `Image`. One that is also a UEFI program starts as those do.
pub(super) fn image_architecture(bytes: &[u8]) -> Option<Architecture> {
    match bytes.get(56..60)? {
        b"ARM\x64" => Some(Architecture::Aarch64),
        b"RSC\x05" => Some(Architecture::Riscv64),
        _ => None,
    }
}

pub(super) fn of_other(bytes: &[u8]) -> Result<Found> {
    let has = |at: usize, text: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(text));
    ensure!(!bytes.is_empty(), "it is empty");
    let format = if has(0x202, b"HdrS") {
        Format::BzImage
    } else if has(0x8001, b"CD001") {
        let bootable = has(0x8807, b"EL TORITO");
        ensure!(bootable, "it is a CD image with no boot record");
        let catalogue = bytes.get(0x8847..).and_then(|rest| rest.first_chunk());
        let catalogue = catalogue.map_or(0, |&it| u32::from_le_bytes(it) as usize);
        // The platform of the catalogue's first entry.
        let needs_uefi = has(catalogue.saturating_mul(CD_SECTOR_BYTES), b"\x01\xef");
        Format::Cd { needs_uefi }
    } else if has(510, b"\x55\xaa") {
        let needs_uefi = bytes[..440].iter().all(|&byte| byte == 0);
        ensure!(
            !needs_uefi || has(512, b"EFI PART"),
            "it is a disk image with no code in its boot sector"
        );
        Format::Disk { needs_uefi }
    } else if has(0, b"MZ") {
        return of_pe(bytes);
    } else {
        of_flat(bytes)?
    };
    Ok((format, None))
}

fn of_pe(bytes: &[u8]) -> Result<Found> {
    let file = PeFile64::parse(bytes).ok();
    let headers = file.as_ref().map(PeFile64::nt_headers);
    let headers =
        headers.filter(|it| it.file_header.machine.get(LittleEndian) == IMAGE_FILE_MACHINE_AMD64);
    let headers = headers.context("it is a UEFI or Windows program, but not one for x86_64")?;
    ensure!(
        headers.optional_header.subsystem() == IMAGE_SUBSYSTEM_EFI_APPLICATION,
        "it is a Windows program or a UEFI driver, and no UEFI application"
    );
    // QEMU hands it to the firmware as an old Linux kernel, whose first sectors this byte counts.
    let sectors = bytes.get(0x1f1).map_or(4, |&count| count.max(4));
    let least = (usize::from(sectors) + 2) * 512;
    let padded = (bytes.len() < least).then(|| [bytes, &vec![0; least - bytes.len()]].concat());
    Ok((Format::Efi, padded))
}

fn of_flat(bytes: &[u8]) -> Result<Format> {
    for (start, cause) in [
        (&b"QFI\xfb"[..], "it is a qcow2 image: make a raw one of it"),
        (b"!<arch>", "it is a library: link it into a kernel first"),
        (b"\x1f\x8b", "it is compressed: unpack it first"),
        (b"\xcf\xfa\xed\xfe", "it is a program for macOS"),
    ] {
        ensure!(!bytes.starts_with(start), cause);
    }
    if let Some(header) = multiboot::Header::find(bytes) {
        ensure!(
            header.gives_addresses(),
            "it is not an ELF file, and its Multiboot header has no load addresses (flag 16)"
        );
        return Ok(Format::Multiboot);
    }
    if multiboot::is_version_2(bytes) {
        return Ok(Format::Multiboot2);
    }
    multiboot::refuse_near_misses(bytes)?;
    bail!("it is not an ELF file, nor a disk image, whose first sector ends in 0x55 0xaa")
}
