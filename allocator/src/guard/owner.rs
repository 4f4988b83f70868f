//! How a `Tagged` heap names a block's owner to the checked heap under it, with only `GlobalAlloc`
//! between them.
//!
//! The tags put the name on offer in a table here, under the block's address, and resize the block
//! to the size that it has. The heap looks for an offer whenever that happens, and copies the name
//! to the header. Only a block's holder may resize it, so an offer is never taken for another's.
#![forbid(unsafe_code)]

use core::array;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use crate::base::*;

/// What is left of a header of whole granules.
pub(super) const OWNER_BYTES: usize = (3 * WORD + 20).next_multiple_of(GRANULE) - 3 * WORD;

/// Text, and then zeros. A stray write may have made it anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct OwnerName(pub(super) [u8; OWNER_BYTES]);

impl OwnerName {
    fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub(super) fn as_str(&self) -> &str {
        self.bytes()
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Write for OwnerName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = self.bytes().len();
        (self.0.iter_mut().skip(len).zip(text.bytes())).for_each(|(to, byte)| *to = byte);
        Ok(())
    }
}

impl fmt::Debug for OwnerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

struct Offer {
    /// A block's address; or [`VACANT`] or [`HELD`], where no block lies.
    block: AtomicUsize,
    name: [AtomicU8; OWNER_BYTES],
}

const VACANT: usize = 0;
const HELD: usize = 1;

static OFFERS: [Offer; if COMPACT { 4 } else { 256 }] = [const {
    Offer {
        block: AtomicUsize::new(VACANT),
        name: [const { AtomicU8::new(0) }; OWNER_BYTES],
    }
}; if COMPACT { 4 } else { 256 }];

/// Where an offer for the block at `addr` may be.
fn places(addr: usize) -> impl Iterator<Item = &'static Offer> {
    (0..OFFERS.len().min(16)).map(move |step| &OFFERS[(addr / GRANULE + step) % OFFERS.len()])
}

/// Offers `owner` while `resize` runs, and returns whether no heap took it. If all places are in
/// use, nothing happens, and the block goes without a name.
#[cfg(target_has_atomic = "ptr")]
pub(super) fn offer(addr: usize, owner: Option<impl fmt::Display>, resize: impl FnOnce()) -> bool {
    let mut name = OwnerName([0; OWNER_BYTES]);
    // Writing to a name never fails.
    let _ = owner.map(|owner| fmt::write(&mut name, format_args!("{owner}")));
    let hold = |it: &&Offer| (it.block.compare_exchange(VACANT, HELD, Acquire, Relaxed)).is_ok();
    places(addr).find(hold).is_some_and(|offer| {
        (offer.name.iter().zip(name.0)).for_each(|(to, byte)| to.store(byte, Relaxed));
        offer.block.store(addr, Release);
        let untaken = Withdraw(offer);
        resize();
        untaken.0.block.load(Relaxed) == addr
    })
}

/// Ends an offer, even if a misuse unwinds past it.
struct Withdraw(&'static Offer);

impl Drop for Withdraw {
    fn drop(&mut self) {
        self.0.block.store(VACANT, Release);
    }
}

/// The name that is on offer for the block at `addr`, if one is.
pub(super) fn take_offer(addr: usize) -> Option<OwnerName> {
    let offer = places(addr).find(|offer| offer.block.load(Acquire) == addr)?;
    offer.block.store(HELD, Relaxed);
    Some(OwnerName(array::from_fn(|at| offer.name[at].load(Relaxed))))
}
