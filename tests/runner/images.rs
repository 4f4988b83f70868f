//! Each kind of file that `runheap boot` takes or refuses, assembled here byte by byte.

use std::fs;

use crate::support::{Exits, Run, kernel, runheap};

pub(crate) const I386: u16 = 3;
const X86_64: u16 = 62;
pub(crate) const ARM: u16 = 40;
const RISCV: u16 = 243;
const AARCH64: u16 = 183;
const MULTIBOOT: [u32; 3] = [0x1bad_b002, 0, 0x1bad_b002_u32.wrapping_neg()];

/// `mov edx, 0x3f8; mov al, '#'; out dx, al; mov al, 0x10; out 0xf4, al`
const CODE_32: &[u8] = b"\xba\xf8\x03\0\0\xb0#\xee\xb0\x10\xe6\xf4";
/// The same, for real mode.
pub(crate) const CODE_16: &[u8] = b"\xba\xf8\x03\xb0#\xee\xb0\x10\xe6\xf4";

pub(crate) fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// An executable with one segment, which is linked and loaded at these addresses.
pub(crate) fn elf(
    bits: usize,
    machine: u16,
    [linked, loaded]: [u64; 2],
    entry: u64,
    body: &[u8],
) -> Vec<u8> {
    let (wide, len) = (bits / 8, body.len() as u64);
    let (class, header, segment) = if bits == 64 { (2, 64, 56) } else { (1, 52, 32) };
    let mut file = vec![
        0x7f, b'E', b'L', b'F', class, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    ];
    let mut put = |width: usize, values: &[u64]| {
        for value in values {
            file.extend(&value.to_le_bytes()[..width]);
        }
    };
    put(2, &[2, machine.into()]);
    put(4, &[1]);
    put(wide, &[linked + entry, header, 0]);
    put(4, &[0]);
    put(2, &[header, segment, 1, 0, 0, 0]);
    put(4, if bits == 64 { &[1, 7] } else { &[1] });
    put(wide, &[header + segment, linked, loaded, len, len]);
    put(wide, if bits == 64 { &[4] } else { &[7, 4] });
    [&file, body].concat()
}

pub(crate) fn multiboot(bits: usize, machine: u16, addresses: [u64; 2]) -> Vec<u8> {
    let body = [&words(&MULTIBOOT), CODE_32].concat();
    elf(bits, machine, addresses, 12, &body)
}

pub(crate) fn disk(code: &[u8]) -> Vec<u8> {
    let mut sector = code.to_vec();
    sector.resize(510, 0);
    [&sector[..], b"\x55\xaa"].concat()
}

