//! Long blocks in a shared heap, whose maps and pages are dealt with a piece for each hold.
#![forbid(unsafe_code)]

use super::source::{grow, remap};
use super::{Shared, make_room, persist, report_findings, with_owner};
use crate::base::*;
use crate::guard::STEPWISE;
use crate::heap::{Arena, Effort, Second};
use crate::memory::{Block, Order, Sealed as _, Unwiped, with_size};

/// Whether a block of `size`, or one that may lie that far into a run, comes here.
#[inline(always)]
pub(crate) fn is_long(size: usize) -> bool {
    STEPWISE && size > PIECE
}

/// Allocates for `order`, and makes room for it if it `insists`.
#[cold]
pub(crate) fn allocate_long<H: Shared>(heap: &H, order: Order, insists: bool) -> Tried<Block> {
    let mut attempt = |arena: &mut Arena<H::Advice>, effort| arena.begin(order, effort);
    let first = match persist(heap, heap.home(), Effort::Usual, &mut attempt) {
        Err(error) if insists => make_room(heap, order.layout, error, attempt),
        first => first,
    }?;
    let first = if order.is_zeroed {
        first.wipe()
    } else {
        first.into()
    };
    complete(heap, first, order, insists)
}

/// Allocates a block that has room to grow, from any arena or else from the source.
#[cold]
pub(crate) fn allocate_with_room<H: Shared>(heap: &H, order: Order) -> Option<Block> {
    heap.with_home(|arena| arena.policy().allows(order))
        .then_some(())?;
    let mut attempt = |arena: &mut Arena<H::Advice>, effort| arena.begin(order, effort);
    let mut first = Err(AllocError::NoRoom);
    for index in (heap.home()..).take(H::ARENAS) {
        if matches!(first, Err(AllocError::NoRoom)) {
            first = persist(heap, index % H::ARENAS, Effort::Usual, &mut attempt);
        }
    }
    // A platform that is short of pages is not helped by more chunks.
    let first = match first {
        Err(AllocError::NoRoom) => grow(heap, order, attempt),
        first => first.ok(),
    };
    report_findings(heap);
    complete(heap, first?.into(), order, false).ok()
}

/// Grows the first piece of `order` to its whole length, and counts it.
///
/// That fails if the platform refuses pages, or another long block has taken the room. The order is
/// then placed again, to be cut at once.
fn complete<H: Shared>(heap: &H, mut block: Block, order: Order, insists: bool) -> Tried<Block> {
    let new = order.layout;
    while STEPWISE && H::Advice::IS_TAKEN && block.size() < new.size() {
        let grown = with_owner(heap, block.addr(), |arena| match order.is_zeroed {
            true => arena.grow_a_zeroed_piece(block, new),
            false if arena.grow_a_piece(&mut block, new) => Ok(Unwiped::whole(block)),
            false => Err(Some(block)),
        });
        block = match grown.unwrap_or(Err(None)) {
            Ok(grown) if order.is_zeroed => grown.wipe(),
            Ok(grown) => grown.into(),
            Err(pieces) => {
                if let Some(pieces) = pieces.map(|pieces| trim(heap, pieces)) {
                    with_owner(heap, pieces.addr(), |arena| arena.retract(pieces));
                }
                let in_pieces = false;
                return allocate_long(heap, Order { in_pieces, ..order }, insists);
            }
        };
    }
    heap.count_allocation();
    Ok(block)
}

/// Frees all but a piece of `block`, in a heap that has pages to account for.
#[inline(always)]
pub(crate) fn trim<H: Shared>(heap: &H, mut block: Block) -> Block {
    if H::Advice::IS_TAKEN && is_long(block.size()) {
        // What is left is too long for a CPU, which would take it to be as long as its class.
        trim_pieces(heap, &mut block, THRIFTY_MAX);
    }
    block
}

/// Frees pieces from the top of `block` for as long as it has more than one above `size`.
#[cold]
fn trim_pieces<H: Shared>(heap: &H, block: &mut Block, size: usize) {
    let addr = block.addr();
    while H::Advice::IS_TAKEN
        && with_owner(heap, addr, |it| it.shrink_a_piece(block, size)) == Some(true)
    {}
}

/// [`Arena::resize`] for a block that is long, or is to be. If it has a chunk of its own, it may
/// move with that.
#[cold]
pub(crate) fn resize_long<H: Shared>(
    heap: &H,
    block: &mut Block,
    new: Layout,
    insist: bool,
) -> bool {
    let (addr, old) = (block.addr(), with_size(new, block.size()).unwrap_or(new));
    let mut in_owner = |f: &dyn Fn(&mut Arena<H::Advice>, &mut Block) -> bool| {
        with_owner(heap, addr, |arena| f(arena, block)) == Some(true)
    };
    while in_owner(&|arena, block| arena.prepare_to_grow(block, new)) {}
    let is_far = H::Advice::IS_TAKEN && new.size().saturating_sub(old.size()) > PIECE;
    let target = match is_far && in_owner(&|arena, block| arena.keep_room(block, new)) {
        true => {
            while in_owner(&|arena, it| it.size() < new.size() && arena.grow_a_piece(it, new)) {}
            // If it has stopped short, it gives up what it has gained.
            if block.size() == new.size() { new } else { old }
        }
        false => new,
    };
    trim_pieces(heap, block, target.size());
    let resize = |arena: &mut Arena<_>| arena.resize(block, target, insist);
    let is_resized = with_owner(heap, addr, resize) == Some(Some(true)) && target == new;
    // If the heap was replaced meanwhile, a block that has lost pieces just stays too long.
    is_resized || block.size() < old.size() || remap(heap, block, new).is_some()
}

/// [`Access::regrow`](crate::heap::Access::regrow).
#[cold]
pub(crate) fn regrow<H: Shared>(
    heap: &H,
    block: &mut Block,
    new: Layout,
    error: AllocError,
) -> Tried<Option<Block>> {
    // Other threads' frees may purge the pages again, so the steps of getting them are counted.
    let mut claims = 2 * (new.size() / PIECE + 2);
    let attempt = |arena: &mut Arena<H::Advice>, effort| {
        if effort == Effort::Utmost && claims > 0 && arena.claim_to_grow(block, new) {
            claims -= 1;
            return Err(AllocError::Busy);
        }
        arena.regrow(block, new, effort)
    };
    let second = make_room(heap, new, error, attempt)?;
    match second {
        Second::Fresh(first) => return complete(heap, first, Order::new(new), true).map(Some),
        Second::Widened(contents) if !COMPACT => {
            heap.count_allocation();
            block.move_down(contents);
            while with_owner(heap, block.addr(), |arena| arena.narrow(block, new)) == Some(true) {}
        }
        Second::Widened(_) | Second::Same => {}
    }
    Ok(None)
}
