//! The machines that the runner can boot.

use std::ops::Range;

use object::Architecture;

/// All that differs from one board to the next.
#[derive(Debug)]
pub(crate) struct Board {
    /// The value of `--board`.
    pub(crate) name: &'static str,
    /// Rust's name for the target.
    pub(crate) target: &'static str,
    /// What a kernel's ELF header may say.
    pub(crate) architectures: &'static [Architecture],
    pub(crate) qemu: &'static str,
    pub(crate) qemu_arguments: &'static [&'static str],
    /// The device through which the kernel gives free pages to the host.
    pub(crate) balloon: Option<&'static str>,
    /// The packages that hold `qemu`, where a system splits QEMU up.
    pub(crate) apt_package: &'static str,
    pub(crate) dnf_package: &'static str,
    pub(crate) pacman_package: &'static str,
    pub(crate) default_memory_bytes: u64,
    /// With less, the firmware stops before the kernel can say why.
    pub(crate) least_memory_bytes: u64,
    /// Whether it is one chip, with one CPU and a fixed size of RAM.
    pub(crate) is_microcontroller: bool,
    /// The addresses at which such a chip has RAM, its main memory first.
    pub(crate) ram: &'static [Range<u64>],
    pub(crate) has_compare_and_swap: bool,
    /// QEMU's exit status when the kernel has passed.
    pub(crate) passed_status: i32,
}

impl Board {
    pub(crate) fn is_pc(&self) -> bool {
        self.name == X86_64.name
    }

    pub(crate) fn word_bytes(&self) -> u64 {
        if self.is_microcontroller { 4 } else { 8 }
    }
}

/// `preferred`, or if its words have another size, the first board whose words have this one.
pub(crate) fn with_word(bytes: u8, preferred: &'static Board) -> &'static Board {
    let mut boards = [preferred].into_iter().chain(BOARDS);
    (boards.find(|board| board.word_bytes() == u64::from(bytes))).unwrap_or(preferred)
}

/// The first is the default.
pub(crate) const BOARDS: &[Board] = &[X86_64, CORTEX_M3, CORTEX_M0, RISCV64, AARCH64];

const X86_64: Board = Board {
    name: "x86_64",
    target: "x86_64-unknown-none",
    architectures: &[Architecture::X86_64, Architecture::I386],
    qemu: "qemu-system-x86_64",
    qemu_arguments: &[
        "-machine",
        "pc",
        "-device",
        "isa-debug-exit,iobase=0xf4,iosize=4",
    ],
    balloon: Some("virtio-balloon-pci,free-page-reporting=on"),
    apt_package: "qemu-system-x86",
    dnf_package: "qemu-system-x86-core",
    pacman_package: "qemu-system-x86",
    default_memory_bytes: 512 << 20,
    least_memory_bytes: 8 << 20,
    is_microcontroller: false,
    ram: &[],
    has_compare_and_swap: true,
    passed_status: 33,
};

pub(crate) const CORTEX_M3: Board = Board {
    name: "cortex-m3",
    target: "thumbv7m-none-eabi",
    architectures: &[Architecture::Arm],
    qemu: "qemu-system-arm",
    qemu_arguments: &["-machine", "mps2-an385", "-semihosting"],
    balloon: None,
    apt_package: "qemu-system-arm",
    dnf_package: "qemu-system-arm-core",
    pacman_package: "qemu-system-arm",
    default_memory_bytes: 16 << 20,
    least_memory_bytes: 16 << 20,
    is_microcontroller: true,
    ram: &[
        0x2000_0000..0x2040_0000,
        0x2100_0000..0x2200_0000,
        0..0x40_0000,
    ],
    has_compare_and_swap: true,
    passed_status: 0,
};

const CORTEX_M0: Board = Board {
    name: "cortex-m0",
    target: "thumbv6m-none-eabi",
    qemu_arguments: &["-machine", "microbit", "-semihosting"],
    default_memory_bytes: 16 << 10,
    least_memory_bytes: 16 << 10,
    ram: &[Range {
        start: 0x2000_0000,
        end: 0x2000_4000,
    }],
    has_compare_and_swap: false,
    ..CORTEX_M3
};

const RISCV64: Board = Board {
    name: "riscv64",
    target: "riscv64gc-unknown-none-elf",
    architectures: &[Architecture::Riscv64],
    qemu: "qemu-system-riscv64",
    qemu_arguments: &["-machine", "virt", "-bios", "none"],
    balloon: None,
    apt_package: "qemu-system-misc",
    dnf_package: "qemu-system-riscv-core",
    pacman_package: "qemu-system-riscv",
    default_memory_bytes: 512 << 20,
    least_memory_bytes: 16 << 20,
    is_microcontroller: false,
    ram: &[],
    has_compare_and_swap: true,
    passed_status: 0,
};

const AARCH64: Board = Board {
    name: "aarch64",
    target: "aarch64-unknown-none",
    architectures: &[Architecture::Aarch64],
    qemu: "qemu-system-aarch64",
    // The machine's own choice of CPU has 32 bits.
    qemu_arguments: &["-machine", "virt", "-cpu", "cortex-a72", "-semihosting"],
    apt_package: "qemu-system-arm",
    dnf_package: "qemu-system-aarch64-core",
    pacman_package: "qemu-system-aarch64",
    ..RISCV64
};
