//! With checks, a slab's header is vetted before it is used, as the directory is.
//!
//! Both lie among the users' blocks. The page map does not, and says where every slab is, so it is the
//! judge of a link. A heap that finds damage gives up all its slabs: their blocks in use become plain
//! runs where they lie, and the rest leaks.

use super::Engine;
use super::audit::flagged;
use super::slab::{Link, Slab};
use crate::base::*;
use crate::guard::{Guard, Hooks, SEALED};
use crate::memory::chunk::Page;
use crate::memory::pages::Advice;

impl<A: Advice> Engine<A> {
    /// The slab whose header is at `addr`, which may be any.
    #[inline]
    fn slab_from(&self, addr: usize) -> Option<Slab> {
        flagged(self.chunks.find(addr)?, addr).filter(|slab| slab.addr() == addr)
    }

    /// Whether `link`, which can be read, is null, or leads to a slab that leads back.
    #[inline]
    fn leads_well(&self, link: *mut Link) -> bool {
        // SAFETY: the callers' links are a list's head, or in a slab's header.
        let next = unsafe { link.read() };
        next.is_none_or(|next| {
            self.slab_from(next.addr())
                .is_some_and(|it| it.back() == link)
        })
    }

    /// Whether the links of a slab that should be in a list say that it is.
    #[inline]
    fn is_listed(&self, slab: Slab) -> bool {
        let back = slab.back();
        let first = self.list(SizeClass::at(0)).map_or(0, |first| first.addr());
        let is_head = back.is_aligned() && back.addr().wrapping_sub(first) <= SMALL_CLASSES * WORD;
        // SAFETY: it is a list's head, or the link in a slab's header.
        (is_head || self.slab_from(back.addr()).is_some())
            && unsafe { back.read() } == Some(slab)
            && self.leads_well(slab.next_link())
    }

    /// Whether a slab may be linked in at the head `list`, or its first be followed.
    #[inline(always)]
    pub(super) fn vet_list(&mut self, list: *mut Link) -> bool {
        !SEALED || self.leads_well(list) || self.abandon_slabs(list.addr())
    }

    /// Whether the counts of `slab` may be used, and it passes `test`.
    #[inline(always)]
    pub(super) fn vet_slab(&mut self, slab: Slab, test: impl FnOnce(&Self) -> bool) -> bool {
        !SEALED || slab.is_counted() && test(self) || self.abandon_slabs(slab.addr())
    }

    /// The same, and it may be taken out of any list, with all its bits read.
    #[inline(always)]
    pub(super) fn vet_whole(&mut self, slab: Slab) -> bool {
        self.vet_slab(slab, |it| {
            slab.is_sealed() && (slab.free() == 0 || it.is_listed(slab))
        })
    }

    /// The same, and up to `count` blocks of `class` may be taken from it, the last too.
    #[inline(always)]
    pub(super) fn vet_source(&mut self, slab: Slab, class: SizeClass, count: usize) -> bool {
        self.vet_slab(slab, |it| {
            let is_ours = slab.block_len() == class.exact_len() && slab.free() > 0;
            is_ours && slab.is_sealed() && (count < slab.free() || it.is_listed(slab))
        })
    }

    /// Returns false.
    #[cold]
    fn abandon_slabs(&mut self, damage: usize) -> bool {
        if let Err(finding) = Guard::vet_links(|| Err(damage)) {
            self.guard.note(finding);
        }
        self.directory = None;
        for chunk in self.chunks.iter() {
            // SAFETY: the pages are ready, and the view ends here.
            let pages = unsafe { chunk.pages(chunk.ready_pages()) };
            pages.iter_mut().for_each(|page| page.remove(Page::SLAB));
        }
        false
    }
}
