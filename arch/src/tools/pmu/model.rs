//! The families of PMUs, by name.

use core::fmt;

/// A family of PMUs that one driver serves.
///
/// Each CPU is asked for its own model, so the cores of a hybrid processor may differ.
///
/// | [Name](Self::name) | Chosen for | Counters |
/// |---|---|---|
/// | `intel-arch` | CPUID leaf 0xA, versions 1 to 5 | Up to 8 general and 4 fixed, with global control from version 2 |
/// | `p6` | Intel's family 6 up to the Core 2, without that leaf | 2 |
/// | `p4` | Intel's family 15 | 8, with CCCRs and ESCRs |
/// | `p4-ht` | The same with Hyper-Threading | 4 for each sibling |
/// | `amd-legacy` | AMD from the K7, and Hygon | 4 |
/// | `amd-ext-core` | PerfCtrExtCore | 6 |
/// | `amd-perfmon-v2` | PerfMonV2 | As many as CPUID says, with global control |
/// | `none` | Any other | |
///
/// Without full-width writes, Intel's general counters take only periods below 2³¹, and get back
/// only the low 32 bits of their saved values.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Model {
    /// Intel's family 6, where CPUID shows no architectural PMU.
    P6,
    /// A Pentium 4 with one thread to a core.
    P4,
    /// A Pentium 4 with Hyper-Threading, whose siblings split the counters.
    P4HyperThreaded,
    /// Intel's architectural PMU, of any version.
    IntelArchitectural,
    /// AMD's four counters, since the K7.
    AmdLegacy,
    /// AMD's six counters: PerfCtrExtCore.
    AmdExtCore,
    /// AMD's counters with global control: PerfMonV2.
    AmdPerfMonV2,
    /// No PMU that has a driver.
    None,
}

impl Model {
    /// A short name that never changes, such as `intel-arch`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::P6 => "p6",
            Self::P4 => "p4",
            Self::P4HyperThreaded => "p4-ht",
            Self::IntelArchitectural => "intel-arch",
            Self::AmdLegacy => "amd-legacy",
            Self::AmdExtCore => "amd-ext-core",
            Self::AmdPerfMonV2 => "amd-perfmon-v2",
            Self::None => "none",
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
