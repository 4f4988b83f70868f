//! Size classes: the lengths that are cached.
//!
//! An *exact* class is one length, up to 8 KiB; the first 64 are the *small* ones. A *medium* class
//! is a step of lengths, from there up to 65,536 granules, whose blocks are all as long as the
//! step's end so that any serves for any. A cache uses medium classes where its exact ones stop.
#![forbid(unsafe_code)]

use super::{COMPACT, GRANULE, step_of, step_shift, step_start};

/// The number of small classes.
pub(crate) const SMALL_CLASSES: usize = 64;

/// The longest small block.
pub(crate) const SMALL_MAX: usize = SMALL_CLASSES * GRANULE;

/// The longest block that has an exact class. Only longer ones are ever padded.
pub(crate) const EXACT_MAX: usize = 8 << 10;

/// The longest medium block.
pub(crate) const MEDIUM_MAX: usize = 65_536 * GRANULE;

/// The longest block that a CPU caches.
pub(crate) const THRIFTY_MAX: usize = 1024 * GRANULE;

/// What turns a step of length into the index of its medium class.
const MEDIUM_BIAS: usize = EXACT_MAX / GRANULE - step_of(SMALL_CLASSES);

const _: () = assert!(SizeClass::medium(SMALL_MAX + 1).offset() == EXACT_MAX);
const _: () = assert!(SizeClass::medium(MEDIUM_MAX).len() == MEDIUM_MAX);

/// A class's index, times [`GRANULE`]. For an exact class, one mask makes that from a size, and it is both the
/// offset of the class's stack and, but for a granule, its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass(usize);

impl SizeClass {
    /// The exact class of a `size` from 1 to [`EXACT_MAX`]. Any other size gives an offset that is
    /// too high for an exact class, so one comparison checks both ends.
    #[inline]
    pub(crate) const fn exact(size: usize) -> Self {
        Self(size.wrapping_sub(1) & !(GRANULE - 1))
    }

    /// The class of a `size` above [`SMALL_MAX`], up to [`MEDIUM_MAX`].
    #[inline]
    pub(crate) const fn medium(size: usize) -> Self {
        Self::at(step_of((size - 1) / GRANULE) + MEDIUM_BIAS)
    }

    /// The small or medium class of any `size` up to [`MEDIUM_MAX`].
    #[inline]
    pub(crate) const fn of(size: usize) -> Option<Self> {
        match size {
            0 => Some(Self(0)),
            1..=SMALL_MAX => Some(Self::exact(size)),
            _ if size <= MEDIUM_MAX => Some(Self::medium(size)),
            _ => None,
        }
    }

    /// The first `count` medium classes.
    pub(crate) fn first_medium(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(|index| Self::at(EXACT_MAX / GRANULE + index))
    }

    #[inline]
    pub(crate) const fn is_exact(self) -> bool {
        self.0 < EXACT_MAX
    }

    #[inline]
    pub(crate) const fn at(index: usize) -> Self {
        Self(index * GRANULE)
    }

    #[inline]
    pub(crate) const fn index(self) -> usize {
        self.0 / GRANULE
    }

    /// The class's offset in a table that has a granule for each.
    #[inline]
    pub(crate) const fn offset(self) -> usize {
        self.0
    }

    /// The length of an exact class's blocks.
    #[inline]
    pub(crate) const fn exact_len(self) -> usize {
        self.0 + GRANULE
    }

    /// The length of the class's blocks.
    #[inline]
    pub(crate) const fn len(self) -> usize {
        if self.is_exact() {
            self.exact_len()
        } else {
            step_start(self.index() - MEDIUM_BIAS + 1) * GRANULE
        }
    }
}

/// Whether a block of `len` bytes has a medium class.
#[inline]
pub(crate) const fn is_medium(len: usize) -> bool {
    SMALL_MAX < len && len <= MEDIUM_MAX
}

/// Whether a block of `size` may be padded to its medium class.
#[inline]
pub(crate) const fn is_paddable(size: usize) -> bool {
    !COMPACT && EXACT_MAX < size && size <= MEDIUM_MAX
}

/// The length of the class of a medium `size`, by a shorter way than through the class.
#[inline]
pub(crate) const fn medium_len(size: usize) -> usize {
    let shift = step_shift((size - 1) / GRANULE);
    (((((size - 1) / GRANULE) >> shift) + 1) << shift) * GRANULE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_gets_the_shortest_class_that_holds_it() {
        for size in 1..=MEDIUM_MAX {
            let class = if is_medium(size) {
                SizeClass::medium(size)
            } else {
                SizeClass::exact(size)
            };
            assert!(class.len() >= size && (!is_medium(size) || class.len() == medium_len(size)));
            let below = match class.0 {
                0 => 0,
                EXACT_MAX => SMALL_MAX,
                offset => SizeClass(offset - GRANULE).len(),
            };
            assert!(below < size);
        }
    }
}
