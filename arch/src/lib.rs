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
//! | `tags` | `OneCpu`, the context that tags need, for any x86_64, AArch64 or RISC-V kernel, or Cortex-M firmware |
//! | `report` | The same, and ways to send the runner recordings, heap maps, tags' findings and profiles. `boot` includes it. |
//! | `hosted` | A global allocator for a Unix process, and its page advice and chunk source |
//!
//! The first three act on bare-metal targets only. There x86_64, AArch64 and 64-bit RISC-V need no
//! feature for `IrqSpin`, a lock that masks interrupts, or for the stack walks `backtrace` and
//! `callers`. Nor does x86_64 under UEFI. Cortex-M has `backtrace` too.
//!
//! `IrqSpin` is a `RawMutex` of `lock_api` 0.4. `paging`, and `boot` on the PC, take and give the
//! types of `x86_64` 0.15. No other crate's types are in the API, but for `runheap`'s.

#![no_std]

#[cfg(all(feature = "pmu", any(target_arch = "x86_64", not(target_os = "none"))))]
extern crate alloc;
#[cfg(all(feature = "hosted", unix))]
extern crate std;

// Each group uses only those above it, and has what it makes public at the crate's root.

// For any kernel of that architecture: masking, locks, paging and stack walks.
#[cfg(target_arch = "x86_64")]
mod x86;
#[cfg(target_arch = "x86_64")]
#[allow(unused_imports, unreachable_pub, reason = "it may be empty")]
pub use self::x86::*;
#[cfg(cortex_m)]
mod cortex_m;
#[cfg(cortex_m)]
pub use self::cortex_m::backtrace;

#[cfg(all(kernel_isa, target_arch = "aarch64"))]
mod aarch64;
#[cfg(all(kernel_isa, target_arch = "riscv64"))]
pub mod riscv64;

// What is written once for whichever of those three this build is for.
#[cfg(all(kernel_isa, target_arch = "aarch64"))]
use self::aarch64 as isa;
#[cfg(all(kernel_isa, target_arch = "riscv64"))]
use self::riscv64 as isa;
#[cfg(all(kernel_isa, target_arch = "x86_64"))]
use self::x86 as isa;
#[cfg(kernel_isa)]
mod portable;
#[cfg(kernel_isa)]
pub use self::portable::{callers::backtrace, callers::callers, irq_spin::IrqSpin};

// Tags, on any of those.
#[cfg(all(feature = "tags", privileged, target_has_atomic = "ptr"))]
#[cfg(any(kernel_isa, cortex_m))]
mod one_cpu;
#[cfg(all(feature = "tags", privileged, target_has_atomic = "ptr"))]
#[cfg(any(kernel_isa, cortex_m))]
pub use self::one_cpu::OneCpu;

// Our own boot code.
#[cfg(all(feature = "boot", target_os = "none"))]
mod boards;
#[cfg(all(feature = "boot", target_os = "none"))]
pub use self::boards::*;

// The performance counters, the profiler and the working-set tool.
mod tools;
#[allow(unused_imports, unreachable_pub, reason = "it may be empty")]
pub use self::tools::*;

// Findings, to the runner.
#[cfg(all(feature = "report", privileged))]
mod send;
#[cfg(all(feature = "report", privileged))]
pub use self::send::*;

#[cfg(all(feature = "boot", target_os = "none", target_arch = "x86_64"))]
pub mod x86_64;

#[cfg(all(feature = "hosted", unix))]
pub mod hosted;
