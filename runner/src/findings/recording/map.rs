//! Where the blocks lie, and which keep a request from fitting.
//!
//! The recorder sees addresses, and nothing of the heap's own tables. So a heap's memory is taken to be
//! what it has ever handed out, the short gaps in that, and the middle of any region that was named.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::file::Request;
use super::ledger::{self, Block, Ledger};
use super::summary::{Area, Blocker, Failure, Map, Piece};
use crate::findings::sites::CallSite;

const MAX_AREAS: usize = 16;
/// With more blocks than this, a map joins neighbours.
const MAX_PIECES: u64 = 2048;
const MAX_BLOCKERS: usize = 20;

/// The memory that the heap is known to have.
pub(super) struct Extent {
    /// Each area's end, by its start.
    areas: BTreeMap<u64, u64>,
    /// Areas that are no further apart are one.
    reach: u64,
}

/// An area, and its blocks in order.
type Filled<'a> = (Range<u64>, &'a [Block]);

impl Extent {
    pub(super) fn new(word_bytes: u8) -> Self {
        Self {
            areas: BTreeMap::new(),
            reach: if word_bytes > 4 { 64 << 10 } else { 4 << 10 },
        }
    }

    /// Leaves out as much at each end as a heap's tables may take.
    pub(super) fn add_region(&mut self, start: u64, len: u64) {
        let tables = 256 + len / 32;
        if let Some(end) = start.checked_add(len).filter(|_| len > 2 * tables) {
            self.add(start + tables, end - tables);
        }
    }

    pub(super) fn add(&mut self, mut start: u64, mut end: u64) {
        while let Some((&low, &high)) = self
            .areas
            .range(..=end.saturating_add(self.reach))
            .next_back()
            && high.saturating_add(self.reach) >= start
        {
            if low <= start && end <= high {
                return;
            }
            self.areas.remove(&low);
            (start, end) = (start.min(low), end.max(high));
        }
        self.areas.insert(start, end);
        while self.areas.len() > 64 * MAX_AREAS {
            self.reach = self.reach.saturating_mul(2);
            for (start, end) in std::mem::take(&mut self.areas) {
                self.add(start, end);
            }
        }
    }

    fn fill<'a>(&self, blocks: &'a mut [Block]) -> Vec<Filled<'a>> {
        blocks.sort_unstable_by_key(|block| block.address);
        let blocks = &*blocks;
        let from = |address| blocks.partition_point(|block| block.address < address);
        let fill = |(&start, &end): (&u64, &u64)| (start..end, &blocks[from(start)..from(end)]);
        self.areas.iter().map(fill).collect()
    }

    pub(super) fn draw(&self, mut blocks: Vec<Block>, sites: &[CallSite]) -> Map {
        draw(&self.fill(&mut blocks), &[], sites)
    }

    pub(super) fn explain(
        &self,
        request: Request,
        call: u64,
        mut blocks: Vec<Block>,
        sites: &[CallSite],
    ) -> Failure {
        let areas = self.fill(&mut blocks);
        let gaps = || areas.iter().flat_map(gaps);
        let free_bytes = gaps().fold(0, u64::saturating_add);
        let cheapest = areas
            .iter()
            .filter_map(|area| cheapest(area, request))
            .min_by_key(|it| it.0);
        let own = areas
            .iter()
            .flat_map(|it| it.1)
            .find(|it| Some(it.address) == request.old);
        let needed = request.size.saturating_sub(own.map_or(0, |own| own.size));
        let (cause, blockers) = match cheapest {
            Some((_, [])) => ("passed-over", &[][..]),
            _ if free_bytes < needed => ("full", &[][..]),
            _ => ("fragmented", cheapest.map_or(&[][..], |it| it.1)),
        };
        let blocker = |block: &Block| Blocker {
            address: format!("{:#x}", block.address),
            bytes: block.size,
            call: block.born,
            holder: ledger::holder(block.key(), sites),
        };
        Failure {
            call,
            bytes: request.size,
            align: request.align,
            site: ledger::site(request.site, sites),
            free_bytes,
            longest_gap_bytes: gaps().max().unwrap_or(0),
            cause: cause.into(),
            in_the_way: Ledger::of(blockers).holders(sites),
            blockers: blockers.iter().take(MAX_BLOCKERS).map(blocker).collect(),
            map: draw(&areas, blockers, sites),
        }
    }
}

