//! Bounds on what a heap copies, keeps, refuses and does in one hold. The tests count work, never
//! time, and print what they count.
//!
//! A checked heap takes no steps and gives no block a chunk of its own, so none of this is for it.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![cfg(not(any(miri, feature = "checked")))]

mod front;
mod meter;
mod rig;
mod watch;

mod cache;
mod copying;
mod extension;
mod holds;
mod huge_blocks;
mod interleaving;
mod refusal;
mod small_regions;
