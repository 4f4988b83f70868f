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
    /// QEMU's exit status when the kernel has passed.
    pub(crate) passed_status: i32,
}

/// The first is the default.
pub(crate) const BOARDS: &[Board] = &[Board {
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
    passed_status: 33,
}];
