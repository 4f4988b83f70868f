//! Calls to a heap's source: memory enters and leaves here, with no lock held.

use super::callouts::{Callee, call_out};
use super::{Shared, persist, with_owner};
use crate::base::*;
use crate::guard::SEALED;
use crate::heap::{Arena, Attempt, Effort, region_size_for};
use crate::memory::{Block, Order, Region, Spare, Unwiped, is_huge, with_size};
use crate::platform::{ChunkSource, Grant};

/// The least and the most that a heap would like to grow by. Between them, it grows by half.
const GROWTH: (usize, usize) = (256 << 10, 64 << 20);

/// The most that it would like in any case. A source may round that up, and it is still a chunk.
const LONGEST_WISH: usize = isize::MAX as usize - (64 << 20);

/// Runs `call`, unless the heap has no source, or this caller is inside it and may not enter twice.
fn enter<T>(heap: &impl Shared, call: impl FnOnce(&dyn ChunkSource) -> T) -> Option<T> {
    let source = heap.source()?;
    if source.is_reentrant() {
        return Some(call(source));
    }
    call_out(heap, (Callee::Source, source.caller()), || call(source))
}

/// Asks the source for enough to serve `order`, and runs `attempt` on what it gives, unless that
/// becomes the block's own chunk.
pub(super) fn grow<H: Shared, T: From<Unwiped>>(
    heap: &H,
    order: Order,
    mut attempt: impl Attempt<H::Advice, T>,
) -> Option<T> {
    let source = heap.source()?;
    let reserve = Layout::array::<usize>(source.reserve_bytes().div_ceil(WORD));
    let reserve = reserve.ok().filter(|reserve| reserve.size() > 0);
    let is_own = is_huge(order.layout) && source.takes_back();
    // A block with a chunk of its own has no neighbour to leave room for.
    let room = if is_own { order.room / 2 } else { order.room };
    let min_len = region_size_for(Order { room, ..order }.whole()?)?;
    let min_len = min_len.checked_add(reserve.map_or(Some(0), region_size_for)?)?;
    let (home, by_half) = (heap.home(), heap.with_home(|arena| arena.engine.size() / 2));
    let wanted_len = match by_half.clamp(GROWTH.0, GROWTH.1).max(min_len) {
        _ if is_own => min_len,
        // A chunk that stays for good should serve a somewhat longer block too.
        len if !source.takes_back() => {
            len.max(min_len.saturating_add(min_len / 2).min(LONGEST_WISH))
        }
        // Where there is one long block more will follow, and a part of one is of no use to them.
        len if min_len >= GROWTH.0 => len - len % min_len,
        len => len,
    };
    enter(heap, |source| {
        set_reserve(heap, None);
        let grant = source.grow(min_len, wanted_len);
        // SAFETY: this heap's source has just granted it.
        let region = grant.map(|grant| unsafe { Region::granted(grant, source.takes_back()) });
        // CPUs use a chunk's marks with no lock, so it can't slide.
        let region = region.map(|it| {
            if SEALED && H::ARENAS > 1 {
                it.apart()
            } else {
                it
            }
        });
        let is_own = is_own && grant.is_some_and(|it| it.bytes.len() / 2 < min_len);
        // The request is met under the same lock, so nobody else can take the room first. The
        // reserve comes before it, since it may spend what is left on a slab or a cache.
        let (reserve, tried) = heap.with_arena(home, |arena| {
            let cut_reserve =
                |it: &mut Arena<_>| reserve.and_then(|layout| it.allocate_exact(layout));
            // A block's own chunk has no run for the reserve, so it is ordinary if no other has one.
            let early = is_own.then(|| cut_reserve(arena)).flatten();
            let is_own = is_own && early.is_some() == reserve.is_some();
            let (own, region) = if is_own {
                (region, None)
            } else {
                (None, region)
            };
            let own = own.and_then(|region| arena.adopt(region, order.layout));
            let is_taken = region.is_some_and(|region| arena.engine.add(region).is_ok());
            let reserve = early.or_else(|| cut_reserve(arena));
            let tried = is_taken.then(|| attempt(arena, Effort::Untended));
            (reserve, own.map(|block| Ok(block.into())).or(tried))
        });
        if let (Some(grant), None, true) = (grant, &tried, source.takes_back()) {
            // SAFETY: the heap did not take the grant, so nothing uses it.
            unsafe { source.release(grant.bytes) };
        }
        set_reserve(heap, reserve);
        match tried? {
            Err(AllocError::Busy) => persist(heap, home, Effort::Untended, &mut attempt).ok(),
            result => result.ok(),
        }
    })?
}

