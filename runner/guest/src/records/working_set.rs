//! The records of a working-set report: any number of `Holding`s and `Steps`, and a `Summary`. The
//! scene adds `Phase`s and `Timing`s.

use serde::{Deserialize, Serialize};

use super::Record;

/// One origin's live blocks.
#[derive(Debug, Deserialize, Serialize)]
pub struct Holding<'a> {
    /// The subsystem or driver, if it is known.
    pub origin: Option<&'a str>,
    /// The bytes that were asked for.
    pub held_bytes: u64,
    /// Those of them that were touched.
    pub touched_bytes: u64,
}

impl Record for Holding<'_> {
    const KIND: &'static str = "working-set-holding";
}

/// A stretch of one level's series. A level's stretches come in order.
#[derive(Debug, Deserialize, Serialize)]
pub struct Steps<Units> {
    /// The level, from 0.
    pub level: u8,
    /// The number of the first step here, from 0.
    pub first: u64,
    /// A sequence of `u32`: the units that were touched in each step.
    pub units: Units,
}

impl<Units: Serialize> Record for Steps<Units> {
    const KIND: &'static str = "working-set-steps";
}

/// The totals and the settings. This ends a report.
#[derive(Debug, Deserialize, Serialize)]
#[expect(missing_docs, reason = "the tool's `Report` documents these fields")]
pub struct Summary<'a> {
    pub name: &'a str,
    pub unit_bytes: u32,
    pub total_bytes: u64,
    pub written_bytes: u64,
    pub complete: bool,
    pub snapshots: u64,
    pub skipped_ticks: u64,
    pub period_nanos: Option<u64>,
    pub steps_per_level: u8,
    pub shadow_pages: u64,
    pub probe_bytes: u64,
}

impl Record for Summary<'_> {
    const KIND: &'static str = "working-set-summary";
}

/// A measurement whose right answer is known.
#[derive(Debug, Deserialize, Serialize)]
pub struct Phase<'a> {
    /// What was touched.
    pub name: &'a str,
    /// The size of a line or a page.
    pub unit_bytes: u32,
    /// The size of the units that it touches.
    pub expected_bytes: u64,
    /// What the tool said.
    pub measured_bytes: u64,
}

impl Record for Phase<'_> {
    const KIND: &'static str = "working-set-phase";
}

/// The time of the scene's workload, in the best of its rounds.
#[derive(Debug, Deserialize, Serialize)]
pub struct Timing {
    /// The size of the units that this kernel measures.
    pub unit_bytes: u32,
    /// With no measurement under way.
    pub idle_nanos: u64,
    /// With one.
    pub measured_nanos: u64,
}

impl Record for Timing {
    const KIND: &'static str = "working-set-timing";
}
