//! What any kernel can use on x86_64, AArch64 or RISC-V, whoever booted it.
//!
//! Each architecture's module, known here as `isa`, supplies the same few items:
//!
//! | Item | Does |
//! |---|---|
//! | `mask::{mask, restore, IF}` | Masks interrupts, and puts them back as they were |
//! | `frame::{pointers, RECORD_BELOW}` | Finds the running function's frame record |
//! | `probe::read` | Reads a word that may not be there |

pub(crate) mod callers;
pub(crate) mod irq_spin;
