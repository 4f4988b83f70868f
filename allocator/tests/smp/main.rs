//! `SmpHeap`, with threads as mock CPUs.

mod blocks;
mod caches;
mod machine;
mod manual;
mod platform;
mod sharing;
