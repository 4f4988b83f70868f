//! The records of the scene `pmu`.

use serde::{Deserialize, Serialize};

use super::Record;

/// One online CPU has been set up.
#[derive(Debug, Deserialize, Serialize)]
pub struct CpuRegisters<'a, Addresses> {
    /// Its number.
    pub id: u32,
    /// The model that its CPUID names.
    pub model: &'a str,
    /// OProfile's name for it.
    pub cpu_type: &'a str,
    /// A sequence: the MSRs of its counters.
    pub counters: Addresses,
    /// The same for its controls.
    pub controls: Addresses,
    /// How many counters the firmware had running.
    pub taken_over: u32,
}

impl<Addresses: Serialize> Record for CpuRegisters<'_, Addresses> {
    const KIND: &'static str = "pmu-cpu";
}

/// One event was counted over one program.
#[derive(Debug, Deserialize, Serialize)]
pub struct Count<'a> {
    /// The program's name.
    pub workload: &'a str,
    /// The event's.
    pub event: &'a str,
    /// How often it happened.
    pub count: u64,
}

impl Record for Count<'_> {
    const KIND: &'static str = "pmu-count";
}

/// The counters have been shut down.
#[derive(Debug, Deserialize, Serialize)]
pub struct Verdict<'a> {
    /// Why a profile would use the timer, if it would.
    pub fallback_reason: Option<&'a str>,
}

impl Record for Verdict<'_> {
    const KIND: &'static str = "pmu-verdict";
}
