//! The records of a profile: any number of `Stack`s, a `CpuTally` for each CPU, a `Throttled`
//! for some, and a `Summary`.

use core::fmt::Display;

use serde::{Deserialize, Serialize, Serializer};

use super::Record;

/// One sample.
#[derive(Debug, Deserialize, Serialize)]
pub struct Stack<Addresses> {
    /// The CPU that took it.
    pub cpu: u32,
    /// A sequence: the interrupted address, and then one within each call that led to it.
    pub frames: Addresses,
}

impl<Addresses: Serialize> Record for Stack<Addresses> {
    const KIND: &'static str = "profile-stack";
}

/// What became of one CPU's samples.
#[derive(Debug, Default, Deserialize, Serialize)]
#[expect(missing_docs, reason = "the profiler's `Tally` documents these fields")]
pub struct CpuTally {
    pub id: u32,
    pub received: u64,
    pub kept: u64,
    pub lost_ring_full: u64,
    pub lost_buffer_full: u64,
    pub unknown_code: u64,
}

impl Record for CpuTally {
    const KIND: &'static str = "profile-cpu";
}

/// A CPU lengthened the period, as the one asked for left it too little time for its work.
#[derive(Debug, Deserialize, Serialize)]
pub struct Throttled {
    /// Which one.
    pub cpu: u32,
    /// The longest period that it used.
    pub period: u64,
}

impl Record for Throttled {
    const KIND: &'static str = "profile-throttled";
}

/// How the samples were taken. This ends a profile.
#[derive(Debug, Deserialize, Serialize)]
pub struct Summary<'a, Text> {
    /// The event, if the source was the counters.
    pub event: Option<Text>,
    /// The event's period, or else the timer's rate in hertz.
    pub rate: u64,
    /// Why the source was not the counters, unless the timer was asked for.
    pub fallback_reason: Option<Text>,
    /// OProfile's name for the CPU, or `timer`.
    pub cpu_type: &'a str,
    /// The size of an address.
    pub pointer_bytes: u8,
}

impl<Text: Serialize> Record for Summary<'_, Text> {
    const KIND: &'static str = "profile-summary";
}

/// Travels as the string that it displays, with no allocation.
pub struct Shown<'a>(pub &'a dyn Display);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}
