//! The records of the scene `versus`.

use serde::{Deserialize, Serialize};

use super::Record;

/// The best times of one program on the two allocators.
#[derive(Debug, Deserialize, Serialize)]
pub struct Comparison<'a> {
    /// The program's name.
    pub name: &'a str,
    /// How often it ran on each.
    pub rounds: u32,
    /// Its time on runheap.
    pub runheap_nanos: u64,
    /// Its time on linked_list_allocator.
    pub linked_list_allocator_nanos: u64,
}

impl Record for Comparison<'_> {
    const KIND: &'static str = "comparison";
}
