//! Blocks, summed by who holds them.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::summary::{Holder, Holders, Holding};
use crate::findings::sites::CallSite;

const MAX_ROWS: usize = 50;

/// A live block.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) address: u64,
    pub(super) size: u64,
    /// The call that made it, and the last that resized it.
    pub(super) born: u64,
    pub(super) changed: u64,
    pub(super) site: u32,
    /// Its place in a replay.
    pub(super) slot: u32,
}

/// A site, or zero and a size.
pub(super) type Key = (u32, u64);

impl Block {
    pub(super) fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }

    pub(super) fn key(&self) -> Key {
        (self.site, if self.site == 0 { self.size } else { 0 })
    }
}

pub(super) fn site(number: u32, sites: &[CallSite]) -> Option<CallSite> {
    sites.get((number as usize).checked_sub(1)?).cloned()
}

pub(super) fn holder((number, size): Key, sites: &[CallSite]) -> Holder {
    Holder {
        site: site(number, sites),
        block_bytes: (number == 0).then_some(size),
    }
}

/// Blocks and bytes. A holder with neither takes no room.
#[derive(Default)]
pub(super) struct Ledger(HashMap<Key, [i64; 2]>);

impl Ledger {
    pub(super) fn of<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Self {
        let mut ledger = Self::default();
        blocks.into_iter().for_each(|block| ledger.add(block, 1));
        ledger
    }

    /// `sign` is 1 or -1.
    pub(super) fn add(&mut self, block: &Block, sign: i64) {
        let [blocks, bytes] = self.0.entry(block.key()).or_default();
        (*blocks, *bytes) = (*blocks + sign, *bytes + sign * block.size as i64);
        if [*blocks, *bytes] == [0; 2] {
            self.0.remove(&block.key());
        }
    }

    /// Those that have the most bytes, if they have any.
    pub(super) fn largest(&self) -> Vec<(Key, [i64; 2])> {
        let rows = self.0.iter().map(|(&key, &sums)| (key, sums));
        let mut rows: Vec<_> = rows.filter(|(_, [_, bytes])| *bytes > 0).collect();
        rows.sort_unstable_by_key(|&(key, [_, bytes])| (Reverse(bytes), key));
        rows.truncate(MAX_ROWS);
        rows
    }

    pub(super) fn holders(&self, sites: &[CallSite]) -> Holders {
        let row = |(key, [blocks, bytes]): (Key, [i64; 2])| Holding {
            holder: holder(key, sites),
            blocks,
            bytes,
        };
        Holders {
            blocks: self.0.values().map(|[blocks, _]| blocks).sum(),
            bytes: self.0.values().map(|[_, bytes]| bytes).sum(),
            rows: self.largest().into_iter().map(row).collect(),
        }
    }
}
