//! Our own boot code, from a board's first instruction to the kernel's main function.
//!
//! ```text
//! pc                                 several CPUs and page tables
//! firmware ─┬─ cortex_m ─┬─ chosen   one CPU: what they share, each board, and what is built on it
//!           └─ riscv64 ──┘
//! ```

#[cfg(target_arch = "x86_64")]
mod frames;
mod link;
#[cfg(feature = "panic-handler")]
mod panic_hook;

#[cfg(target_arch = "x86_64")]
pub(crate) mod pc;

#[cfg(not(target_arch = "x86_64"))]
mod chosen;
#[cfg(target_arch = "arm")]
mod cortex_m;
#[cfg(not(target_arch = "x86_64"))]
mod firmware;
#[cfg(target_arch = "riscv64")]
mod riscv64;

#[cfg(target_arch = "x86_64")]
pub use self::frames::Frames;
#[cfg(feature = "panic-handler")]
pub use self::panic_hook::set_panic_hook;
#[cfg(target_arch = "x86_64")]
pub use self::pc::{
    boot::Boot, clock::Clock, kernel_context::KernelContext, kernel_cpus::KernelCpus,
};
#[cfg(not(target_arch = "x86_64"))]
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