/// Zeros, but for these pieces at these offsets.
fn sparse(len: usize, pieces: &[(usize, &[u8])]) -> Vec<u8> {
    let mut file = vec![0; len];
    for (at, bytes) in pieces {
        file[*at..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

/// El Torito's boot record, its catalogue, and the code that this names.
fn cd(code: &[u8]) -> Vec<u8> {
    const SECTOR: usize = 2048;
    let pieces: [(_, &[u8]); 6] = [
        (16 * SECTOR, b"\x01CD001\x01"),
        (17 * SECTOR, b"\0CD001\x01EL TORITO SPECIFICATION"),
        (17 * SECTOR + 71, &[19]),
        (19 * SECTOR, &[1]),
        (
            19 * SECTOR + 28,
            b"\xaa\x55\x55\xaa\x88\0\0\0\0\0\x04\0\x14",
        ),
        (20 * SECTOR, code),
    ];
    sparse(32 * SECTOR, &pieces)
}

/// Version 2.02 of Linux's header, whose first instruction jumps over it.
fn bzimage(code: &[u8]) -> Vec<u8> {
    let header = b"\x55\xaa\xeb\x7eHdrS\x02\x02";
    sparse(
        4096,
        &[(0x1f1, &[1]), (510, header), (0x211, &[1]), (0x280, code)],
    )
}

/// Multiboot 2's header, with only the tag that ends it.
fn second_header() -> Vec<u8> {
    let magic = 0xe852_50d6_u32;
    words(&[magic, 0, 24, (magic + 24).wrapping_neg(), 0, 8])
}

/// A PE file for x86_64 with one section, and of this subsystem. That of UEFI programs is 10.
fn pe(subsystem: u8, code: &[u8]) -> Vec<u8> {
    let section = words(&[0x200, 0x1000, 0x200, 0x200, 0, 0, 0, 0x6000_0020]);
    let pieces: [(_, &[u8]); 10] = [
        (0, b"MZ"),
        (0x3c, b"\x40\0\0\0PE\0\0\x64\x86\x01"),
        (0x54, b"\xf0\0\x22\0\x0b\x02"),
        (
            0x68,
            &words(&[0x1000, 0x1000, 0x4000_0000, 1, 0x1000, 0x200]),
        ),
        (0x90, &words(&[0x2000, 0x200])),
        (0x9c, &[subsystem]),
        (0xc4, &[16]),
        (0x148, b".text"),
        (0x150, &section),
        (0x200, code),
    ];
    sparse(0x400, &pieces)
}

#[track_caller]
pub(crate) fn boot(bytes: &[u8], arguments: &[&str], status: i32) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let name = if cfg!(unix) {
        "nbd:my os,v=2,,é"
    } else {
        "my os,v=2"
    };
    fs::write(folder.path().join(name), bytes).unwrap();
    let mut command = runheap(&["boot", name, "--timeout", "60"]);
    command
        .args(arguments)
        .current_dir(folder.path())
        .exits(status)
}

#[test]
fn every_kind_of_pc_kernel_boots_from_an_awkward_path() {
    const MIB: u32 = 1 << 20;
    let sum = (MULTIBOOT[0] + (1 << 16)).wrapping_neg();
    let flat = words(&[MULTIBOOT[0], 1 << 16, sum, MIB, MIB, 0, 0, MIB + 32]);
    for file in [
        multiboot(32, I386, [1 << 20; 2]),
        multiboot(64, X86_64, [1 << 20; 2]),
        multiboot(64, X86_64, [0xffff_ffff_8010_0000, 1 << 20]),
        [&flat, CODE_32].concat(),
        elf(
            64,
            X86_64,
            [1 << 20; 2],
            24,
            &[&second_header(), CODE_32].concat(),
        ),
        pe(10, CODE_32),
        disk(CODE_16),
        cd(CODE_16),
        bzimage(CODE_16),
    ] {
        assert_eq!(boot(&file, &["a,b"], 0).stdout, "#\n");
    }
}

#[test]
fn a_file_that_cannot_boot_is_refused_with_the_cause() {
    let pc = |body: &[u8]| elf(64, X86_64, [1 << 20; 2], 0, body);
    let mut object = pc(CODE_32);
    object[16] = 1;
    let mut cut_short = multiboot(32, I386, [1 << 20; 2]);
    cut_short.pop();

    for (file, cause) in [
        (vec![], "it is empty"),
        (CODE_16.into(), "0x55 0xaa"),
        (disk(&[]), "no code in its boot sector"),
        ([&[0; 0x8001][..], b"CD001"].concat(), "no boot record"),
        (b"MZ\x90\0".into(), "UEFI or Windows program"),
        (pe(3, CODE_32), "no UEFI application"),
        (b"QFI\xfb\0\0".into(), "qcow2"),
        (object, "an object file"),
        (cut_short, "cut short"),
        (pc(CODE_32), "neither a PVH note nor a Multiboot header"),
        (
            pc(&[vec![0; 4], second_header()].concat()),
            "at a multiple of 8",
        ),
        (
            pc(&words(&[0xdf4c_8b88, 0xc7b1_dd30])),
            "limine bios-install",
        ),
        (
            pc(b"_ZN10bootloader8bootinfo"),
            r#"run-command = ["runheap", "boot", "{}"]"#,
        ),
        (pc(&words(&[MULTIBOOT[0], 0, 0])), "wrong checksum"),
        (
            pc(&[vec![0; 8192], words(&MULTIBOOT)].concat()),
            "8312 bytes into the file",
        ),
        (words(&MULTIBOOT), "no load addresses"),
        (multiboot(64, X86_64, [1 << 32; 2]), "below 4 GiB"),
        (multiboot(32, I386, [1 << 30; 2]), "raise --memory"),
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        (fs::read("/bin/sh").unwrap(), "for an operating system"),
    ] {
        boot(&file, &[], 2).says(&["cannot boot", cause]);
    }
}

#[test]
fn a_multiboot_2_kernel_that_grub_refuses_fails_with_grubs_reason() {
    // It demands a tag that no loader knows.
    let magic = 0xe852_50d6_u32;
    let header = words(&[magic, 0, 32, (magic + 32).wrapping_neg(), 99, 8, 0, 8]);
    let file = elf(64, X86_64, [1 << 20; 2], 0, &header);
    boot(&file, &["it's", "$x;"], 1).says(&["VGA screen", "unsupported tag: 0x63"]);
}

#[test]
fn a_kernel_that_writes_only_to_vga_has_its_screen_shown() {
    // `mov dword [0xb8000], "hi" in white`, and then `ud2`, or the exit.
    let write = b"\xc7\x05\0\x80\x0b\0h\x0fi\x0f";
    let kernel = |ending: &[u8]| {
        let body = [&words(&MULTIBOOT)[..], write, ending].concat();
        elf(32, I386, [1 << 20; 2], 12, &body)
    };
    boot(&kernel(b"\x0f\x0b"), &[], 1).says(&["-display gtk", "0x100016", "said:\n  hi"]);
    boot(&kernel(b"\xb0\x10\xe6\xf4"), &[], 0).says(&["sent nothing", "VGA"]);
}

#[test]
fn no_reset_or_panic_passes_for_an_exit_with_0() {
    let pc = |code: &[u8], qemu: &str, status| {
        boot(
            &disk(code),
            &["--success-exit-code=0", "--qemu-args", qemu],
            status,
        )
    };
    // `mov dx, 0x505; mov al, 1; out dx, al; jmp $`
    pc(b"\xba\x05\x05\xb0\x01\xee\xeb\xfe", "-device pvpanic", 1).says(&["panicked"]);
    // A PC may end by asking its keyboard controller for a reset, but not by `lidt` and `ud2`.
    pc(b"\xb0\xfe\xe6\x64\xeb\xfe", "-d guest_errors", 0);
    let fault = b"\x0f\x01\x1e\x00\x7d\x0f\x20\xc0\x40\x0f\x22\xc0\x0f\x0b";
    pc(fault, "-d guest_errors", 1).says(&["after a triple fault"]);

    // It writes SYSRESETREQ.
    let cortex = words(&[
        0x2000_1000,
        9,
        0x4902_4801,
        0xe7fe_6001,
        0xe000_ed0c,
        0x05fa_0004,
    ]);
    boot(&elf(32, ARM, [0; 2], 9, &cortex), &[], 1).says(&["the machine reset"]);
}

#[test]
fn a_test_kernel_is_known_under_any_name_with_its_symbols_gone() {
    let mut file = fs::read(kernel("failing-tests")).unwrap();
    // The offset and the count of its sections, and the one that holds their names.
    file[40..48].fill(0);
    file[60..64].fill(0);
    boot(&file, &["--list", "passes"], 0).prints(&["passes: test\n", "\n2 tests, 0 benchmarks\n"]);
}

#[test]
fn firmware_boots_on_the_board_that_its_file_asks_for() {
    // A vector table; then semihosting's call to exit, and the reason that means success.
    let cortex = words(&[0x2000_1000, 9, 0x4901_2018, 0xe7fe_beab, 0x2_0026]);
    boot(&elf(32, ARM, [0; 2], 9, &cortex), &[], 0).says(&["cortex-m3"]);
    boot(&elf(32, ARM, [0x800_0000; 2], 9, &cortex), &[], 2).says(&["linked at 0x8000000"]);
    let own_chip = ["--qemu-args", "-machine lm3s6965evb"];
    boot(&elf(32, ARM, [0; 2], 9, &cortex), &own_chip, 0);

    // Writes '#' to the UART, and 0x5555 to the device that ends the run.
    let print = [0x1000_02b7, 0x0230_0313, 0x0062_8023];
    let exit = [0x0010_02b7, 0x0000_5337, 0x5553_0313, 0x0062_a023, 0x6f];
    let riscv = [words(&print), words(&exit)].concat();
    for (bits, address) in [(64, 0x8000_0000), (32, 0x8000_0000), (64, 0x8020_0000)] {
        let file = elf(bits, RISCV, [address; 2], 0, &riscv);
        let run = boot(&file, &[], 0);
        assert!(run.stdout.ends_with("#\n"));
        let is_unknown = run.stderr.contains("verdict can't be known");
        assert_eq!(is_unknown, address == 0x8020_0000);
        boot(&file, &["--board", "x86_64"], 2).says(&["built for the board riscv64"]);
    }
    let run = boot(&image(0x0400_006f, b"RSC\x05", &riscv), &[], 0);
    run.prints(&["OpenSBI", "#"]);
}

/// Linux's `Image`, whose first instruction jumps over the header.
fn image(jump: u32, magic: &[u8; 4], code: &[u8]) -> Vec<u8> {
    let start = words(&[jump, 0, 0x20_0000, 0, 4096]);
    sparse(4096, &[(0, &start), (56, magic), (64, code)])
}

#[test]
fn an_aarch64_kernel_boots_as_an_elf_file_or_an_image() {
    // Writes '#' to the UART, and makes PSCI's call to turn the machine off.
    let print = words(&[0xd2a1_2001, 0x5280_0462, 0x3900_0022]);
    let code = [print, words(&[0xd2b0_8000, 0xf280_0100, 0xd400_0002])].concat();
    let plain = image(0x1400_0010, b"ARM\x64", &code);
    // One that is a UEFI program too starts with "MZ", which is a harmless instruction.
    let with_stub = [&words(&[0xfa40_5a4d, 0x1400_000f]), &plain[8..]].concat();
    let at = |address| elf(64, AARCH64, [address; 2], 0, &code);
    for file in [at(0x4008_0000), at(0), plain, with_stub] {
        boot(&file, &[], 0).says(&["aarch64"]).prints(&["#"]);
        boot(&file, &["--board", "riscv64"], 2).says(&["built for the board aarch64"]);
    }
    for address in [0x1000_0000, 0x8000_0000, 0xffff_0000_4008_0000] {
        boot(&at(address), &[], 2).says(&["has RAM from 0x40000000 to 0x60000000"]);
    }
}

#[test]
fn firmware_that_does_not_suit_the_board_is_told_why() {
    // A vector table whose every handler starts with `push {lr}`.
    let firmware = |stack| words(&[stack, 17, 17, 17, 0xe7fe_b500]);
    let file = elf(32, ARM, [0; 2], 17, &firmware(0x2004_0000));
    boot(&file, &["--board", "cortex-m0"], 1).says(&[
        "locked up",
        "0x10",
        "outside the RAM of the board cortex-m0, which is from 0x20000000 to 0x20004000",
    ]);

    let with_rtt = [&firmware(0x3000_0000)[..], b"_SEGGER_RTT\0"].concat();
    boot(&elf(32, ARM, [0; 2], 17, &with_rtt), &[], 1).says(&["logs by RTT"]);

    // A table of sections, for the attributes, whose `Tag_CPU_arch` says ARMv8-M Mainline.
    let names = b"\0.ARM.attributes\0\0\0\0";
    let attributes = b"A\x11\0\0\0aeabi\0\x01\x07\0\0\0\x06\x11\0\0";
    let mut file = elf(
        32,
        ARM,
        [0x1000_0000; 2],
        17,
        &[*names, *attributes].concat(),
    );
    let table = words(&[file.len() as u32]);
    file[32..36].copy_from_slice(&table);
    file[46..52].copy_from_slice(&[40, 0, 3, 0, 1, 0]);
    file.extend(words(&[0; 10]));
    file.extend(words(&[0, 3, 0, 0, 84, 20, 0, 0, 1, 0]));
    file.extend(words(&[1, 0x7000_0003, 0, 0, 104, 18, 0, 0, 1, 0]));
    boot(&file, &[], 2).says(&["ARMv8-M", "-machine mps2-an505", "linked at 0x10000000"]);
}
