//! A hostile platform: it scrambles volatile pages, makes a touch of one fault, refuses at random,
//! and holds the heap to the contract of `PageAdvice`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use runheap::{Contents, PageAdvice, Refused};

use crate::{host, noise};

const HASTY_PAGES: usize = 16;

/// How a platform behaves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Temper {
    /// Of 100 calls of `make_volatile`, how many fail.
    pub refuse_purge_percent: u32,
    /// Of 100 calls of `make_non_volatile`, how many fail.
    pub refuse_refault_percent: u32,
    /// Of 100 stretches that come back, how many are zero.
    pub zero_percent: u32,
    /// Whether a read of a volatile page faults, where the host can arrange it. A write is caught
    /// either way, when the page comes back.
    pub protect: bool,
}

/// What a platform has been asked, in calls and in its own pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Calls of either kind, refused or not.
    pub calls: u64,
    /// Calls that were refused.
    pub refusals: u64,
    /// Pages that were made volatile.
    pub purged_pages: u64,
    /// Pages that were taken back.
    pub refaulted_pages: u64,
    /// Pages that are volatile now.
    pub volatile_pages: usize,
}

struct State {
    temper: Temper,
    rng: Rng,
    /// The start of each region that the platform governs, and its length.
    regions: Vec<NonNull<[u8]>>,
    volatile: BTreeSet<usize>,
    tally: Tally,
}

// SAFETY: the pointers are used only under the lock, and only on pages that the heap has given up.
unsafe impl Send for State {}

/// A handle on a platform. Its clones are the same platform.
#[derive(Clone)]
pub struct Platform {
    page_size: usize,
    is_hasty: bool,
    state: Arc<Mutex<State>>,
}

fn addresses(bytes: NonNull<[u8]>) -> Range<usize> {
    bytes.addr().get()..bytes.addr().get() + bytes.len()
}

