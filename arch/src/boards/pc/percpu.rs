//! Which CPUs there are, and what each keeps at its `gs` base.
//!
//! # Invariants
//! - **Based**: from a CPU's first instruction of Rust, its `gs` base is its own [`PerCpu`].
//! - **Numbered**: a [`CpuId`] is below [`possible`]'s length, and so below [`MAX_CPUS`].

use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use core::{fmt, iter};

use super::mailbox::Mailbox;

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

    /// The id of its local APIC.
    pub fn apic_id(self) -> u32 {
        self.data().apic_id.load(Relaxed).into()
    }

    /// Whether it is running, and takes interrupts.
    pub fn is_online(self) -> bool {
        ONLINE.load(SeqCst) & self.bit() != 0
    }

    pub(super) fn set_online(self, online: bool) {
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
    pub(super) fn data(self) -> &'static PerCpu {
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
pub(super) struct PerCpu {
    index: AtomicUsize,
    /// Where its slot is in a `KernelCpus`, or [`NO_SLOT`].
    pub(super) slot_offset: AtomicUsize,
    pub(super) task_word: AtomicUsize,
    /// The handlers that are under way on it.
    pub(super) depth: AtomicUsize,
    /// The NMIs that it has taken and not finished with.
    pub(super) nmis: AtomicUsize,
    /// The latest shootdown that it has answered.
    pub(super) flushed: AtomicU64,
    /// Where `start.s` puts its stack pointer, once its stacks are mapped.
    pub(super) stack_top: AtomicU64,
    /// Closures for its interrupt handler.
    pub(super) calls: Mailbox,
    /// The same, for those that take no lock, and whose sender may give up.
    pub(super) offers: Mailbox,
    /// Closures for its idle loop.
    pub(super) tasks: Mailbox,
    apic_id: AtomicU8,
}

/// The distance between two CPUs' slots: a pair of cache lines, as they are fetched in pairs.
pub(super) const SLOT_BYTES: usize = 128;
/// The slot offset within a handler that may have interrupted the heap, or a panic. It is negative.
pub(super) const NO_SLOT: usize = usize::MAX;

pub(super) static PER_CPU: [PerCpu; MAX_CPUS] = [const {
    PerCpu {
        index: AtomicUsize::new(0),
        slot_offset: AtomicUsize::new(0),
        task_word: AtomicUsize::new(0),
        depth: AtomicUsize::new(0),
        nmis: AtomicUsize::new(0),
        flushed: AtomicU64::new(0),
        stack_top: AtomicU64::new(0),
        calls: Mailbox::closed(),
        offers: Mailbox::closed(),
        tasks: Mailbox::closed(),
        apic_id: AtomicU8::new(0),
    }
}; MAX_CPUS];

static POSSIBLE: AtomicU8 = AtomicU8::new(1);
static ONLINE: AtomicU64 = AtomicU64::new(1);
static PRESENT: AtomicU64 = AtomicU64::new(1);

/// Reads the word at `OFFSET` in this CPU's data, in one instruction.
#[inline(always)]
pub(super) fn read_local<const OFFSET: usize>() -> usize {
    const { assert!(OFFSET + size_of::<usize>() <= size_of::<PerCpu>()) };
    let word;
    // SAFETY: by *Based* the word is within this CPU's data.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) word, const OFFSET, options(nostack, preserves_flags, readonly));
    }
    word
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

/// Gives the boot CPU its APIC id, before any call of [`add`].
pub(super) fn set_boot_apic_id(apic_id: u8) {
    CpuId::BOOT.data().apic_id.store(apic_id, Relaxed);
}

/// Numbers a CPU, unless it has a number or there is none left. Only the boot code calls this.
pub(super) fn add(apic_id: u8, is_present: bool) {
    if possible().len() == MAX_CPUS || possible().any(|cpu| cpu.apic_id() == apic_id.into()) {
        return;
    }
    let cpu = CpuId(POSSIBLE.fetch_add(1, Relaxed));
    let data = cpu.data();
    data.index.store(cpu.index(), Relaxed);
    data.slot_offset.store(cpu.index() * SLOT_BYTES, Relaxed);
    data.apic_id.store(apic_id, Relaxed);
    if is_present {
        PRESENT.fetch_or(cpu.bit(), Relaxed);
    }
}
