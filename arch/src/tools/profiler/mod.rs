//! A sampling profiler for x86 kernels. Samples come by NMI, so it sees code that masks interrupts.
//! With the feature `report` there is also `Sampler`, which needs only a timer interrupt.
//!
//! ```text
//! counter overflow ┐            NMI                 drain                   read
//!                  ├─► address and stack ─► ring ─────────► event buffer ─────────► the kernel
//! or else a timer  ┘           │          (per CPU)│                   │
//!                        unknown_code     lost_ring_full      lost_buffer_full
//! ```
//!
//! The handler takes no lock and allocates nothing. A sample's stack ends at a frame pointer that is
//! unaligned, unmapped, not above the last one or over 1 MiB above it, or at a return address that
//! is outside the code.
//!
//! # Invariants
//! **Accounted**: each sample that was received is in exactly one of the other counts of [`Tally`],
//! or is still in its ring.
//!
//! ```
//! use runheap_arch::pmu::Error;
//! use runheap_arch::profiler::{Config, Interrupted, Platform, Profiler};
//!
//! /// The kernel's NMI entry calls this with its `static` profiler.
//! fn nmi(profiler: &Profiler<impl Platform>, ip: usize, sp: usize, fp: usize) {
//!     if !profiler.on_nmi(Interrupted::new(ip, sp, fp)) {
//!         panic!("an NMI that nobody expected");
//!     }
//! }
//!
//! fn addresses(profiler: &Profiler<impl Platform>, work: fn()) -> Result<Vec<usize>, Error> {
//!     let mut config = Config::default();
//!     config.max_frames = 1;
//!     let mut session = profiler.set_up(config)?;
//!     session.start()?;
//!     work();
//!     session.stop()?;
//!
//!     let mut addresses = Vec::new();
//!     session.flush(|sample| addresses.push(sample.frames[0]));
//!     Ok(addresses)
//! }
//! ```

mod buffer;
mod config;
mod nmi;
mod platform;
mod ring;
#[cfg(all(feature = "report", target_arch = "x86_64", target_os = "none"))]
mod sampler;
mod session;
mod stack;

pub use buffer::Sample;
pub use config::Config;
pub use nmi::Profiler;
pub use platform::{Interrupted, Platform};
#[cfg(all(feature = "report", target_arch = "x86_64", target_os = "none"))]
pub use sampler::Sampler;
pub use session::{Session, Source, Tally};

/// The most addresses that a sample can have.
const MOST_FRAMES: usize = 128;
