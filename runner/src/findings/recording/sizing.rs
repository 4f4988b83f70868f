//! The smallest heap that runs a recording, found by replaying it on the real heap.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use runheap::record::replay::{self, Call, Sizes, Slot, Step, Subject};
use tempfile::NamedTempFile;

use super::MAX_LIVE_BYTES;
use super::file::Request;
use super::summary::Size;
use crate::base::board::Board;
use crate::base::units::size;
use crate::findings::parts::count;

/// A refused request that is larger would not have been met in any heap that a user has in mind.
const MAX_REFUSED_BYTES: u64 = 256 << 20;
/// `LockedHeap` goes by pages, and from this size up by slabs too.
const PAGE: u64 = 4096;
const SLABS: (u64, u64) = (8 << 20, 32 << 10);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Heap {
    /// FirmwareHeap, and static_heap!
    #[value(alias = "FirmwareHeap")]
    Firmware,
    /// LockedHeap
    #[value(alias = "LockedHeap")]
    Locked,
}

impl Heap {
    pub(crate) fn usual_on(board: &Board) -> Self {
        match board.is_microcontroller {
            true => Self::Firmware,
            false => Self::Locked,
        }
    }
}

/// The calls, as a replay takes them. A slot is used again once its block is freed.
pub(crate) struct Steps {
    file: BufWriter<NamedTempFile>,
    written: io::Result<()>,
    spare_slots: Vec<u32>,
    pub(crate) slots: u32,
    pub(crate) count: u64,
    /// No heap of this size or less could do.
    pub(crate) floor: u64,
    largest_align: u64,
    /// Where the heap's first region started, if the recorder was told.
    pub(super) start: Option<u64>,
    refusals: [u64; 2],
}

impl Steps {
    pub(super) fn new() -> Result<Self> {
        let file = NamedTempFile::new().context("cannot make a temporary file")?;
        Ok(Self {
            file: BufWriter::new(file),
            written: Ok(()),
            spare_slots: Vec::new(),
            slots: 0,
            count: 0,
            floor: 0,
            largest_align: 1,
            start: None,
            refusals: [0; 2],
        })
    }

    pub(super) fn slot(&mut self) -> u32 {
        self.spare_slots.pop().unwrap_or_else(|| {
            self.slots += 1;
            self.slots - 1
        })
    }

    pub(super) fn push(&mut self, call: Call, slot: u32, size: u64, align: u64) {
        self.count += 1;
        self.largest_align = self.largest_align.max(align);
        if self.written.is_ok() {
            self.written = self.file.write_all(&replay::step(call, slot, size, align));
        }
    }

    pub(super) fn free(&mut self, slot: u32) {
        self.push(Call::Free, slot, 0, 1);
        self.spare_slots.push(slot);
    }

    /// Makes a request that was refused, and undoes it. `old` has the slot and size of its block.
    pub(super) fn refused(&mut self, request: Request, old: Option<(u32, u64)>) {
        let Request { size, align, .. } = request;
        let is_hopeless = size.max(align) > MAX_REFUSED_BYTES;
        self.refusals[usize::from(is_hopeless)] += 1;
        match old {
            _ if is_hopeless => return,
            Some((slot, before)) => {
                self.push(Call::Resize, slot, size, align);
                self.push(Call::Resize, slot, before, align);
            }
            None => {
                let slot = self.slot();
                self.push(Call::Alloc, slot, size, align);
                self.free(slot);
            }
        }
        self.floor = self.floor.max(size);
    }

    pub(super) fn finish(&mut self, peak_bytes: u64) -> io::Result<()> {
        self.floor = self.floor.max(peak_bytes);
        std::mem::replace(&mut self.written, Ok(())).and(self.file.flush())
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.get_ref().path()
    }

    /// The alignment that decides all that a heap does, and the region's distance from a multiple.
    pub(crate) fn placement(&self) -> (u64, u64) {
        let align = self.largest_align.max(SLABS.1);
        (align, self.start.unwrap_or(0) % align)
    }

    /// Sizes a heap in this process, which can run all but a microcontroller's `LockedHeap`.
    pub(crate) fn search(&self, heap: Heap, board: &Board) -> Result<Option<Sizes>> {
        ensure!(usize::BITS == 64, "sizing a heap needs a 64-bit host");
        let (subject, scale, most) = match (heap, board.word_bytes()) {
            (Heap::Locked, _) => (Subject::Locked, 1, 4 * MAX_LIVE_BYTES),
            (Heap::Firmware, 8) => (Subject::Firmware, 1, 4 * MAX_LIVE_BYTES),
            (Heap::Firmware, _) => (Subject::HalfFirmware, 2, i32::MAX as u64),
        };
        let (align, skew) = self.placement();
        let [align, skew] = [align, skew].map(|it| it as usize * scale);
        let mut file = File::open(self.path())?;
        let mut slots = vec![Slot::default(); self.slots as usize];
        let (mut memory, mut buffer) = (Vec::<u8>::new(), Vec::new());
        let mut fits = |len: u64| {
            let needed = align + skew + len as usize * scale;
            if memory.capacity() < needed {
                memory = Vec::new();
                let reserved = memory.try_reserve_exact(needed + needed / 8);
                reserved.with_context(|| format!("no memory for a heap of {}", size(len)))?;
            }
            let start = memory.as_ptr().addr().wrapping_neg() % align + skew;
            let region = &mut memory.spare_capacity_mut()[start..][..len as usize * scale];
            let mut read = file.rewind();
            let fits = replay::fits(subject, region, &mut slots, &mut |run| {
                while read.is_ok() {
                    buffer.clear();
                    let mut piece = Read::by_ref(&mut file).take(4096 * size_of::<Step>() as u64);
                    read = piece.read_to_end(&mut buffer).map(drop);
                    if buffer.is_empty() || !run(buffer.as_chunks().0) {
                        break;
                    }
                }
            });
            read.context("cannot read a temporary file").map(|()| fits)
        };
        let mut fault = None;
        let sizes = replay::search(self.floor, 2 * board.word_bytes(), most, |len| {
            // To go on as if all fitted is the quickest way out.
            fault.is_some()
                || fits(len)
                    .map_err(|error| fault = Some(error))
                    .unwrap_or(true)
        });
        fault.map_or(Ok(sizes), Err)
    }

    /// The answer, and its terms.
    pub(crate) fn answer(&self, sizes: Sizes, heap: Heap, board: &Board) -> Size {
        let (name, grain) = match heap {
            Heap::Firmware => ("FirmwareHeap", 2 * board.word_bytes()),
            Heap::Locked if sizes.largest_tried < SLABS.0 => ("LockedHeap", PAGE),
            Heap::Locked => ("LockedHeap", SLABS.1),
        };
        let grain = grain.max(self.largest_align);
        let start = match self.start.unwrap_or(0) % grain {
            0 => format!("at a multiple of {}", count(grain)),
            skew => format!(
                "{} past a multiple of {}, as the recorded one did",
                count(skew),
                count(grain)
            ),
        };
        Size {
            heap: name.into(),
            board: board.name.into(),
            smallest_bytes: sizes.smallest,
            safe_bytes: sizes.safe,
            step_bytes: sizes.step,
            largest_tried_bytes: sizes.largest_tried,
            replays: sizes.replays,
            start,
            refusals_met: self.refusals[0],
            refusals_left_out: self.refusals[1],
        }
    }
}
