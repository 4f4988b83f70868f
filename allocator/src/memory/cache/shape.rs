//! How much a cache may hold.
#![forbid(unsafe_code)]

use crate::base::*;

/// The classes that a cache serves, and the usual depth of each one's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    /// Bytes of the longest exact class, which is also the bytes of their part of the table.
    pub(super) longest_exact: usize,
    /// The size of heap that the shape was chosen for: a power of two.
    total: usize,
    pub(super) medium_classes: u8,
}

impl Shape {
    /// The smallest heap that has a cache.
    pub(crate) const MIN_HEAP: usize = 512 * GRANULE;

    /// The smallest heap that has slabs, and pads blocks.
    pub(crate) const ROOMY_HEAP: usize = 8 << 20;

    /// The heap past which a cache grows no more.
    const FULL_HEAP: usize = 256 << 20;

    pub(super) const NONE: Self = Self {
        longest_exact: 0,
        total: Self::MIN_HEAP / 2,
        medium_classes: 0,
    };

    /// The shape for a heap of `total` bytes, a power of two from [`MIN_HEAP`](Self::MIN_HEAP) up.
    pub(crate) fn for_heap(total: usize) -> Self {
        match COMPACT {
            true => Self::new(total, (total / 256).clamp(16 * GRANULE, SMALL_MAX / 2), 0),
            false => Self::new(
                total,
                (total / 128).clamp(16 * GRANULE, EXACT_MAX),
                MEDIUM_MAX.min(total / 128) * usize::from(total >= Self::ROOMY_HEAP),
            ),
        }
    }

    /// The shape for a CPU whose cache may take `allowance` bytes, if that is worth having.
    #[cfg(target_has_atomic = "ptr")]
    pub(crate) fn for_cpu(allowance: usize) -> Option<Self> {
        let total = 1 << allowance.min(Self::FULL_HEAP).checked_ilog2()?;
        let longest = (total / 16).clamp(16 * GRANULE, THRIFTY_MAX);
        (total >= 128 * GRANULE).then(|| match COMPACT {
            true => Self::for_heap(2 * total),
            false => Self::new(total, longest.min(SMALL_MAX), longest),
        })
    }

    fn new(total: usize, longest_exact: usize, longest: usize) -> Self {
        let medium_classes = match longest > SMALL_MAX {
            true => SizeClass::medium(longest).index() + 1 - EXACT_MAX / GRANULE,
            false => 0,
        } as u8;
        Self {
            longest_exact,
            total,
            medium_classes,
        }
    }

    /// Its fields, in a word.
    pub(super) const fn digest(self) -> usize {
        self.longest_exact.rotate_left(8) ^ self.total.rotate_left(3) ^ self.medium_classes as usize
    }

    /// The size of heap that the shape suits, until it has doubled.
    #[inline]
    pub(crate) fn made_for(self) -> usize {
        match self.total {
            Self::FULL_HEAP.. if !COMPACT => usize::MAX,
            total => total,
        }
    }

    pub(super) fn classes(self) -> impl DoubleEndedIterator<Item = SizeClass> {
        (0..self.class_count()).map(move |at| self.class_at(at))
    }

    /// The class that has that place in the table.
    #[inline(always)]
    pub(super) fn class_at(self, at: usize) -> SizeClass {
        let exact = self.longest_exact / GRANULE;
        match COMPACT || at < exact {
            true => SizeClass::at(at),
            false => SizeClass::at(at - exact + EXACT_MAX / GRANULE),
        }
    }

    #[inline]
    pub(super) fn class_count(self) -> usize {
        self.longest_exact / GRANULE
            + if COMPACT {
                0
            } else {
                self.medium_classes.into()
            }
    }

    /// The blocks that the stack of `class` may hold where memory is not spare.
    pub(crate) fn depth(self, class: SizeClass) -> usize {
        if COMPACT {
            // Firmware empties its cache with interrupts masked, so that must not take long.
            return 4;
        }
        let (total, len) = (self.total.min(Self::FULL_HEAP), class.len());
        let small = (total / 2048).max((total / 32).min(128 * GRANULE));
        let bytes = match len {
            _ if len <= SMALL_MAX => small.min(32 << 10),
            // Many exact classes share the lengths of one medium class.
            ..=EXACT_MAX if medium_len(len) != len => small.min(32 << 10) / 2,
            ..=THRIFTY_MAX => small.min(32 << 10) * 4,
            _ => small * 4,
        };
        // A shift stands in for the division, which some targets do not have.
        (bytes >> len.next_power_of_two().trailing_zeros())
            .min((total / 4096).clamp(4, 128))
            .max(2)
    }
}
