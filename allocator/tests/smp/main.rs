//! `SmpHeap`, with threads as mock CPUs.

mod blocks;
mod budget;
mod caches;
mod growth;
mod machine;
mod manual;
mod platform;
mod sharing;
