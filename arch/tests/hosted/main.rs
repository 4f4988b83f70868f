//! The feature `hosted`, with `HostedHeap` as this program's global allocator. Each test that
//! measures, limits or kills its process has one of its own.
#![cfg(target_os = "linux")]

mod block;
mod fork;
#[cfg(target_pointer_width = "64")]
mod huge;
mod idle;
mod pages;
mod process;
mod requests;
mod resident;
mod threads;

use runheap_arch::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
