//! The typed records that a kernel sends and the runner reads.
//!
//! A kernel and its runner may be of different releases, and postcard does not describe its data.
//! So a released record never changes, and its enums gain no variants. Anything new takes a new
//! kind, which an older runner skips.

pub mod advice;
pub mod failing;
pub mod frames;
pub mod heap_map;
pub mod pmu;
pub mod pools;
pub mod profile;
pub mod replay;
pub mod smp;
pub mod tags;
pub mod versus;
pub mod working_set;
pub mod workloads;

use serde::{Deserialize, Serialize};

/// A value that can travel to the runner.
pub trait Record: Serialize {
    /// Names the type on the wire.
    const KIND: &'static str;
}

/// The kernel argument that lists the demo's scenes, with commas between them.
pub const SCENES_ARGUMENT: &str = "runheap.scenes";
/// The kernel argument that holds the index of the test to run. Without it, tests are listed.
pub const TEST_ARGUMENT: &str = "runheap.test";

/// How the run as a whole is going.
#[derive(Debug, Deserialize, Serialize)]
pub enum Control<'a> {
    /// The closing record. No run passes without it.
    Exit {
        /// The kernel's verdict.
        passed: bool,
    },
    /// The kernel panicked. `Frame`s follow.
    Panic {
        /// What it said.
        message: &'a str,
        /// The file, line and column.
        location: Option<(&'a str, u32, u32)>,
    },
    /// The CPU raised an exception that the kernel cannot handle. `Frame`s follow.
    Fault {
        /// Which one, and why.
        message: &'a str,
    },
    /// One step of a backtrace, innermost first.
    Frame {
        /// An address within the instruction that faulted or made the call.
        address: u64,
    },
    /// How many `Test`s follow.
    TestCount(u32),
    /// The next entry in the list of tests.
    Test(TestInfo<'a>),
    /// The chosen test is about to be called.
    TestStarted,
    /// Records from here on belong to the named scene.
    SceneStarted(&'a str),
    /// The current scene has sent all that it has.
    SceneFinished,
}

impl Record for Control<'_> {
    const KIND: &'static str = "control";
}

/// Where a loader has put the kernel. It comes before any record that holds an address.
#[derive(Debug, Deserialize, Serialize)]
pub struct Origin {
    /// The address of [`marks::ORIGIN`](crate::marks::ORIGIN).
    pub address: u64,
}

impl Record for Origin {
    const KIND: &'static str = "origin";
}

/// What a test's attributes say.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct TestInfo<'a> {
    /// The function's path, starting with its crate.
    pub path: &'a str,
    /// If it must panic, text that the message must contain.
    pub should_panic: Option<&'a str>,
    /// Whether it runs only when asked for.
    pub ignored: bool,
    /// Its own deadline.
    pub timeout_seconds: Option<u32>,
}
