//! The frame allocator against a shadow that keeps plain sets of ranges.
//!
//! After each step, a run is aligned, below its limit and was free; a request fails only if nothing
//! fits; an error is the right one and changes nothing; a frame comes from the highest zone, and breaks
//! a 2 MiB or 1 GiB frame only if it must; the statistics are exact; and `check()` passes.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ops::Range;

use runheap::frames::{FrameError, FrameMap, Request, SharedFrames, map_bytes};

const FRAME: u64 = 4096;
const LARGE: u64 = 2 << 20;
const HUGE: u64 = 1 << 30;
/// Where ranges start near, which has them meet each other, and cross each border.
const PLACES: [u64; 6] = [
    0,
    30 << 20,
    3 << 30,
    (4 << 30) - LARGE,
    5 << 40,
    u64::MAX - (2 << 30),
];

/// Ranges of bytes, no two of which touch.
#[derive(Clone, Default)]
struct Set(BTreeMap<u64, u64>);

impl Set {
    fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    fn within(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let near = self.0.range(..range.end).rev();
        let parts = near.map(|(&start, &end)| start.max(range.start)..end.min(range.end));
        parts.take_while(|part| !part.is_empty()).collect()
    }

    fn holds(&self, range: &Range<u64>) -> bool {
        self.within(range).first() == Some(range)
    }

    fn remove(&mut self, range: &Range<u64>) {
        for part in self.within(range) {
            let (&start, &end) = self.0.range(..=part.start).next_back().unwrap();
            self.0.remove(&start);
            let kept = [(start, part.start), (part.end, end)];
            self.0.extend(kept.into_iter().filter(|it| it.0 < it.1));
        }
    }

    fn insert(&mut self, range: &Range<u64>) {
        self.remove(range);
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        let before = self.0.range(..range.start).next_back();
        let start = before
            .filter(|it| *it.1 == range.start)
            .map_or(range.start, |it| *it.0);
        self.0.extend((start < end).then_some((start, end)));
    }

    /// The aligned units of `size` that it has all of.
    fn units(&self, size: u64) -> Self {
        let inner = |it: Range<u64>| {
            Some((
                it.start.checked_next_multiple_of(size)?,
                it.end / size * size,
            ))
        };
        Self(
            self.ranges()
                .filter_map(inner)
                .filter(|it| it.0 < it.1)
                .collect(),
        )
    }

    fn less(mut self, other: &Self) -> Self {
        other.ranges().for_each(|range| self.remove(&range));
        self
    }

    fn bytes(&self) -> u64 {
        self.ranges().map(|it| it.end - it.start).sum()
    }

    fn has_room(&self, bytes: u64, align: u64, within: Range<u64>) -> bool {
        self.within(&within).into_iter().any(|it| {
            let start = it.start.checked_next_multiple_of(align);
            start.is_some_and(|start| it.end.saturating_sub(start) >= bytes)
        })
    }
}

