//! What can be counted.

#![forbid(unsafe_code)]

use core::fmt;

/// Something that a counter can count.
///
/// Every model has the named events, unless CPUID says that one is missing or its documentation
/// here says otherwise. Each event gets a counter of its own: none is multiplexed or scaled.
///
/// Zen has other codes for the two cache events than earlier AMD parts, and a hypervisor passes codes
/// to its host unchanged. So a guest whose CPUID names an AMD part before Zen, as QEMU's default
/// does, is refused those two events. Give QEMU `-cpu host`, or use [`Raw`](Self::Raw) if the host
/// really is that old.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// Core cycles while the CPU is not halted.
    Cycles,
    /// Retired instructions.
    Instructions,
    /// Cycles at the time-stamp counter's rate while the CPU is not halted. Only the third fixed
    /// counter of Intel's architectural PMU counts them. `Raw(0x013c)` is no substitute: it counts
    /// bus cycles, which are far slower on most parts.
    ReferenceCycles,
    /// Requests to the last-level cache on Intel, and to the second-level cache on AMD. The
    /// Pentium 4 has no such event.
    CacheReferences,
    /// Those that missed.
    CacheMisses,
    /// Retired branches.
    Branches,
    /// Those that were mispredicted.
    BranchMisses,
    /// An event from the CPU's manual, laid out as in an event-select register: the event in bits
    /// 7:0 (and 35:32 on AMD), the unit mask in 15:8, edge in 18, invert in 23, and the counter
    /// mask in 31:24. The Pentium 4 has no such register.
    ///
    /// It gets a counter that is wired to it, on Intel's cores up to Redwood Cove and on AMD's
    /// family 15h. On a later core, name the counter with [`Request::on_counter`].
    Raw(u64),
    /// An event from the Pentium 4's manual.
    RawP4(P4Event),
}

/// A Pentium 4 event.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct P4Event {
    /// The counters that the ESCR is wired to.
    pub group: P4Group,
    /// The address of the first of the event's two ESCRs.
    pub escr: u16,
    /// The number by which a CCCR selects that ESCR.
    pub select: u8,
    /// The ESCR's event select.
    pub event: u8,
    /// The ESCR's event mask.
    pub mask: u16,
}

/// A group of Pentium 4 counters.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum P4Group {
    /// The branch prediction unit's.
    Bpu,
    /// The microcode sequencer's.
    Ms,
    /// The floating-point and memory units'.
    Flame,
    /// The instruction queue's.
    Iq,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cycles => "cycles",
            Self::Instructions => "instructions",
            Self::ReferenceCycles => "reference-cycles",
            Self::CacheReferences => "cache-references",
            Self::CacheMisses => "cache-misses",
            Self::Branches => "branches",
            Self::BranchMisses => "branch-misses",
            Self::Raw(code) => return write!(f, "raw-{code:#x}"),
            Self::RawP4(raw) => {
                return write!(f, "raw-{:#x}-{:#x}-{:#x}", raw.escr, raw.event, raw.mask);
            }
        })
    }
}

/// The privilege levels at which an event counts.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Modes {
    /// Rings 1 to 3.
    User,
    /// Ring 0.
    Kernel,
    /// All rings.
    Both,
}

impl Modes {
    /// The flags that stand for these modes in some register.
    pub(super) fn pick<F: bitflags::Flags>(self, user: F, kernel: F) -> F {
        match self {
            Self::User => user,
            Self::Kernel => kernel,
            Self::Both => user.union(kernel),
        }
    }
}

/// An event, and how to count it. `Event::into` gives both modes, on any counter.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Request {
    pub(crate) event: Event,
    pub(super) modes: Modes,
    pub(super) counter: Option<usize>,
}

impl Event {
    /// Counts the event in these modes.
    pub const fn in_modes(self, modes: Modes) -> Request {
        Request {
            event: self,
            modes,
            counter: None,
        }
    }
}

impl Request {
    /// Insists on one counter, by its place in [`Cpu::counters`](super::Cpu::counters).
    #[must_use]
    pub const fn on_counter(mut self, index: usize) -> Self {
        self.counter = Some(index);
        self
    }
}

impl From<Event> for Request {
    fn from(event: Event) -> Self {
        event.in_modes(Modes::Both)
    }
}
