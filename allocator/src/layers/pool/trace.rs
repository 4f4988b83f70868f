//! Which lines of a program fill a pool.
#![forbid(unsafe_code)]

use core::cell::Cell;
use core::cmp::Reverse;
use core::panic::Location;

/// Hears of each request that a [traced](super::Pool::traced) pool meets.
pub trait Trace {
    /// The code at `site` was given `bytes`, a multiple of eight.
    fn record(&self, site: &'static Location<'static>, bytes: usize);
}

/// No trace, at no cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Untraced;

impl Trace for Untraced {
    #[inline(always)]
    fn record(&self, _: &'static Location<'static>, _: usize) {}
}

impl<T: Trace + ?Sized> Trace for &T {
    #[inline]
    fn record(&self, site: &'static Location<'static>, bytes: usize) {
        (**self).record(site, bytes);
    }
}

/// What one call site has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SiteBytes {
    /// The file, line and column of the call.
    pub site: &'static Location<'static>,
    /// Its requests. Each time that a vector or a text grows counts as one.
    pub requests: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// Bytes by call site, for up to `N` sites. It never allocates. Pools may share one by reference.
#[derive(Clone, Debug)]
pub struct SiteTable<const N: usize = 64> {
    slots: [Cell<Option<SiteBytes>>; N],
    unattributed_bytes: Cell<u64>,
}

impl<const N: usize> SiteTable<N> {
    /// An empty table.
    pub const fn new() -> Self {
        Self {
            slots: [const { Cell::new(None) }; N],
            unattributed_bytes: Cell::new(0),
        }
    }

    /// The sites, the one with the most bytes first.
    pub fn sites(&self) -> impl Iterator<Item = SiteBytes> + use<N> {
        let mut sites = self.slots.each_ref().map(Cell::get);
        sites.sort_unstable_by_key(|entry| entry.map(|entry| (Reverse(entry.bytes), entry.site)));
        sites.into_iter().flatten()
    }

    /// The bytes of the sites that found the table full.
    pub fn unattributed_bytes(&self) -> u64 {
        self.unattributed_bytes.get()
    }
}

impl<const N: usize> Default for SiteTable<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Trace for SiteTable<N> {
    fn record(&self, site: &'static Location<'static>, bytes: usize) {
        let home = (site.line() as usize).checked_rem(N).unwrap_or(0);
        let (before, from_home) = self.slots.split_at(home);
        let is_for_site =
            |slot: &&Cell<Option<SiteBytes>>| slot.get().is_none_or(|entry| entry.site == site);
        let Some(slot) = from_home.iter().chain(before).find(is_for_site) else {
            let total = self.unattributed_bytes().saturating_add(bytes as u64);
            return self.unattributed_bytes.set(total);
        };
        let (requests, total) = slot.get().map_or((0, 0), |was| (was.requests, was.bytes));
        slot.set(Some(SiteBytes {
            site,
            requests: requests + 1,
            bytes: total.saturating_add(bytes as u64),
        }));
    }
}
