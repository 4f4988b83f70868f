//! What a recording shows: its entry in a saved run.

use serde::{Deserialize, Serialize};

use crate::findings::parts::{clip, count};
use crate::findings::sites::CallSite;

/// Time is counted in calls, and bytes are those that were asked for.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Summary {
    /// Where the recording was saved.
    pub(super) file: Option<String>,
    pub(crate) calls: u64,
    pub(super) lost_events: u64,
    /// Calls that the others don't account for, such as the free of a block that was not seen.
    pub(super) unmatched_calls: u64,
    /// The length of the regions that the recorder was told of.
    pub(super) heap_bytes: Option<u64>,
    pub(crate) peak_bytes: u64,
    pub(super) peak_call: u64,
    pub(super) timeline: Timeline,
    pub(super) at_peak: Holders,
    pub(super) never_freed: Holders,
    /// Past a hundred, those in the middle are left out.
    pub(super) marks: Vec<Mark>,
    /// Requests by size. Each slot holds up to twice what the one before does, and the first holds 1.
    pub(super) sizes: Vec<u64>,
    /// Freed blocks, likewise, by how many calls they lived.
    pub(super) lifetimes: Vec<u64>,
    pub(super) peak_map: Option<Map>,
    pub(super) refusals: u64,
    /// The first few of those.
    pub(super) failures: Vec<Failure>,
    pub(crate) size: Option<Size>,
}

impl Summary {
    /// Why no figure is certain, if none is.
    pub(crate) fn caveat(&self) -> Option<String> {
        let (lost, unmatched) = (count(self.lost_events), count(self.unmatched_calls));
        let why = match (self.lost_events, self.unmatched_calls) {
            (0, 0) => return None,
            (0, _) => format!("Calls that went past the recorder, at least: {unmatched}"),
            _ => format!("Events that were lost, or sent before anyone listened: {lost}"),
        };
        Some(format!(
            "{why}. They could change every figure, and a block that seems never to be freed may \
             have been."
        ))
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Timeline {
    pub(super) calls_per_point: u64,
    /// The fewest and the most bytes that were live in each.
    pub(super) points: Vec<[u64; 2]>,
}

/// Blocks in all, and the rows that have the most bytes of them.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Holders {
    pub(super) blocks: i64,
    pub(super) bytes: i64,
    pub(super) rows: Vec<Holding>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Holding {
    #[serde(flatten)]
    pub(super) holder: Holder,
    pub(super) blocks: i64,
    pub(super) bytes: i64,
}

/// A call site. Blocks that have none are told apart by their size.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Holder {
    pub(super) site: Option<CallSite>,
    pub(super) block_bytes: Option<u64>,
}

impl Holder {
    pub(super) fn label(&self) -> String {
        match (&self.site, self.block_bytes) {
            (Some(site), _) => clip(&site.to_string()),
            (None, bytes) => format!("size {}", count(bytes.unwrap_or(0))),
        }
    }

    /// The function, unless the label is that.
    pub(super) fn function(&self) -> String {
        let site = self.site.as_ref().filter(|site| site.line.is_some());
        site.map_or_else(String::new, |site| clip(&site.function))
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Mark {
    pub(super) name: String,
    pub(super) call: u64,
    pub(super) live_bytes: u64,
    /// The mark before it.
    pub(super) since: Option<String>,
    /// The change since then. Its rows are those that grew.
    pub(super) grown: Holders,
}

/// A request that was refused.
#[derive(Deserialize, Serialize)]
pub(super) struct Failure {
    pub(super) call: u64,
    pub(super) bytes: u64,
    pub(super) align: u64,
    pub(super) site: Option<CallSite>,
    /// The free bytes and the longest gap, in the memory that the heap is known to have.
    pub(super) free_bytes: u64,
    pub(super) longest_gap_bytes: u64,
    /// `full`, `fragmented` or `passed-over`.
    pub(super) cause: String,
    /// The fewest bytes of blocks without which there would be a gap for it.
    pub(super) in_the_way: Holders,
    /// The first of those blocks.
    pub(super) blockers: Vec<Blocker>,
    pub(super) map: Map,
}

impl Failure {
    pub(super) fn request(&self) -> String {
        let (call, bytes) = (count(self.call), count(self.bytes));
        let site = self.site.as_ref().map(|site| clip(&site.to_string()));
        let place = site.map_or_else(String::new, |site| format!(", at {site}"));
        format!("Call {call} was refused {bytes} bytes{place}")
    }

    pub(super) fn explanation(&self) -> String {
        let (free, gap) = (count(self.free_bytes), count(self.longest_gap_bytes));
        match &*self.cause {
            "fragmented" => format!(
                "The heap was fragmented: at least {free} bytes were free, but the longest gap \
                 seen had {gap}."
            ),
            "passed-over" => format!(
                "A gap of {gap} bytes seems to have had room. The heap passed it over or had \
                 another use for it, or a limit refused the request."
            ),
            _ => format!(
                "The heap seems to have been full: {free} bytes are known to have been free."
            ),
        }
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Blocker {
    pub(super) address: String,
    pub(super) bytes: u64,
    /// The call that made it.
    pub(super) call: u64,
    #[serde(flatten)]
    pub(super) holder: Holder,
}

/// Where the live blocks were.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Map {
    /// The one with the most bytes is first.
    pub(super) holders: Vec<Holder>,
    pub(super) areas: Vec<Area>,
}

/// Memory that the heap is known to have.
#[derive(Deserialize, Serialize)]
pub(super) struct Area {
    pub(super) address: String,
    pub(super) bytes: u64,
    pub(super) pieces: Vec<Piece>,
}

/// A block, or in a crowded map some neighbours. Its fields are its offset, its length, the index in
/// `holders`, if any, of the one that has the most bytes of it, how many blocks it has, and whether they
/// are in a request's way.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Piece(
    pub(super) u64,
    pub(super) u64,
    pub(super) Option<usize>,
    pub(super) u64,
    pub(super) bool,
);

/// The heap that the calls need.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Size {
    pub(super) heap: String,
    pub(super) board: String,
    pub(crate) smallest_bytes: u64,
    pub(crate) safe_bytes: u64,
    pub(crate) step_bytes: u64,
    pub(super) largest_tried_bytes: u64,
    pub(super) replays: u64,
    /// Where the region must start for these to be exact, in words.
    pub(super) start: String,
    /// Refused requests that are counted as met and then undone, and those too large for that.
    pub(super) refusals_met: u64,
    pub(super) refusals_left_out: u64,
}

impl Size {
    /// What the figures rest on.
    pub(super) fn terms(&self) -> Vec<String> {
        let [step, largest] = [self.step_bytes, self.largest_tried_bytes].map(count);
        let mut terms = vec![format!(
            "Sizes were tried in steps of {step} bytes, for one region that starts {}. Each that \
             was tried from the safe size up to {largest} works.",
            clip(&self.start)
        )];
        if self.refusals_met > 0 {
            terms.push(format!(
                "Refused requests that count as met, and at once undone: {}. The program would \
                 have gone on differently, so record it again in the larger heap.",
                count(self.refusals_met)
            ));
        }
        if self.refusals_left_out > 0 {
            let left_out = count(self.refusals_left_out);
            terms.push(format!("Refused requests too large to count: {left_out}."));
        }
        terms.push("The answer is for this run only: other input may need more.".into());
        terms
    }
}
