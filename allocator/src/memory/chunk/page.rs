//! The entries of a page map.
#![forbid(unsafe_code)]

bitflags::bitflags! {
    /// What is known about one page.
    ///
    /// A page is *idle* when it lies wholly inside a free run, clear of the run's ends. Only an
    /// idle page is dirty or volatile, and one that is neither is clean.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[repr(transparent)]
    pub(crate) struct Page: u8 {
        /// The page is part of a slab.
        const SLAB = 1 << 0;
        /// The page has been used, and still has its memory.
        const DIRTY = 1 << 1;
        /// The platform may take the page's memory. The heap must not touch it.
        const VOLATILE = 1 << 2;
        /// The page holds only zeros. This is stale once the page is no longer idle.
        const ZERO = 1 << 3;
        /// The page was already dirty when decay last passed it.
        const AGED = 1 << 4;
        /// The block that begins on this page and goes on past it is padded to its class.
        const PADDED = 1 << 5;
    }
}

/// How many of the first `pages` have exactly the flags `wanted` among those in `mask`.
pub(crate) fn leading(pages: &[Page], mask: Page, wanted: Page) -> usize {
    let differs = |page: &Page| (page.bits() & mask.bits()) ^ wanted.bits();
    // A group with no early exit compiles to a few wide operations.
    let (groups, _) = pages.as_chunks::<16>();
    let whole = groups
        .iter()
        .take_while(|group| group.iter().fold(0, |any, page| any | differs(page)) == 0)
        .count()
        * 16;
    let rest = pages.iter().skip(whole);
    whole + rest.take_while(|page| differs(page) == 0).count()
}

/// How many of `pages` have `flag`.
pub(crate) fn count(pages: &[Page], flag: Page) -> usize {
    // Sums that fit a byte compile to far fewer wide operations.
    let sum = |group: &[Page]| {
        group.iter().fold(0u8, |sum, page| {
            sum.wrapping_add(page.contains(flag).into())
        })
    };
    pages.chunks(224).map(|group| usize::from(sum(group))).sum()
}
