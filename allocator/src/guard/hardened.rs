//! The checks of the feature `hardened` alone. They add nothing to a block, so most of their work is
//! done where `SEALED` is asked: in the marks, the cache and the slabs.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::hooks::{Ground, Hooks, Plain};
use super::misuse::{Misuse, MisuseKind};
use super::seal;
use crate::base::*;

/// The address of damage that was found with no heap at hand, or zero.
static ALARM: AtomicUsize = AtomicUsize::new(0);

/// The bits of a lead's last word that hold its alignment's logarithm.
const LOG2: usize = 63;

/// A [`Misuse`], in two registers.
#[derive(Clone, Copy)]
pub(crate) struct Fault(MisuseKind, usize);

impl From<Fault> for Misuse {
    fn from(Fault(kind, address): Fault) -> Self {
        Self::at(kind, address)
    }
}

pub(crate) struct Hardened(Option<Fault>);

impl Hooks for Hardened {
    type Finding = Fault;
    type Alignment = Plain;
    type Pass = Plain;

    const NEW: Self = Self(None);

    #[inline(always)]
    fn finding(kind: MisuseKind, address: usize) -> Option<Fault> {
        Some(Fault(kind, address))
    }

    #[inline(always)]
    fn admit(&mut self, _: impl Ground, _: usize, _: usize, _: Plain) -> Option<Plain> {
        Some(Plain)
    }

    #[cold]
    fn note(&mut self, fault: Fault) {
        self.0.get_or_insert(fault);
    }

    #[cold]
    fn alarm(address: usize) {
        ALARM.store(address, Relaxed);
    }

    #[inline(always)]
    fn take_note(&mut self) -> Option<Fault> {
        let alarm = ALARM.load(Relaxed);
        if self.0.is_none() && alarm == 0 {
            return None;
        }
        cold();
        self.0.take().or_else(|| {
            // Not every target can swap. Two CPUs that race here report one alarm twice.
            ALARM.store(0, Relaxed);
            Some(Fault(MisuseKind::BrokenFreeList, alarm))
        })
    }

    #[inline]
    fn lead(bytes: usize, layout: Layout) -> [usize; 2] {
        let hash = seal(bytes, layout.size()).wrapping_mul(0x9e37_79b9_7f4a_7c15_u64 as usize);
        let log2 = layout.align().trailing_zeros() as usize;
        [layout.size(), (hash ^ log2 << 6) & !LOG2 | log2]
    }

    unsafe fn read_lead(bytes: NonNull<u8>) -> Option<Layout> {
        let addr = bytes.addr().get();
        // SAFETY: the caller's promise, and the words are aligned.
        let words = (addr.is_multiple_of(GRANULE))
            .then(|| unsafe { bytes.cast::<[usize; 2]>().sub(1).read_volatile() });
        let layout = words.and_then(|[size, sealed]| {
            let align = 1_usize.checked_shl((sealed & LOG2) as u32)?;
            let layout = Layout::from_size_align(size, align).ok()?;
            (Self::lead(addr, layout) == [size, sealed]).then_some(layout)
        });
        // A freed block's lead soon holds something else, so the three can't be told apart.
        (layout.is_none()).then(|| Self::report(Some(Fault(MisuseKind::UnknownBlock, addr))));
        layout
    }
}
