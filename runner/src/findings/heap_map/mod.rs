//! Snapshots of a heap's pages: gathered from a kernel's records, in the form that a saved run has.

pub(crate) mod html;

use std::mem;

use anyhow::{Context, Result, ensure};
use runheap_guest::records::heap_map::{PAGE_BYTES, Part, State};
use serde::{Deserialize, Serialize};

use crate::base::console;
use crate::wire::RawRecord;

/// The most that a run has of each, over all its heaps. An area counts as a stretch.
pub(crate) const MAX_SNAPSHOTS: usize = 1000;
pub(crate) const MAX_STRETCHES: usize = 500_000;

pub(crate) fn letter(state: State) -> char {
    u8::from(state).into()
}

/// One heap over time.
#[derive(Deserialize, Serialize)]
pub(crate) struct HeapMap {
    pub(crate) heap: String,
    pub(crate) snapshots: Vec<Snapshot>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Snapshot {
    pub(crate) label: String,
    pub(crate) areas: Vec<Area>,
}

/// Pages that lie end to end.
#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "SavedArea", into = "SavedArea")]
pub(crate) struct Area {
    /// The number of the first page. The last ends within the address space.
    pub(crate) first_page: u64,
    /// Each has at least one page.
    pub(crate) stretches: Vec<(State, u32)>,
}

#[derive(Deserialize, Serialize)]
struct SavedArea {
    /// In hexadecimal, since a kernel's addresses don't fit in a JSON reader's numbers.
    address: String,
    /// Such as `3b 12s 100f`.
    pages: String,
}

impl Area {
    fn check(&self) -> Result<()> {
        let pages = self.stretches.iter().map(|stretch| u64::from(stretch.1));
        ensure!(
            pages.fold(self.first_page, u64::saturating_add) - 1 <= u64::MAX / PAGE_BYTES,
            "a heap map has pages beyond the address space"
        );
        Ok(())
    }
}

impl From<Area> for SavedArea {
    fn from(area: Area) -> Self {
        let word = |&(state, count)| format!("{count}{}", letter(state));
        let words: Vec<_> = area.stretches.iter().map(word).collect();
        let pages = words.join(" ");
        let address = format!("{:#x}", area.first_page * PAGE_BYTES);
        Self { address, pages }
    }
}

impl TryFrom<SavedArea> for Area {
    type Error = anyhow::Error;

    fn try_from(saved: SavedArea) -> Result<Self> {
        let digits = saved.address.strip_prefix("0x");
        let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let address = address.context("a heap map's `address` is not like 0x1000")?;
        let stretch = |word: &str| {
            let letter = word.bytes().last().filter(u8::is_ascii_lowercase)?;
            let count = word.strip_suffix(char::from(letter))?.parse().ok()?;
            (count > 0).then_some((letter.into(), count))
        };
        let stretches: Option<_> = saved.pages.split(' ').map(stretch).collect();
        let area = Self {
            first_page: address / PAGE_BYTES,
            stretches: stretches.context("a heap map's `pages` is not like \"3b 12s\"")?,
        };
        area.check()?;
        Ok(area)
    }
}

/// Gathers a kernel's snapshots, until it has as many as a run may have.
#[derive(Default)]
pub(crate) struct Collector {
    pub(crate) maps: Vec<HeapMap>,
    areas: Vec<Area>,
    snapshots: usize,
    stretches: usize,
    is_full: bool,
}

impl Collector {
    /// Forgets a snapshot that is not whole, as the next record is from another boot.
    pub(crate) fn next_boot(&mut self) {
        self.areas.clear();
    }

    /// Takes a record, if it is part of a snapshot.
    pub(crate) fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        record.decode()?.map_or(Ok(()), |part| self.take(part))
    }

    fn take(&mut self, part: Part<'_>) -> Result<()> {
        if self.is_full {
            return Ok(());
        }
        match part {
            Part::Area(address) => {
                self.stretches += 1;
                self.areas.push(Area {
                    first_page: address / PAGE_BYTES,
                    stretches: Vec::new(),
                });
            }
            Part::Stretches(stretches) => {
                let area = self.areas.last_mut();
                let area = area.context("the kernel sent pages with no address")?;
                for stretch in stretches.into_iter().filter(|stretch| stretch.1 > 0) {
                    self.stretches += 1;
                    area.stretches.push(stretch);
                }
            }
            Part::End { heap, label } if self.snapshots < MAX_SNAPSHOTS => {
                self.snapshots += 1;
                let mut areas = mem::take(&mut self.areas);
                areas.retain(|area| !area.stretches.is_empty());
                areas.iter().try_for_each(Area::check)?;
                let label = label.into();
                self.snapshots_of(heap).push(Snapshot { label, areas });
            }
            Part::End { .. } => self.is_full = true,
        }
        self.is_full |= self.stretches > MAX_STRETCHES;
        if self.is_full {
            let kept = self.snapshots;
            console::warning(&format!("only the first {kept} heap maps are kept"));
        }
        Ok(())
    }

    fn snapshots_of(&mut self, heap: &str) -> &mut Vec<Snapshot> {
        let known = self.maps.iter().position(|map| map.heap == heap);
        let index = known.unwrap_or_else(|| {
            self.maps.push(HeapMap {
                heap: heap.into(),
                snapshots: Vec::new(),
            });
            self.maps.len() - 1
        });
        &mut self.maps[index].snapshots
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn snapshot(collector: &mut Collector, heap: &str, address: u64) -> Result<()> {
        let mut stretches = [(State::Unknown, 0); 16];
        stretches[..2].copy_from_slice(&[(State::Blocks, 3), (State::Volatile, 12)]);
        collector.take(Part::Area(address))?;
        collector.take(Part::Stretches(stretches))?;
        collector.take(Part::End { heap, label: "now" })
    }

    #[test]
    fn snapshots_are_saved_under_their_heap() {
        let mut collector = Collector::default();
        for heap in ["a", "b", "a"] {
            snapshot(&mut collector, heap, 0xffff_8000_0000_0000).unwrap();
        }
        let area = json!({"address": "0xffff800000000000", "pages": "3b 12v"});
        let one = json!({"label": "now", "areas": [area]});
        assert_eq!(
            json!(collector.maps),
            json!([{"heap": "a", "snapshots": [one, one]}, {"heap": "b", "snapshots": [one]}])
        );
    }

    #[test]
    fn a_state_from_a_later_release_is_unknown_on_the_wire_and_in_a_saved_run() {
        assert_eq!(postcard::from_bytes(b"q"), Ok(State::Unknown));
        let area = Area::deserialize(json!({"address": "0x0", "pages": "2q 1m"})).unwrap();
        assert_eq!(area.stretches, [(State::Unknown, 2), (State::Metadata, 1)]);
    }

    #[test]
    fn a_kernel_that_sends_too_many_keeps_the_first() {
        let mut collector = Collector::default();
        for _ in 0..MAX_SNAPSHOTS + 5 {
            snapshot(&mut collector, "a", 0).unwrap();
        }
        assert_eq!(collector.maps[0].snapshots.len(), MAX_SNAPSHOTS);
    }

    #[test]
    fn pages_may_reach_the_end_of_the_address_space_and_no_further() {
        let last_fit = 0_u64.wrapping_sub(15 * PAGE_BYTES);
        assert!(snapshot(&mut Collector::default(), "a", last_fit).is_ok());
        assert!(snapshot(&mut Collector::default(), "a", last_fit + PAGE_BYTES).is_err());
    }
}
