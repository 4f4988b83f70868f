//! Which CPUs there are, and what each keeps for itself.
//!
//! # Invariants
//! - **Based**: from a CPU's first instruction of Rust, a register points at its own [`PerCpu`]:
//!   the `gs` base, `TPIDR_EL1` or `tp`.
//! - **Numbered**: a [`CpuId`] is below [`possible`]'s length, and so below [`MAX_CPUS`].

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use core::{fmt, iter};

use super::mailbox::Mailbox;
use super::{Machine, This};

/// The most CPUs that are used. Any more that the firmware lists are left stopped.
pub const MAX_CPUS: usize = 64;

/// A CPU that the firmware lists. They are numbered from 0, the one that booted, with no gaps.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct CpuId(u8);

impl CpuId {
    /// The CPU that runs `main`.
    pub const BOOT: Self = Self(0);

    /// Its number, which is below [`MAX_CPUS`]: an index for arrays of per-CPU data.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % MAX_CPUS
    }

    /// The machine's own name for it: its APIC id, the affinity fields of its `MPIDR_EL1`, or its
    /// hart id.
    pub fn hardware_id(self) -> u64 {
        self.data().hardware_id.load(Relaxed)
    }

    /// Whether it is running, and takes interrupts.
    pub fn is_online(self) -> bool {
        ONLINE.load(SeqCst) & self.bit() != 0
    }

    pub(crate) fn set_online(self, online: bool) {
        if online {
            ONLINE.fetch_or(self.bit(), SeqCst);
        } else {
            ONLINE.fetch_and(!self.bit(), SeqCst);
        }
    }

    fn bit(self) -> u64 {
        1 << self.index()
    }

    #[inline]
    pub(crate) fn data(self) -> &'static PerCpu {
        &PER_CPU[self.index()]
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CPU {}", self.0)
    }
}

/// One CPU's data. All zeros is the right start for the boot CPU.
#[repr(C, align(128))]
pub(crate) struct PerCpu {
    index: AtomicUsize,
    /// Where its slot is in a `KernelCpus`, or [`NO_SLOT`].
    pub(crate) slot_offset: AtomicUsize,
    pub(crate) task_word: AtomicUsize,
    /// The handlers that are under way on it.
    pub(crate) depth: AtomicUsize,
    /// While it is above 0, the running task must stay on this CPU.
    pub(crate) pins: AtomicUsize,
    /// The NMIs that it has taken and not finished with.
    #[cfg(target_arch = "x86_64")]
    pub(crate) nmis: AtomicUsize,
    /// The latest shootdown that it has answered.
    #[cfg(target_arch = "x86_64")]
    pub(crate) flushed: AtomicU64,
    /// Where `start.s` puts its stack pointer, once its stacks are mapped.
    pub(crate) stack_top: AtomicU64,
    /// Closures for its interrupt handler.
    pub(crate) calls: Mailbox,
    /// The same, for those that take no lock, and whose sender may give up.
    pub(crate) offers: Mailbox,
    /// Closures for its idle loop.
    pub(crate) tasks: Mailbox,
    pub(crate) hardware_id: AtomicU64,
}

/// The distance between two CPUs' slots: a pair of cache lines, as they are fetched in pairs.
pub(crate) const SLOT_BYTES: usize = 128;
/// The slot offset within a handler that may have interrupted the heap, or a panic. It is negative.
pub(crate) const NO_SLOT: usize = usize::MAX;

pub(crate) static PER_CPU: [PerCpu; MAX_CPUS] = [const {
    PerCpu {
        index: AtomicUsize::new(0),
        slot_offset: AtomicUsize::new(0),
        task_word: AtomicUsize::new(0),
        depth: AtomicUsize::new(0),
        pins: AtomicUsize::new(0),
        #[cfg(target_arch = "x86_64")]
        nmis: AtomicUsize::new(0),
        #[cfg(target_arch = "x86_64")]
        flushed: AtomicU64::new(0),
        stack_top: AtomicU64::new(0),
        calls: Mailbox::closed(),
        offers: Mailbox::closed(),
        tasks: Mailbox::closed(),
        hardware_id: AtomicU64::new(0),
    }
}; MAX_CPUS];

static POSSIBLE: AtomicU8 = AtomicU8::new(1);
static ONLINE: AtomicU64 = AtomicU64::new(1);
static PRESENT: AtomicU64 = AtomicU64::new(1);

/// Reads the word at `OFFSET` in this CPU's data.
#[inline(always)]
pub(crate) fn read_local<const OFFSET: usize>() -> usize {
    const { assert!(OFFSET + size_of::<usize>() <= size_of::<PerCpu>()) };
    // SAFETY: the word is within the data, as just checked.
    unsafe { This::read_local::<OFFSET>() }
}

/// The CPU that this code runs on. It works anywhere, an NMI included.
#[inline]
pub fn current() -> CpuId {
    CpuId(read_local::<{ offset_of!(PerCpu, index) }>() as u8)
}

/// Every CPU that the firmware lists, including those that are not plugged in.
pub fn possible() -> impl ExactSizeIterator<Item = CpuId> + Clone {
    (0..POSSIBLE.load(Relaxed)).map(CpuId)
}

/// The CPUs that are online at the time of the call.
pub fn online() -> impl Iterator<Item = CpuId> + Clone {
    members(ONLINE.load(SeqCst))
}

/// The CPUs that are plugged in, online or not.
pub fn present() -> impl Iterator<Item = CpuId> + Clone {
    members(PRESENT.load(Relaxed))
}

fn members(mut set: u64) -> impl Iterator<Item = CpuId> + Clone {
    iter::from_fn(move || {
        let cpu = (set != 0).then(|| CpuId(set.trailing_zeros() as u8))?;
        set &= set - 1;
        Some(cpu)
    })
}

/// Opens the boot CPU to calls and gives it its hardware id, before any call of [`add`].
pub(crate) fn set_up_boot_cpu(hardware_id: u64) {
    let data = CpuId::BOOT.data();
    data.hardware_id.store(hardware_id, Relaxed);
    data.calls.open();
    data.offers.open();
}

/// Numbers a CPU, unless it has a number or there is none left. Only the boot code calls this.
pub(crate) fn add(hardware_id: u64, is_present: bool) {
    if possible().len() == MAX_CPUS || possible().any(|cpu| cpu.hardware_id() == hardware_id) {
        return;
    }
    let cpu = CpuId(POSSIBLE.fetch_add(1, Relaxed));
    let data = cpu.data();
    data.index.store(cpu.index(), Relaxed);
    data.slot_offset.store(cpu.index() * SLOT_BYTES, Relaxed);
    data.hardware_id.store(hardware_id, Relaxed);
    if is_present {
        PRESENT.fetch_or(cpu.bit(), Relaxed);
    }
}
