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
//! | `profiler-report` | The same, and a way to send a profile to the runner without `boot` |
//! | `working-set` | A tool that measures the cache lines or pages that any x86_64 kernel touches |
//! | `heap-map` | A way to send snapshots of the heap to the runner without `boot` |
//! | `hosted` | A global allocator for a Unix process, and its page advice and chunk source |
//!
//! The first three act on bare-metal targets only. There, `IrqSpin`, a lock that masks interrupts,
//! needs no feature.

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

#[cfg(all(any(feature = "boot", feature = "heap-map"), target_os = "none"))]
mod heap_map;
#[cfg(all(any(feature = "boot", feature = "heap-map"), target_os = "none"))]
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
pub use self::x86_64::{Boot, Clock, KernelContext, KernelCpus};

#[cfg(all(feature = "boot", target_os = "none", target_has_atomic = "ptr"))]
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
