//! The records of the scene `smp`.

use serde::{Deserialize, Serialize};

use super::Record;

/// What one online CPU did.
#[derive(Debug, Deserialize, Serialize)]
pub struct CpuWork {
    /// Its number.
    pub id: u32,
    /// Blocks that it allocated or freed, in interrupts too.
    pub operations: u64,
    /// Blocks that it freed and another CPU had allocated.
    pub foreign_frees: u64,
    /// Blocks that it allocated in its timer's interrupt.
    pub interrupt_allocations: u64,
}

impl Record for CpuWork {
    const KIND: &'static str = "smp-cpu";
}

/// The state of things once every CPU has finished, and the heap has passed its audit.
#[derive(Debug, Deserialize, Serialize)]
pub struct Audit {
    /// The CPUs that the firmware lists.
    pub possible_cpus: u32,
    /// Blocks that did not hold what was written to them.
    pub damaged_blocks: u64,
    /// By how much the heap's live bytes differ from before the scene.
    pub leaked_bytes: u64,
}

impl Record for Audit {
    const KIND: &'static str = "smp-audit";
}
