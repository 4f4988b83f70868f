//! Board support for runheap.
//!
//! Whatever a kernel may have of its own is behind a feature that is off by default:
//!
//! | Feature | Gives |
//! |---|---|
//! | `boot` | The entry point, linker script, page tables, exception handlers, and the line to the runner |
//! | `panic-handler` | A panic handler that sends the runner the message and a backtrace |
//! | `critical-section` | The board's implementation of that crate |
//! | `paging` | Page advice, growth and a balloon driver for any x86_64 kernel |
//! | `pmu` | Drivers for the performance counters of any x86 kernel that has a global allocator |
//! | `profiler` | The same, and a profiler that samples by NMI |
//! | `working-set` | A tool that measures the cache lines or pages that any x86_64 kernel touches |
//! | `report` | Ways to send the runner heap maps, tags' findings and profiles. `boot` includes it. |
//! | `hosted` | A global allocator for a Unix process, and its page advice and chunk source |
//!
//! The first three act on bare-metal targets only. There, `IrqSpin`, a lock that masks interrupts,
//! and `callers`, a stack walk, need no feature on x86_64.
//!
//! `IrqSpin` is a `RawMutex` of `lock_api` 0.4. `paging`, and `boot` on the PC, take and give the
//! types of `x86_64` 0.15. No other crate's types are in the API, but for `runheap`'s.

#![no_std]

#[cfg(all(feature = "pmu", any(target_arch = "x86_64", not(target_os = "none"))))]
extern crate alloc;

#[cfg(all(feature = "pmu", any(target_arch = "x86_64", not(target_os = "none"))))]
pub mod pmu;
#[cfg(all(
    feature = "profiler",
    any(target_arch = "x86_64", not(target_os = "none"))
))]
pub mod profiler;

#[cfg(all(feature = "report", target_os = "none"))]
mod heap_map;
#[cfg(all(feature = "report", target_os = "none"))]
pub use self::heap_map::send_heap_map;

#[cfg(all(feature = "hosted", unix))]
extern crate std;

#[cfg(all(feature = "hosted", unix))]
pub mod hosted;

#[cfg(all(feature = "paging", target_arch = "x86_64"))]
pub mod paging;

#[cfg(all(feature = "working-set", target_os = "none", target_arch = "x86_64"))]
pub mod working_set;
#[cfg(all(runheap_working_set, not(feature = "working-set")))]
compile_error!("a build with --working-set needs the feature `working-set` of runheap-arch");

#[cfg(all(feature = "boot", target_os = "none", target_arch = "x86_64"))]
pub mod x86_64;

#[cfg(all(feature = "boot", target_os = "none", target_arch = "x86_64"))]
pub use self::x86_64::{
    boot::Boot, clock::Clock, frames::Frames, kernel_context::KernelContext,
    kernel_cpus::KernelCpus,
};

#[cfg(all(feature = "report", target_os = "none", target_has_atomic = "ptr"))]
pub mod tags;

#[cfg(all(target_os = "none", target_arch = "x86_64"))]
mod callers;
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
mod irq_spin;
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
mod mask;

#[cfg(all(target_os = "none", target_arch = "x86_64"))]
pub use self::callers::callers;
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
pub use self::irq_spin::IrqSpin;

#[cfg(all(feature = "boot", target_os = "none", target_arch = "arm"))]
mod cortex_m;
#[cfg(all(feature = "critical-section", target_os = "none"))]
mod critical;
#[cfg(all(feature = "boot", target_os = "none", not(target_arch = "x86_64")))]
mod firmware;
#[cfg(all(feature = "boot", target_os = "none", target_arch = "riscv64"))]
mod riscv64;

#[cfg(all(feature = "boot", target_os = "none", not(target_arch = "x86_64")))]
pub use self::firmware::{Boot, Clock, Frames};

#[cfg(all(feature = "panic-handler", target_os = "none"))]
mod panic_hook;
#[cfg(all(feature = "panic-handler", target_os = "none"))]
pub use self::panic_hook::set_panic_hook;

#[cfg(all(feature = "boot", target_os = "none"))]
mod link;

/// Names the kernel's main function, a `fn(Boot)`. The run passes if it returns.
#[cfg(all(feature = "boot", target_os = "none"))]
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
