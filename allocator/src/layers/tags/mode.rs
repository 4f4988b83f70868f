//! How much is recorded. The choice is a type, so what is not chosen is not compiled.
#![forbid(unsafe_code)]

use core::sync::atomic::AtomicUsize;

use super::table::{Frames, Storage, Table};
use super::tag::MAX_DEPTH;
use crate::base::*;

/// [`Off`], [`ByOwner`] or [`BySite`].
pub trait Mode: Sealed {}

#[allow(unreachable_pub, reason = "it seals `Mode`")]
pub trait Sealed: Sync {
    const NEW: Self;

    fn table(&self) -> Option<Table<'_>>;
}

/// Nothing is recorded. The table has no size, blocks have no trailer, and scopes do nothing.
#[derive(Debug)]
pub struct Off(());

impl Mode for Off {}

impl Sealed for Off {
    const NEW: Self = Self(());

    #[inline(always)]
    fn table(&self) -> Option<Table<'_>> {
        None
    }
}

/// Blocks are counted by origin, kind, task and device.
///
/// `KEYS - 2` tags can be in a scope or have live blocks at one time. The first `CPUS` CPUs count
/// with no atomic operation; any other counts atomically, as its number modulo `CPUS`. Each key
/// takes 384 bytes for each CPU and 116 besides, or 256 and 112 on a 32-bit target.
pub struct ByOwner<const KEYS: usize = 128, const CPUS: usize = 8>(Storage<KEYS, CPUS>);

impl<const KEYS: usize, const CPUS: usize> Mode for ByOwner<KEYS, CPUS> {}

impl<const KEYS: usize, const CPUS: usize> Sealed for ByOwner<KEYS, CPUS> {
    const NEW: Self = Self(Storage::new());

    #[inline(always)]
    fn table(&self) -> Option<Table<'_>> {
        Some(self.0.table(&[]))
    }
}

/// As [`ByOwner`], and by call stack as well.
///
/// Each stack under each tag needs a key, of 16 words more. A block for whose stack there is no
/// room is still counted under its tag.
pub struct BySite<const KEYS: usize = 1024, const CPUS: usize = 8> {
    storage: Storage<KEYS, CPUS>,
    sites: [Frames; KEYS],
}

impl<const KEYS: usize, const CPUS: usize> Mode for BySite<KEYS, CPUS> {}

impl<const KEYS: usize, const CPUS: usize> Sealed for BySite<KEYS, CPUS> {
    const NEW: Self = Self {
        storage: Storage::new(),
        sites: [const { [const { AtomicUsize::new(0) }; MAX_DEPTH] }; KEYS],
    };

    #[inline(always)]
    fn table(&self) -> Option<Table<'_>> {
        Some(self.storage.table(&self.sites))
    }
}

impl<const KEYS: usize, const CPUS: usize> fmt::Debug for ByOwner<KEYS, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ByOwner<{KEYS}, {CPUS}>")
    }
}

impl<const KEYS: usize, const CPUS: usize> fmt::Debug for BySite<KEYS, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BySite<{KEYS}, {CPUS}>")
    }
}
