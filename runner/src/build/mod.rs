//! From sources to a kernel's file, and the tools that this takes.

pub(crate) mod cargo;
pub(crate) mod setup;
pub(crate) mod sources;
