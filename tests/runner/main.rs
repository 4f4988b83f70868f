//! The `runheap` command, used from outside.

mod advice;
mod boards;
mod boot;
#[cfg(unix)]
mod browser;
mod crashes;
mod demo;
mod docs;
#[cfg(unix)]
mod fakes;
mod few_lines;
mod foreign;
mod frames;
#[cfg(target_os = "linux")]
mod grub;
mod harness;
mod images;
mod libc;
#[cfg(unix)]
mod links;
mod listen;
mod nightly;
#[cfg(target_os = "linux")]
mod noise;
mod pasted;
mod pools;
#[cfg(target_os = "linux")]
mod process;
mod profiling;
mod project;
mod recording;
mod released;
mod report;
#[cfg(unix)]
mod setup;
mod size;
mod smp;
mod sources;
mod support;
mod tags;
#[cfg(target_os = "linux")]
mod uefi;
mod working_set;
