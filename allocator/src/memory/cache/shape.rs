//! How much a cache may hold.
#![forbid(unsafe_code)]

use crate::base::*;

/// The classes that a cache serves, and the depth of each one's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(super) classes: usize,
    /// Bytes of blocks that a small class may hold. A medium one may hold four times as much.
    class_bytes: usize,
    max_depth: usize,
}

impl Shape {
    /// The smallest heap that has a cache.
    pub(crate) const MIN_HEAP: usize = 512 * GRANULE;

    /// The smallest heap that has slabs, and caches medium blocks.
    pub(crate) const ROOMY_HEAP: usize = 8 << 20;

    /// The heap past which a cache grows no more.
    pub(crate) const FULL_HEAP: usize = 256 << 20;

    pub(super) const NONE: Self = Self {
        classes: 0,
        class_bytes: 0,
        max_depth: 0,
    };

    /// The shape for a heap of `total` bytes, a power of two from [`MIN_HEAP`](Self::MIN_HEAP) up,
    /// that caches no block above `longest`, a medium length.
    pub(crate) fn for_heap(total: usize, longest: usize) -> Self {
        let total = total.min(Self::FULL_HEAP);
        let classes = match !COMPACT && total >= Self::ROOMY_HEAP {
            true => SizeClass::medium(longest.min(total / 128)).index() + 1,
            false => (total / 256 / GRANULE).clamp(16, SMALL_CLASSES >> u32::from(COMPACT)),
        };
        Self {
            classes,
            class_bytes: (total / 2048).max((total / 32).min(128 * GRANULE)),
            max_depth: (total / 4096).clamp(4, 128),
        }
    }

    /// The most blocks that the stack of `class` holds.
    pub(super) fn depth(self, class: SizeClass) -> usize {
        if COMPACT {
            // Firmware empties its cache with interrupts masked, so that must not take long.
            return 4;
        }
        let bytes = match class.len() {
            _ if class.index() < SMALL_CLASSES => self.class_bytes.min(32 << 10),
            ..=THRIFTY_MAX => self.class_bytes.min(32 << 10) * 4,
            _ => self.class_bytes * 4,
        };
        // A shift stands in for the division, which some targets do not have.
        (bytes >> class.len().next_power_of_two().trailing_zeros())
            .min(self.max_depth)
            .max(2)
    }
}