fn gaps((area, blocks): &Filled<'_>) -> impl Iterator<Item = u64> {
    let starts = [area.start]
        .into_iter()
        .chain(blocks.iter().map(Block::end));
    let ends = blocks.iter().map(|block| block.address).chain([area.end]);
    starts
        .zip(ends)
        .map(|(start, end)| end.saturating_sub(start))
}

/// Of all the places for `request`, the blocks in the one that has the fewest bytes of them, and those
/// bytes. A block that is being resized can grow where it is, and is in the way of every other place.
fn cheapest<'a>((area, blocks): &Filled<'a>, request: Request) -> Option<(u64, &'a [Block])> {
    let mut sums = vec![0];
    sums.extend(blocks.iter().scan(0, |sum, block| {
        *sum += block.size;
        Some(*sum)
    }));
    let own = blocks.iter().position(|it| Some(it.address) == request.old);
    let place = |start: u64, first: usize| {
        let end = start
            .checked_add(request.size)
            .filter(|&end| end <= area.end)?;
        let rest = &blocks[first..];
        let last = first + rest.partition_point(|block| block.address < end);
        let first = last.min(first + rest.partition_point(|block| block.end() <= start));
        let is_apart = own.is_none_or(|own| !(first..last).contains(&own));
        is_apart.then(|| (sums[last] - sums[first], &blocks[first..last]))
    };
    let starts = [area.start]
        .into_iter()
        .chain(blocks.iter().map(Block::end));
    let elsewhere = (starts.enumerate())
        .filter_map(|(first, start)| place(start.checked_next_multiple_of(request.align)?, first));
    let in_place = own.and_then(|own| place(blocks[own].address, own + 1));
    in_place.into_iter().chain(elsewhere).min_by_key(|it| it.0)
}

/// Draws the areas that have the most blocks, and any that has the `blockers`.
fn draw(areas: &[Filled<'_>], blockers: &[Block], sites: &[CallSite]) -> Map {
    let ends = blockers.first().zip(blockers.last());
    let blocks_way =
        |it: &Block| ends.is_some_and(|(a, b)| (a.address..=b.address).contains(&it.address));
    let mut areas: Vec<_> = areas.iter().collect();
    areas.sort_by_cached_key(|(_, blocks)| (blocks.iter().any(blocks_way), blocks.len()));
    areas.drain(..areas.len().saturating_sub(MAX_AREAS));
    areas.sort_by_key(|(area, _)| area.start);

    let largest = Ledger::of(areas.iter().flat_map(|it| it.1)).largest();
    let indices: HashMap<_, _> = largest.iter().map(|it| it.0).zip(0..).collect();
    let lengths = areas.iter().map(|(area, _)| area.end - area.start);
    let grain = match areas.iter().map(|it| it.1.len() as u64).sum() {
        ..=MAX_PIECES => 0,
        _ => lengths.fold(0, u64::saturating_add) / MAX_PIECES + 1,
    };
    let draw = |(area, blocks): &Filled<'_>| {
        let mut pieces: Vec<Piece> = Vec::new();
        // Each holder's bytes in the last piece.
        let mut shares = HashMap::new();
        for block in *blocks {
            let (offset, holder) = (
                block.address - area.start,
                indices.get(&block.key()).copied(),
            );
            match pieces.last_mut() {
                Some(Piece(start, len, last, count, is_blocker))
                    if offset - *start < grain && *is_blocker == blocks_way(block) =>
                {
                    (*len, *count) = (block.end() - area.start - *start, *count + 1);
                    *shares.entry(holder).or_default() += block.size;
                    if shares[&holder] > shares[last] {
                        *last = holder;
                    }
                }
                _ => {
                    shares.clear();
                    shares.insert(holder, block.size);
                    pieces.push(Piece(offset, block.size, holder, 1, blocks_way(block)));
                }
            }
        }
        Area {
            address: format!("{:#x}", area.start),
            bytes: area.end - area.start,
            pieces,
        }
    };
    Map {
        holders: largest
            .iter()
            .map(|it| ledger::holder(it.0, sites))
            .collect(),
        areas: areas.into_iter().map(draw).collect(),
    }
}
