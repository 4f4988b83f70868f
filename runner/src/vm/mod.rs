//! A kernel in QEMU: the machine, the file that it boots, the process, and the verdict. And a real
//! board's line, which is read in the same way.

mod capture;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod guest;
pub(crate) mod image;
pub(crate) mod interrupt;
mod kernel;
mod keyboard;
pub(crate) mod launch;
mod machine;
mod monitor;
mod qemu;
mod reception;
mod resets;
mod resident;
mod verdict;
mod whereabouts;

pub(crate) use self::capture::{Capture, Heard};
pub(crate) use self::guest::Guest;
pub(crate) use self::kernel::Kernel;
pub(crate) use self::launch::Launch;
pub(crate) use self::machine::Machine;
pub(crate) use self::monitor::Samples;
pub(crate) use self::qemu::Input;
pub(crate) use self::reception::Event;
pub(crate) use self::verdict::Verdict;