impl Platform {
    /// A platform that governs no region yet. `seed` decides which calls it refuses.
    pub fn new(page_size: usize, temper: Temper, seed: u64) -> Self {
        let state = State {
            temper,
            rng: Rng::with_seed(seed),
            regions: Vec::new(),
            volatile: BTreeSet::new(),
            tally: Tally::default(),
        };
        Self {
            page_size,
            is_hasty: false,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// The same, before it is used, but it scrambles only one page in 16, and zeroes no
    /// longer stretch than that. It leans on [`protect`](Temper::protect) for the others.
    pub fn hasty(self) -> Self {
        assert!(self.state().temper.protect);
        Self {
            is_hasty: true,
            ..self
        }
    }

    fn scrambles(&self, page: *mut u8) -> bool {
        !self.is_hasty || (page.addr() / self.page_size).is_multiple_of(HASTY_PAGES)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Changes how often the two calls fail.
    pub fn refuse(&self, purge_percent: u32, refault_percent: u32) {
        let temper = &mut self.state().temper;
        (temper.refuse_purge_percent, temper.refuse_refault_percent) =
            (purge_percent, refault_percent);
    }

    /// What it has been asked so far.
    pub fn tally(&self) -> Tally {
        let state = self.state();
        Tally {
            volatile_pages: state.volatile.len(),
            ..state.tally
        }
    }

    /// Lets the heap give advice on a region, or on more of one.
    pub fn govern(&self, start: *mut u8, len: usize) {
        let regions = &mut self.state().regions;
        regions.retain(|region| region.addr().get() != start.addr());
        regions.push(NonNull::slice_from_raw_parts(
            NonNull::new(start).unwrap(),
            len,
        ));
    }

    /// Takes a region from the heap, and makes all of it usable.
    pub fn release(&self, start: *mut u8) {
        let mut state = self.state();
        let index = state
            .regions
            .iter()
            .position(|region| region.addr().get() == start.addr());
        let region = state
            .regions
            .swap_remove(index.expect("the region is not governed"));
        let pages: Vec<usize> = state.volatile.range(addresses(region)).copied().collect();
        if let (Some(&first), Some(&last)) = (pages.first(), pages.last()) {
            self.set_access(
                &state,
                start.with_addr(first),
                last + self.page_size - first,
                true,
            );
        }
        for page in pages {
            state.volatile.remove(&page);
            self.assert_untouched(start.with_addr(page));
        }
    }

    /// Whether none of these addresses is on a volatile page.
    pub fn is_resident(&self, bytes: Range<usize>) -> bool {
        let first = bytes.start & !(self.page_size - 1);
        self.state()
            .volatile
            .range(first..bytes.end)
            .next()
            .is_none()
    }

    fn assert_untouched(&self, page: *mut u8) {
        // SAFETY: `make_volatile` filled the page, and it can be read again.
        let is_untouched = || unsafe { noise::matches(page, self.page_size, page.addr()) };
        assert!(
            !self.scrambles(page) || is_untouched(),
            "the heap wrote to the volatile page at {page:?}"
        );
    }

    /// Checks and counts a call, and returns its pages unless it is to be refused.
    fn admit(
        &self,
        state: &mut State,
        pages: NonNull<[u8]>,
        volatile: bool,
    ) -> Result<Vec<*mut u8>, Refused> {
        let at = addresses(pages);
        assert!(
            !at.is_empty() && (at.start | at.end).is_multiple_of(self.page_size),
            "{at:#x?} is not whole pages"
        );
        let mut regions = state.regions.iter().map(|&region| addresses(region));
        assert!(
            regions.any(|region| region.start <= at.start && at.end <= region.end),
            "{at:#x?} is not inside one region"
        );
        assert_eq!(
            state.volatile.range(at.clone()).count(),
            if volatile {
                at.len() / self.page_size
            } else {
                0
            },
            "a page of {at:#x?} got the same advice twice in a row"
        );
        state.tally.calls += 1;
        let percent = match volatile {
            true => state.temper.refuse_refault_percent,
            false => state.temper.refuse_purge_percent,
        };
        if state.rng.u32(..100) < percent {
            state.tally.refusals += 1;
            return Err(Refused);
        }
        let start = pages.cast::<u8>().as_ptr();
        Ok(at
            .step_by(self.page_size)
            .map(|page| start.with_addr(page))
            .collect())
    }

    fn set_access(&self, state: &State, start: *mut u8, len: usize, allowed: bool) {
        if state.temper.protect {
            host::set_access(start, len, self.page_size, allowed);
        }
    }
}

// SAFETY: only volatile pages are scrambled or protected, and a refusal changes nothing. A method
// unwinds only when the heap has broken its side of the contract, which ends the test.
unsafe impl PageAdvice for Platform {
    fn page_size(&self) -> usize {
        self.page_size
    }

    unsafe fn make_volatile(&self, bytes: NonNull<[u8]>) -> Result<(), Refused> {
        let mut state = self.state();
        let pages = self.admit(&mut state, bytes, false)?;
        state.tally.purged_pages += pages.len() as u64;
        for &page in &pages {
            state.volatile.insert(page.addr());
            if self.scrambles(page) {
                // SAFETY: the heap has given the page up.
                unsafe { noise::fill(page, self.page_size, page.addr()) };
            }
        }
        self.set_access(&state, pages[0], bytes.len(), false);
        Ok(())
    }

    unsafe fn make_non_volatile(&self, bytes: NonNull<[u8]>) -> Result<Contents, Refused> {
        let mut state = self.state();
        let pages = self.admit(&mut state, bytes, true)?;
        state.tally.refaulted_pages += pages.len() as u64;
        self.set_access(&state, pages[0], bytes.len(), true);
        for &page in &pages {
            state.volatile.remove(&page.addr());
            self.assert_untouched(page);
        }
        let is_too_long = self.is_hasty && pages.len() > HASTY_PAGES;
        if state.rng.u32(..100) >= state.temper.zero_percent || is_too_long {
            return Ok(Contents::Unknown);
        }
        // SAFETY: the pages are still the platform's.
        unsafe { pages[0].write_bytes(0, bytes.len()) };
        Ok(Contents::Zero)
    }
}