/// Gives `block` the layout `new`, if it has a chunk of its own and the source can resize that.
/// One that grows gets half as much again, so that it need not come here at every step.
pub(super) fn remap<H: Shared>(heap: &H, block: &mut Block, new: Layout) -> Option<()> {
    let old = with_size(new, block.size()).filter(|&old| is_huge(old) && is_huge(new))?;
    let rooms = [new.size() / 4 * usize::from(new.size() > old.size()), 0];
    let len_with = |room| {
        region_size_for(
            Order {
                room,
                ..Order::new(new)
            }
            .whole()?,
        )
    };
    enter(heap, |source| {
        let disown = |index| Some((index, heap.with_arena(index, |it| it.disown(block))?));
        let (owner, chunk) = (0..H::ARENAS).find_map(disown)?;
        heap.forget_chunks();
        // SAFETY: the chunk is a whole grant, and its block is not in use. No page of it is idle.
        let resized = rooms.into_iter().find_map(|room| unsafe {
            source.resize(chunk, len_with(room).filter(|&len| len <= LONGEST_WISH)?)
        });
        let (bytes, layout) = resized.map_or((chunk, old), |bytes| (bytes, new));
        let grant = Grant::new(bytes.cast(), bytes.len());
        // SAFETY: by the source's contract, these bytes are now the grant.
        let region = unsafe { Region::granted(grant, true) };
        let has_moved = bytes.addr() != chunk.addr();
        heap.with_arena(owner, |arena| arena.own_again(region, layout, has_moved));
        has_moved.then(|| heap.count_allocation());
        // SAFETY: the offset in a page is the same, so the chunk's block lies as far into it as it
        // did, and has the old contents.
        *block =
            unsafe { Block::from_raw(bytes.cast().add(block.addr() - chunk.addr().get()), layout) };
        resized.map(drop)
    })?
}

/// Sets the block that is kept for the source's own requests, and frees the one that there was.
fn set_reserve(heap: &impl Shared, new: Option<Block>) {
    if let Some(old) = heap.with_state(|state| mem::replace(&mut state.reserve, new)) {
        with_owner(heap, old.addr(), |arena| arena.free_exact(old, false));
    }
}

/// Hands empty chunks back to the source, and returns the bytes of memory that go with them. A free
/// that is nested in the source leaves its chunk for the next one.
#[cold]
pub(crate) fn release_empty_chunks(heap: &impl Shared, spare: Spare) -> usize {
    // While a caller is inside the source, a request that interrupts it can't grow the heap.
    let is_due = |arena: &mut Arena<_>, spare| arena.engine.has_empty_chunk(spare).then_some(());
    if heap.source().is_none() || find_beyond(heap, spare, is_due).is_none() {
        return 0;
    }
    let released = enter(heap, |source| {
        let mut bytes = 0;
        let take = |arena: &mut Arena<_>, spare| arena.engine.take_empty_chunk(spare);
        while let Some((chunk, held)) = find_beyond(heap, spare, take) {
            heap.forget_chunks();
            // SAFETY: the heap has given up the chunk, which is all that this source granted there.
            unsafe { source.release(chunk) };
            bytes += held;
        }
        bytes
    });
    released.unwrap_or(0)
}

/// Locks each arena in turn until `f` gives a value. Only the first that has an empty chunk may keep
/// a `spare`.
fn find_beyond<H: Shared, T>(
    heap: &H,
    mut spare: Spare,
    f: impl Fn(&mut Arena<H::Advice>, Spare) -> Option<T>,
) -> Option<T> {
    heap.find_in_arenas(|arena| {
        let found = f(arena, spare);
        if H::ARENAS > 1 && arena.engine.has_empty_chunk(Spare::Release) {
            spare = Spare::Release;
        }
        found
    })
}
