//! The machines that the runner can boot.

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
    /// The binary of `kernel-demo` that it runs.
    pub(crate) demo: &'static str,
    /// What it has, of the things that scenes need.
    pub(crate) has: &'static [Need],
    /// QEMU's exit status when the kernel has passed.
    pub(crate) passed_status: i32,
}

/// Something that a board, with its module in `runheap-arch`, may lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    CompareAndSwap,
    SeveralCpus,
    Paging,
    Counters,
    Pc,
}

impl Need {
    const ALL: &[Self] = &[
        Self::CompareAndSwap,
        Self::SeveralCpus,
        Self::Paging,
        Self::Counters,
        Self::Pc,
    ];

    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::CompareAndSwap => "it takes a spin lock, and this CPU has no compare-and-swap",
            Self::SeveralCpus => "it needs several CPUs, and this board runs one",
            Self::Paging => "it needs page tables, and this board runs without them",
            Self::Counters => "it needs x86's performance counters and NMIs",
            Self::Pc => "it is written for the x86_64 kernel only",
        }
    }
}

/// The first is the default.
pub(crate) const BOARDS: &[Board] = &[X86_64, CORTEX_M3, CORTEX_M0, RISCV64];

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
    demo: "kernel-demo",
    has: Need::ALL,
    passed_status: 33,
};

const CORTEX_M3: Board = Board {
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
    demo: "firmware-demo",
    has: &[Need::CompareAndSwap],
    passed_status: 0,
};

const CORTEX_M0: Board = Board {
    name: "cortex-m0",
    target: "thumbv6m-none-eabi",
    qemu_arguments: &["-machine", "microbit", "-semihosting"],
    default_memory_bytes: 16 << 10,
    least_memory_bytes: 16 << 10,
    has: &[],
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
    demo: "firmware-demo",
    has: &[Need::CompareAndSwap],
    passed_status: 0,
};
