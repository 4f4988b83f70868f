//! The loop that plays a script. Each allocator gets a copy of its own, with no indirect call in it.

use std::{
    alloc::GlobalAlloc,
    hint::black_box,
    mem::MaybeUninit,
    ops::Range,
    ptr,
    time::{Duration, Instant},
};

use crate::script::{Call, Op, Script};

/// An allocator that manages a region that it is given.
pub(crate) trait OverRegion: GlobalAlloc + Sized {
    /// Returns `None` if the region is too small to start with.
    ///
    /// # Safety
    /// The `len` bytes at `start` are the allocator's alone for as long as it is used.
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self>;
}

/// What to play, and how.
#[derive(Clone, Copy)]
pub(crate) struct Play<'a> {
    pub(crate) script: &'a Script,
    /// Ends the warm-up, and then the timed calls, once each has lasted this long.
    pub(crate) cap: Option<Duration>,
    /// Reads the clock around every call.
    pub(crate) each_call: bool,
}

/// A play in which every request was met.
pub(crate) struct Timing {
    /// The calls that were timed. If the cap ended the warm-up, they start where it stopped.
    pub(crate) calls: Range<usize>,
    pub(crate) elapsed: Duration,
    /// Each timed call's nanoseconds, under [`Play::each_call`].
    pub(crate) each_call: Vec<u32>,
    pub(crate) capped: bool,
}

/// A play that ended at a request that was refused.
pub(crate) struct NoRoom {
    pub(crate) calls_met: usize,
}

pub(crate) type Outcome = Result<Timing, NoRoom>;

/// An allocator with its type erased.
#[derive(Clone, Copy)]
pub(crate) struct Player {
    /// Plays on a new heap over the region.
    pub(crate) play: fn(&mut [MaybeUninit<u8>], Play) -> Outcome,
    pub(crate) struct_bytes: usize,
}

impl Player {
    pub(crate) const fn of<A: OverRegion>() -> Self {
        Self {
            play: play::<A>,
            struct_bytes: size_of::<A>(),
        }
    }
}

fn play<A: OverRegion>(region: &mut [MaybeUninit<u8>], play: Play) -> Outcome {
    // SAFETY: the region is borrowed until this function returns, which is the end of the heap.
    let heap = unsafe { A::over(region.as_mut_ptr().cast(), region.len()) };
    let heap = heap.ok_or(NoRoom { calls_met: 0 })?;
    play_on(&heap, play)
}

/// Plays on a heap that may have been used before. What the script leaves live stays so.
pub(crate) fn play_on<A: GlobalAlloc>(heap: &A, play: Play) -> Outcome {
    let Play { script, cap, .. } = play;
    let mut stage = Stage::new(heap, script);
    stage.advance(script.warm_up(), cap, None)?;

    let first = stage.next;
    let timed = script.ops().len() - script.warm_up();
    let mut each_call = play.each_call.then(|| vec![u32::MAX; timed]);
    let start = Instant::now();
    stage.advance(first + timed, cap, each_call.as_deref_mut())?;
    let elapsed = start.elapsed();

    let mut each_call = each_call.unwrap_or_default();
    each_call.truncate(stage.next - first);
    Ok(Timing {
        calls: first..stage.next,
        elapsed,
        each_call,
        capped: stage.next < script.ops().len(),
    })
}

/// Plays on a heap that will be used again, and frees what the script leaves live. It calls `ready`
/// after the warm-up, whatever came of that. Returns when the timed calls began and ended, or
/// `None` if a request was refused.
#[cfg(unix)]
pub(crate) fn play_and_clear<A: GlobalAlloc>(
    heap: &A,
    script: &Script,
    ready: impl FnOnce(),
) -> Option<Range<Instant>> {
    let mut stage = Stage::new(heap, script);
    let warm_up = stage.advance(script.warm_up(), None, None);
    ready();
    warm_up.ok()?;
    let start = Instant::now();
    stage.advance(script.ops().len(), None, None).ok()?;
    let end = Instant::now();
    for (&block, &layout) in stage.blocks.iter().zip(script.survivors()) {
        if let Some(layout) = layout {
            // SAFETY: the whole script was played, so by *In step* the slot holds this block.
            unsafe { heap.dealloc(block, layout) };
        }
    }
    Some(start..end)
}

/// # Invariants
/// - **In step**: `blocks` has the script's slots, and holds what `heap` returned for the calls
///   before `next`, all of which it met.
struct Stage<'a, A> {
    heap: &'a A,
    script: &'a Script,
    blocks: Vec<*mut u8>,
    next: usize,
}

impl<'a, A: GlobalAlloc> Stage<'a, A> {
    fn new(heap: &'a A, script: &'a Script) -> Self {
        Self {
            // As with a static, the compiler must not know what the heap holds.
            heap: black_box(heap),
            script,
            // Not null, so that these pages too are faulted in now.
            blocks: vec![ptr::dangling_mut(); script.slots()],
            next: 0,
        }
    }

    /// Plays up to call `end`, or for as long as `cap`.
    fn advance(
        &mut self,
        end: usize,
        cap: Option<Duration>,
        mut each_call: Option<&mut [u32]>,
    ) -> Result<(), NoRoom> {
        const CALLS_BETWEEN_LOOKS_AT_THE_CAP: usize = 256;

        let (first, start) = (self.next, Instant::now());
        while self.next < end && cap.is_none_or(|cap| start.elapsed() < cap) {
            let stop = cap.map_or(end, |_| end.min(self.next + CALLS_BETWEEN_LOOKS_AT_THE_CAP));
            match &mut each_call {
                Some(nanos) => self.run::<true>(stop, &mut nanos[self.next - first..])?,
                None => self.run::<false>(stop, &mut [])?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn run<const EACH_CALL: bool>(&mut self, end: usize, nanos: &mut [u32]) -> Result<(), NoRoom> {
        let (heap, blocks, first) = (self.heap, self.blocks.as_mut_slice(), self.next);
        for (index, &op) in self.script.ops()[first..end].iter().enumerate() {
            let start = EACH_CALL.then(Instant::now);
            // SAFETY: the script is *Well formed*, and by *In step* this is its next call.
            let met = unsafe { call(heap, blocks.get_unchecked_mut(op.slot as usize), op) };
            if let Some(start) = start {
                nanos[index] = start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX);
            }
            if !met {
                self.next = first + index;
                let calls_met = self.next;
                return Err(NoRoom { calls_met });
            }
        }
        self.next = end;
        Ok(())
    }
}

/// Makes one call, and says whether the heap met it.
///
/// # Safety
/// `op` asks for no empty block. Unless it allocates, `slot` holds a live block of `heap`'s that
/// has its layout.
#[inline(always)]
unsafe fn call<A: GlobalAlloc>(heap: &A, slot: &mut *mut u8, op: Op) -> bool {
    // SAFETY: the caller's promises are those that `GlobalAlloc` asks for.
    let block = unsafe {
        match op.call {
            Call::Allocate => heap.alloc(op.layout()),
            Call::Reallocate => heap.realloc(*slot, op.layout(), op.new_size as usize),
            Call::Deallocate => {
                heap.dealloc(*slot, op.layout());
                return true;
            }
        }
    };
    if block.is_null() {
        return false;
    }
    // Programs write to what they allocate, so a block that is cold in the cache has its price.
    // SAFETY: the block is live, and not empty.
    unsafe { block.write_volatile(1) };
    *slot = block;
    true
}