/// Either kind of allocator.
enum Subject<'a> {
    Alone(Box<FrameMap<'a>>),
    Shared(Box<SharedFrames<'a>>),
}

macro_rules! call {
    ($subject:expr, $($call:tt)*) => {
        match &mut $subject {
            Subject::Alone(it) => it.$($call)*,
            Subject::Shared(it) => it.$($call)*,
        }
    };
}

thread_local!(static CPU: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

struct Trial<'a, C> {
    subject: Subject<'a>,
    /// Gives a number below its argument.
    choose: C,
    cpus: u64,
    added: Set,
    free: Set,
    live: Vec<Range<u64>>,
}

/// Runs so many `steps`, with each choice made by `below`, which gives a number below its argument.
pub fn run(steps: usize, mut below: impl FnMut(u64) -> u64) {
    let mut memories = [map_bytes(HUGE, 4), map_bytes(8 * HUGE, 24)].map(Box::new_uninit_slice);
    let [first, second]: &mut [Box<[MaybeUninit<u8>]>; 2] = &mut memories;
    let (map, cpus) = (FrameMap::new(first), [0, 0, 1, 20][below(4) as usize]);
    let subject = if cpus == 0 {
        Subject::Alone(map.into())
    } else {
        let shared = Box::new(SharedFrames::new(|| CPU.get()));
        shared.init(map).unwrap();
        Subject::Shared(shared)
    };
    let mut trial = Trial {
        subject,
        choose: below,
        cpus,
        added: Set::default(),
        free: Set::default(),
        live: Vec::new(),
    };
    let mut second = Some(second);
    for step in 0..steps {
        CPU.set(trial.below(cpus.max(1)) as usize);
        let outcome = match trial.below(if step < 3 { 1 } else { 100 }) {
            0 => trial.add(),
            1 => trial.reserve(),
            other => {
                match other {
                    2..5 => trial.allocate_at(),
                    5..10 => trial.free_any(),
                    10..50 => trial.free_live(),
                    _ => trial.allocate(),
                }
                Ok(())
            }
        };
        if outcome == Err(FrameError::MapFull)
            && let Some(memory) = second.take()
        {
            call!(trial.subject, move_to(memory)).unwrap();
        }
        trial.audit();
    }
}

impl<C: FnMut(u64) -> u64> Trial<'_, C> {
    fn below(&mut self, bound: u64) -> u64 {
        (self.choose)(bound)
    }

    /// A number of at most so many bits, each length as likely as the next.
    fn sized(&mut self, bits: u64) -> u64 {
        let bits = self.below(bits + 1);
        self.below(1 << bits)
    }

    /// An address at or near the edge of something.
    fn address(&mut self) -> u64 {
        let edges = self.added.ranges().chain(self.free.ranges().take(20));
        let edges: Vec<_> = edges
            .flat_map(|it| [it.start, it.end])
            .chain(PLACES)
            .collect();
        let (edge, step) = (
            edges[self.below(edges.len() as u64) as usize],
            self.sized(27),
        );
        match self.below(3) {
            0 => edge,
            1 => edge.saturating_add(step),
            _ => edge.saturating_sub(step),
        }
    }

    fn add(&mut self) -> Result<(), FrameError> {
        let (start, bytes) = (self.address(), self.below(4));
        let bytes = [
            self.sized(16),
            self.sized(28),
            self.below(1 << 27),
            self.below(3 * HUGE),
        ][bytes as usize];
        let range = start..start.saturating_add(bytes);
        // SAFETY: nothing touches these frames.
        let outcome = unsafe { call!(self.subject, add(range.clone())) };
        outcome.inspect_err(|error| assert_eq!(*error, FrameError::MapFull))?;
        let had = self.added.units(FRAME);
        self.added.insert(&range);
        (self.added.units(FRAME).less(&had).ranges()).for_each(|new| self.free.insert(&new));
        Ok(())
    }

    fn reserve(&mut self) -> Result<(), FrameError> {
        let start = self.address();
        let range = start..start.saturating_add(self.sized(27));
        let outcome = call!(self.subject, reserve(range.clone()));
        if range.is_empty() {
            return outcome.inspect_err(|error| panic!("{error}"));
        }
        let end = range
            .end
            .checked_next_multiple_of(FRAME)
            .unwrap_or(u64::MAX);
        let touched = start / FRAME * FRAME..end;
        let is_used = !self
            .added
            .units(FRAME)
            .less(&self.free)
            .within(&touched)
            .is_empty();
        assert_eq!(outcome == Err(FrameError::InUse), is_used);
        outcome?;
        self.added.remove(&range);
        self.free.remove(&touched);
        Ok(())
    }

    /// A count, and the bytes of that many frames, if there is no fault in that or their address.
    fn frames(&mut self) -> (u64, u64, Result<Range<u64>, FrameError>) {
        let (address, count) = (self.address(), self.sized(15));
        let address = if self.below(20) == 0 {
            address
        } else {
            address / FRAME * FRAME
        };
        let range = address.checked_add(count * FRAME).map(|end| address..end);
        let range = match count == 0 || !address.is_multiple_of(FRAME) {
            true => Err(FrameError::Malformed),
            false => range
                .filter(|it| self.added.holds(it))
                .ok_or(FrameError::NotOwned),
        };
        (address, count, range)
    }

    fn allocate_at(&mut self) {
        let (address, count, range) = self.frames();
        let range =
            range.and_then(|it| self.free.holds(&it).then_some(it).ok_or(FrameError::InUse));
        assert_eq!(
            call!(self.subject, allocate_at(address, count)),
            range.clone().map(drop)
        );
        if let Ok(range) = range {
            self.free.remove(&range);
            self.live.push(range);
        }
    }

    fn free_any(&mut self) {
        let (address, count, range) = self.frames();
        self.free_as(address, count, range);
    }

    /// Frees a run, or its upper part. Some of it may have been freed by `free_any`.
    fn free_live(&mut self) {
        if self.live.is_empty() {
            return;
        }
        let at = self.below(self.live.len() as u64) as usize;
        let mut range = self.live.swap_remove(at);
        let kept = self.below(4) / 3 * self.below((range.end - range.start) / FRAME) * FRAME;
        self.live
            .extend((kept > 0).then_some(range.start..range.start + kept));
        range.start += kept;
        let owned = self.added.holds(&range).then_some(range.clone());
        let count = (range.end - range.start) / FRAME;
        self.free_as(range.start, count, owned.ok_or(FrameError::NotOwned));
    }

    fn free_as(&mut self, address: u64, count: u64, range: Result<Range<u64>, FrameError>) {
        let is_used = |it: &Range<u64>| self.free.within(it).is_empty();
        let range = range.and_then(|it| is_used(&it).then_some(it).ok_or(FrameError::AlreadyFree));
        // SAFETY: nothing touches these frames.
        let outcome = unsafe { call!(self.subject, free(address, count)) };
        assert_eq!(outcome, range.clone().map(drop));
        range.iter().for_each(|range| self.free.insert(range));
    }

    fn allocate(&mut self) {
        let (bytes, align) = match self.below(10) {
            0..3 => (FRAME, FRAME),
            3..6 => [FRAME << self.below(10); 2].into(),
            6 => [[LARGE, LARGE, HUGE][self.below(3) as usize]; 2].into(),
            7 => (FRAME * (1 + self.sized(19)), FRAME << self.sized(5).min(20)),
            _ => (FRAME * (1 + self.sized(9)), FRAME << self.sized(3)),
        };
        let mut request = Request::bytes(bytes).aligned(align);
        let limit = (self.below(6) == 0).then(|| self.address());
        request = limit.map_or(request, |limit| request.below(limit));

        let fits = self
            .free
            .has_room(bytes, align, 0..limit.unwrap_or(u64::MAX));
        let outcome = call!(self.subject, allocate(request));
        assert_eq!(
            outcome.err(),
            (!fits).then_some(FrameError::NoRoom),
            "{request:?}"
        );
        let Ok(address) = outcome else { return };
        let range = address..address + bytes;
        assert!(
            self.free.holds(&range) && address.is_multiple_of(align),
            "{request:?}"
        );
        assert!(limit.is_none_or(|limit| range.end <= limit));
        // What is freed in one CPU's section is no news to the others.
        if bytes == align && bytes <= LARGE && limit.is_none() && self.cpus <= 1 {
            self.judge_place(&range);
        }
        self.free.remove(&range);
        self.live.push(range);
    }

    fn judge_place(&self, range: &Range<u64>) {
        let bytes = range.end - range.start;
        let borders = [0, LARGE, 16 << 20, 32 << 20, 4 << 30, u64::MAX];
        let zone = borders.windows(2).map(|it| it[0]..it[1]);
        let zone = zone
            .into_iter()
            .find(|it| it.contains(&range.start))
            .unwrap();
        assert!(
            !self.free.has_room(bytes, bytes, zone.end..u64::MAX),
            "{range:x?} is low"
        );
        for size in [LARGE, HUGE].into_iter().filter(|&it| it > bytes) {
            let whole = self.free.units(size);
            let had_other = self
                .free
                .clone()
                .less(&whole)
                .has_room(bytes, bytes, zone.clone());
            assert!(
                !(whole.holds(range) && had_other),
                "{range:x?} broke {size:#x} bytes"
            );
        }
    }

    fn audit(&mut self) {
        assert_eq!(call!(self.subject, check()), Ok(()));
        let stats = call!(self.subject, stats());
        let owned = self.added.units(FRAME);
        assert_eq!(stats.total_frames * FRAME, owned.bytes());
        assert_eq!(
            stats.end_address,
            owned.ranges().last().map_or(0, |it| it.end)
        );
        assert_eq!(stats.free_frames * FRAME, self.free.bytes());
        assert_eq!(
            stats.free_large_frames * LARGE,
            self.free.units(LARGE).bytes()
        );
        assert_eq!(stats.free_huge_frames * HUGE, self.free.units(HUGE).bytes());
    }
}
