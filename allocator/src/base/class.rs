//! Size classes: the lengths that are cached.
//!
//! A *small* class is one exact length, up to 64 granules. A *medium* class is a step of lengths,
//! up to 65,536 granules, whose blocks are all padded to the step's end so that any serves for any.
#![forbid(unsafe_code)]

use super::{GRANULE, step_of, step_shift, step_start};

/// The number of small classes.
pub(crate) const SMALL_CLASSES: usize = 64;

/// The longest small block.
pub(crate) const SMALL_MAX: usize = SMALL_CLASSES * GRANULE;

/// The longest medium block.
pub(crate) const MEDIUM_MAX: usize = 65_536 * GRANULE;

/// The longest block that is cached where idle memory has other uses: by a CPU, or by a heap that
/// gives pages or chunks back.
pub(crate) const THRIFTY_MAX: usize = 1024 * GRANULE;

/// What turns a step of length into the index of its medium class.
const MEDIUM_BIAS: usize = SMALL_CLASSES - step_of(SMALL_CLASSES);

const _: () = assert!(SizeClass::medium(SMALL_MAX + 1).index() == SMALL_CLASSES);
const _: () = assert!(SizeClass::medium(MEDIUM_MAX).len() == MEDIUM_MAX);

/// A class's index, times [`GRANULE`]. One mask makes that from a small size, and it is both the
/// offset of the class's stack and, but for a granule, its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass(usize);

impl SizeClass {
    /// The class of a `size` from 1 to [`SMALL_MAX`]. Any other size gives an index that is too
    /// high for a small class, so one comparison checks both ends.
    #[inline]
    pub(crate) const fn small(size: usize) -> Self {
        Self(size.wrapping_sub(1) & !(GRANULE - 1))
    }

    /// The class of a `size` above [`SMALL_MAX`], up to [`MEDIUM_MAX`].
    #[inline]
    pub(crate) const fn medium(size: usize) -> Self {
        Self::at(step_of((size - 1) / GRANULE) + MEDIUM_BIAS)
    }

    /// The class of any `size` up to [`MEDIUM_MAX`].
    #[inline]
    pub(crate) const fn of(size: usize) -> Option<Self> {
        match size {
            0 => Some(Self(0)),
            1..=SMALL_MAX => Some(Self::small(size)),
            _ if size <= MEDIUM_MAX => Some(Self::medium(size)),
            _ => None,
        }
    }

    /// The first `count` classes.
    pub(crate) fn first(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(Self::at)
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

    /// The length of a small class's blocks.
    #[inline]
    pub(crate) const fn small_len(self) -> usize {
        self.0 + GRANULE
    }

    /// The length of the class's blocks.
    #[inline]
    pub(crate) const fn len(self) -> usize {
        if self.0 < SMALL_MAX {
            self.small_len()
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
                SizeClass::small(size)
            };
            assert!(class.len() >= size && (!is_medium(size) || class.len() == medium_len(size)));
            assert!(class.0 == 0 || SizeClass(class.0 - GRANULE).len() < size);
        }
    }
}
