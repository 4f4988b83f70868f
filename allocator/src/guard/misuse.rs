//! What is reported, and to whom.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::CHECKED;
use super::owner::OwnerName;
use crate::base::*;

/// What was done to the heap.
///
/// The first four kinds are found by the call that is given the pointer. `hardened` finds the first three
/// and the last two; the rest need `checked`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MisuseKind {
    /// A block that was already free was freed or reallocated.
    DoubleFree,
    /// The pointer is not into memory that this heap has handed out.
    ForeignPointer,
    /// The pointer is into a block, but not to its start.
    InteriorPointer,
    /// The size or the alignment is not the block's own.
    WrongLayout,
    /// Bytes past the end of a block were changed. It is found when the block is freed or reallocated.
    WritePastEnd,
    /// Bytes just before a block were changed, and not from the block below it. It is found likewise.
    WriteBeforeStart,
    /// A block was changed after it was freed. It is found when the block leaves quarantine, or sooner:
    /// each request reads the start of the block freed last, and a piece of the others in turn.
    WriteAfterFree,
    /// The links or the length that free memory holds, or a cache or a slab, were changed. It is found
    /// before they are used.
    BrokenFreeList,
    /// C's pointer does not follow a length that `malloc` wrote: it was freed, is not a block's, or the
    /// length was changed. `checked` says which.
    UnknownBlock,
}

/// One misuse of a heap, as its [handler](set_misuse_handler) gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misuse {
    /// What was done.
    pub kind: MisuseKind,
    /// The pointer that was passed, the first byte that was changed, or the damaged free memory.
    pub address: usize,
    /// The address of the block concerned, and its true layout, if they are still known.
    pub block: Option<(usize, Layout)>,
    /// For a [`WrongLayout`](MisuseKind::WrongLayout), the layout that was passed.
    pub given: Option<Layout>,
    pub(super) owner: Option<OwnerName>,
}

impl Misuse {
    /// The origin and the kind in the block's tag, as `net/packet`, if it has a tag. A long name is
    /// cut short.
    pub fn owner(&self) -> Option<&str> {
        let name = self.owner.as_ref().map(OwnerName::as_str);
        name.filter(|name| !name.is_empty())
    }

    pub(super) fn at(kind: MisuseKind, address: usize) -> Self {
        Self {
            kind,
            address,
            block: None,
            given: None,
            owner: None,
        }
    }
}

impl fmt::Display for MisuseKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DoubleFree => "double free",
            Self::ForeignPointer => "foreign pointer",
            Self::InteriorPointer => "interior pointer",
            Self::WrongLayout => "wrong layout",
            Self::WritePastEnd => "write past the end",
            Self::WriteBeforeStart => "write before the start",
            Self::WriteAfterFree => "write after free",
            Self::BrokenFreeList => "broken free list",
            Self::UnknownBlock => "free of an unknown block",
        })
    }
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:#x}", self.kind, self.address)?;
        if let Some(given) = self.given {
            let (size, align) = (given.size(), given.align());
            write!(f, ", passed as {size} bytes aligned to {align}")?;
        }
        if let Some((start, layout)) = self.block {
            let (size, align) = (layout.size(), layout.align());
            write!(
                f,
                "; the block at {start:#x} has {size} bytes aligned to {align}"
            )?;
        }
        self.owner()
            .map_or(Ok(()), |owner| write!(f, ", and its owner is {owner:?}"))
    }
}

impl core::error::Error for Misuse {}

/// Called with each misuse, and with no lock of the heap's held. It may use the heap. Without the feature
/// `checked`, a panic in it aborts the program.
pub type MisuseHandler = fn(&Misuse);

/// A [`MisuseHandler`], or null.
static HANDLER: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Sets what every heap calls when it finds a misuse. With `None`, the default, that is
/// [`abort_on_misuse`], or under the feature `checked` a panic that can unwind.
///
/// If the handler returns, the heap goes on. A block that was misused stays as it is, and a broken
/// list of free runs has been rebuilt.
pub fn set_misuse_handler(handler: Option<MisuseHandler>) {
    let handler = handler.map_or(ptr::null_mut(), |handler| handler as *mut ());
    HANDLER.store(handler, Release);
}

/// A [`MisuseHandler`] that panics with the misuse, and aborts the program in place of unwinding. Rust
/// does not allow a `#[global_allocator]` to unwind.
///
/// On a microcontroller the message has only the kind, as code that formats would take KiB of flash.
pub fn abort_on_misuse(misuse: &Misuse) {
    extern "C" fn abort(misuse: &Misuse) {
        match misuse.kind {
            _ if !COMPACT || CHECKED => panic!("heap misuse: {misuse}"),
            MisuseKind::DoubleFree => panic!("heap misuse: double free"),
            MisuseKind::BrokenFreeList => panic!("heap misuse: broken free list"),
            _ => panic!("heap misuse: bad pointer"),
        }
    }
    abort(misuse);
}

/// Calls the handler. No lock may be held.
#[cold]
#[inline(never)]
pub(super) fn handle(misuse: impl Into<Misuse>) {
    let (misuse, handler) = (&misuse.into(), HANDLER.load(Acquire));
    assert!(!(CHECKED && handler.is_null()), "heap misuse: {misuse}");
    if handler.is_null() {
        return abort_on_misuse(misuse);
    }
    // SAFETY: only `set_misuse_handler` stores a pointer that is not null, and it is a handler.
    let handler = unsafe { mem::transmute::<*mut (), MisuseHandler>(handler) };
    if CHECKED {
        return handler(misuse);
    }
    /// A build that ships must not unwind out of its allocator, so this ABI aborts.
    extern "C" fn call(handler: &MisuseHandler, misuse: &Misuse) {
        handler(misuse);
    }
    call(&handler, misuse);
}
