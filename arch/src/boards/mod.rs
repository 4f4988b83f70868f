//! Our own boot code, from a board's first instruction to the kernel's main function.
//!
//! ```text
//! smp ─┬─ pc                       several CPUs: what they share, and each board
//!      └─ virt ─┬─ aarch64         those two have a device tree
//!               └─ riscv64
//! firmware ─ cortex_m ─ chosen     one CPU: what they share, each board, and what is built on it
//! ```

#[cfg(kernel_isa)]
mod frames;
mod link;
#[cfg(feature = "panic-handler")]
mod panic_hook;

#[cfg(not(target_arch = "x86_64"))]
mod register;

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
pub(crate) mod pc;
#[cfg(target_arch = "riscv64")]
mod riscv64;
#[cfg(kernel_isa)]
mod smp;
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64"))]
mod virt;

#[cfg(target_arch = "arm")]
mod chosen;
#[cfg(target_arch = "arm")]
mod cortex_m;
#[cfg(target_arch = "arm")]
mod firmware;

#[cfg(kernel_isa)]
pub use self::frames::Frames;
#[cfg(feature = "panic-handler")]
pub use self::panic_hook::set_panic_hook;
#[cfg(target_arch = "x86_64")]
pub use self::pc::{boot::Boot, clock::Clock, interrupts, timer};
#[cfg(kernel_isa)]
pub use self::smp::{cpu, kernel_context::KernelContext, kernel_cpus::KernelCpus};
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64"))]
pub use self::virt::{boot::Boot, clock::Clock, interrupts, timer};
#[cfg(target_arch = "arm")]
pub use self::{chosen::Clock, firmware::Boot, firmware::Frames};

/// Names the kernel's main function, a `fn(Boot)`. The run passes if it returns.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        fn __runheap_main(boot: $crate::Boot) {
            let main: fn($crate::Boot) = $main;
            main(boot);
        }
    };
}
