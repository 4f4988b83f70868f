//! Applies each operation to a heap and to its shadow.

mod audit;
mod refusal;

use std::alloc::Layout;
use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;

use fastrand::Rng;
use runheap::{ChunkSource, Heap, RegionError, Stats};

use self::audit::Counts;
use crate::{GRANULE, MIB, Mix, Op, Platform, Region, Shadow, Subject, Supplier, Trade, Via};
use crate::{LEAST_REGION, noise, shadow};

/// A heap, the memory that it was given, and what it should say about them.
pub struct Model<S: Subject = Heap> {
    /// `None` only in the middle of a move.
    subject: Option<Box<S>>,
    platform: Option<Platform>,
    supplier: Option<Supplier>,
    init: Option<Region>,
    added: Vec<Region>,
    shadow: Shadow,
    counts: Counts,
    /// The statistics after the last step.
    stats: Stats,
    /// The supplier's counts after the last step.
    trade: Trade,
    /// Whether the heap's own audit is left to [`check`](Self::check).
    is_hasty: bool,
    /// The steps that have begun. It is shared, so as to outlive a model that fails.
    history: Rc<RefCell<Vec<Op>>>,
}

impl Model {
    /// A plain heap over `len` bytes at `offset`, which can be extended by `room`.
    pub fn plain(offset: usize, len: usize, room: usize) -> Self {
        Self::new(Heap::empty(), None).with_init(Region::new(offset, len, room))
    }
}

impl<S: Subject> Model<S> {
    /// A model of `subject`, which has no memory yet, and gives its advice to `platform`.
    pub fn new(subject: S, platform: Option<Platform>) -> Self {
        let mut model = Self {
            subject: Some(Box::new(subject)),
            platform,
            supplier: None,
            init: None,
            added: Vec::new(),
            shadow: Shadow::default(),
            counts: Counts::default(),
            stats: Stats::default(),
            trade: Trade::default(),
            is_hasty: false,
            history: Rc::default(),
        };
        model.audit();
        model
    }

    /// Trades thoroughness for speed, before any block is live: the heap audits itself only when
    /// [asked](Self::check) and at the [finish](Self::finish), and the shadow is [hasty](Shadow::hasty).
    pub fn hasty(mut self) -> Self {
        assert!(self.shadow.is_empty());
        (self.shadow, self.is_hasty) = (Shadow::hasty(), true);
        self
    }

    /// Says that the heap grows from `supplier`.
    pub fn with_supplier(mut self, supplier: Supplier) -> Self {
        supplier.lengthen_only_to_join();
        self.supplier = Some(supplier);
        self
    }

    /// Gives the heap its first region, by `init`.
    pub fn with_init(mut self, region: Region) -> Self {
        self.govern(&region);
        // SAFETY: the model keeps the region for as long as the heap.
        let init = |heap: &mut Heap<_>| unsafe { heap.init(region.start(), region.len()) };
        self.subject()
            .with_heap(init)
            .expect("this kind of heap has no `init`");
        self.init = Some(region);
        self.audit();
        self
    }

    /// The heap.
    pub fn subject(&mut self) -> &mut S {
        self.subject.as_mut().unwrap()
    }

    /// The statistics after the last step.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    pub(crate) fn history(&self) -> Rc<RefCell<Vec<Op>>> {
        Rc::clone(&self.history)
    }

    /// Applies `steps` operations drawn from `mix`.
    pub fn run(&mut self, rng: &mut Rng, mix: Mix, steps: usize) {
        mix.ops(rng.fork())
            .take(steps)
            .for_each(|op| self.apply(op));
        self.shadow.assert_intact();
    }

    /// Applies operations drawn from `mix` until `done`.
    pub fn run_until(&mut self, rng: &mut Rng, mix: Mix, done: impl Fn(&Stats) -> bool) {
        for op in mix.ops(rng.fork()).take(1_000_000) {
            if done(&self.stats) {
                return self.shadow.assert_intact();
            }
            self.apply(op);
        }
        panic!("the heap never got there: {:#?}", self.stats);
    }

    /// Takes one step, and audits the heap.
    pub fn apply(&mut self, op: Op) {
        self.history.borrow_mut().push(op);
        match op {
            Op::Allocate {
                size,
                align_log2,
                via,
            } => {
                let align = 1 << (u32::from(align_log2) % usize::BITS);
                if let Ok(layout) = Layout::from_size_align(size, align) {
                    self.allocate(layout, via);
                }
            }
            Op::ProbeLargest => {
                let layout = Layout::from_size_align(self.stats.largest_free_bytes, GRANULE);
                if self.allocate(layout.unwrap(), Via::Allocate) {
                    self.audit();
                    self.free(0);
                }
            }
            Op::Free { block } => drop(self.free(block)),
            Op::Replace { block } => {
                if let Some(layout) = self.free(block) {
                    self.audit();
                    let met = self.allocate(layout, Via::Allocate);
                    assert!(
                        met || self.was_refused() || self.was_denied(),
                        "{layout:?} was just freed"
                    );
                }
            }
            Op::Reallocate { block, size } => self.reallocate(block, size),
            Op::Nudge { block, by } => {
                if let Some(old) = self.shadow.get(block) {
                    self.reallocate(block, old.layout.size().saturating_add_signed(by));
                }
            }
            Op::Extend { by } => self.extend(by),
            Op::AddRegion {
                offset,
                len,
                zeroed,
            } => self.add_region(offset, len, zeroed),
            Op::Move => self.move_subject(),
            Op::Purge => {
                let bytes = self.subject().purge();
                self.audit_purge(bytes, true);
            }
            Op::Decay => {
                let bytes = self.subject().decay();
                self.audit_purge(bytes, false);
            }
        }
        self.audit();
    }

    /// Frees every block. Asserts that the largest block that ever fitted fits again, or that every
    /// chunk goes back to a source that takes any.
    pub fn finish(mut self, rng: &mut Rng) {
        self.check();
        while !self.shadow.is_empty() {
            self.apply(Op::Free {
                block: rng.usize(..),
            });
        }
        if let Some(platform) = &self.platform {
            platform.refuse(0, 0);
        }
        let is_slow = self.is_hasty && self.counts.largest > MIB;
        if let (size @ 1.., None) = (self.counts.largest, &self.supplier) {
            self.apply(Op::Allocate {
                size,
                align_log2: 0,
                via: if is_slow { Via::Allocate } else { Via::Zeroed },
            });
            assert_eq!(
                self.shadow.len(),
                1,
                "{size} bytes no longer fit: {:#?}",
                self.stats
            );
            self.apply(Op::Free { block: 0 });
        }
        self.apply(Op::Purge);
        self.check();
        if self.supplier.as_ref().is_none_or(Supplier::takes_back) {
            assert_eq!(self.stats.source_chunks, 0);
        }
    }

    fn allocate(&mut self, layout: Layout, via: Via) -> bool {
        let block = self.subject().allocate(layout, via);
        if via == Via::Resident {
            self.assert_no_calls();
        }
        let Some(block) = block else {
            self.counts.failures += 1;
            if via != Via::Resident {
                self.audit_failure(layout);
            }
            return false;
        };
        self.audit_place(block, layout);
        // SAFETY: the block is live, and lies in a region.
        unsafe {
            let is_zero = via != Via::Zeroed || self.shadow.is_zero(block, layout);
            assert!(is_zero, "the zeroed block at {block:?} is not zero");
            self.shadow.insert(block, layout);
        }
        self.counts.allocations += 1;
        true
    }

    fn free(&mut self, age: usize) -> Option<Layout> {
        let block = self.shadow.remove(age)?;
        // SAFETY: the block was live, with this layout.
        unsafe { self.subject().deallocate(block.start, block.layout) };
        self.counts.deallocations += 1;
        Some(block.layout)
    }

    fn reallocate(&mut self, age: usize, size: usize) {
        if self
            .shadow
            .get(age)
            .is_some_and(|old| !S::allows_resize(old.layout, size))
        {
            return;
        }
        let Some(old) = self.shadow.remove(age) else {
            return;
        };
        let new = Layout::from_size_align(size, old.layout.align());
        // SAFETY: the block is live, with this layout. So is the one that it becomes, which
        // `audit_place` finds in a region before it is read.
        unsafe {
            let Some(start) = self.subject().reallocate(old.start, old.layout, size) else {
                assert!(size > old.layout.size(), "{old:?} failed to shrink");
                old.assert_contents_at(old.start, old.layout.size());
                self.shadow.insert(old.start, old.layout);
                self.counts.failures += 1;
                if let Ok(new) = new {
                    self.audit_failure(new);
                }
                return;
            };
            let new = new.expect("a size that makes no layout must fail");
            self.audit_place(start, new);
            old.assert_contents_at(start, size.min(old.layout.size()));
            self.shadow.insert(start, new);
            if start != old.start {
                self.counts
                    .moved(self.shadow.live_bytes() + old.addresses().len());
            }
        }
    }

    fn extend(&mut self, by: usize) {
        let Some(mut region) = self.init.take() else {
            return;
        };
        let by = by.min(region.room());
        region.lengthen(by);
        self.govern(&region);
        self.init = Some(region);
        // SAFETY: the bytes follow the `init` region, in the same allocation.
        self.subject().with_heap(|heap| unsafe { heap.extend(by) });
    }

    fn add_region(&mut self, offset: usize, len: usize, zeroed: bool) {
        let mut region = Region::new(offset, len, 0);
        // SAFETY: the model keeps the region for as long as the heap, unless it is refused.
        let added = unsafe {
            let as_zeroed = |heap: &mut Heap<_>| {
                region.zero();
                heap.add_zeroed_region(region.start(), len)
            };
            let added = zeroed
                .then(|| self.subject().with_heap(as_zeroed))
                .flatten();
            added.unwrap_or_else(|| self.subject().add_region(region.start(), len))
        };
        match added {
            Ok(()) => {
                self.govern(&region);
                self.added.push(region);
            }
            Err(error) => assert!(
                error == RegionError::TooSmall && len < LEAST_REGION,
                "{error}"
            ),
        }
    }

    fn move_subject(&mut self) {
        let old = Box::into_raw(self.subject.take().unwrap());
        // SAFETY: the value is moved out once, and its old place is then freed as plain bytes.
        unsafe {
            self.subject = Some(Box::new(old.read()));
            noise::fill(old.cast(), size_of::<S>(), 0);
            drop(Box::from_raw(old.cast::<std::mem::MaybeUninit<S>>()));
        }
    }

    fn govern(&self, region: &Region) {
        if let Some(platform) = &self.platform {
            platform.govern(region.start(), region.len());
        }
    }

    fn regions(&self) -> impl Iterator<Item = &Region> {
        self.init.iter().chain(&self.added)
    }

    /// Asserts that a new block lies inside one region, on resident pages.
    fn audit_place(&self, block: NonNull<u8>, layout: Layout) {
        let at = block.addr().get()..block.addr().get() + shadow::charge(layout.size());
        let sourced = self
            .supplier
            .as_ref()
            .and_then(|supplier| supplier.chunk_at(at.start));
        let mut regions = self.regions().map(Region::addresses).chain(sourced);
        assert!(
            regions.any(|region| region.start <= at.start && at.end <= region.end),
            "{at:#x?} is not inside one region"
        );
        if let Some(platform) = &self.platform {
            assert!(
                platform.is_resident(at.clone()),
                "{at:#x?} has a volatile page"
            );
        }
    }
}

impl<S: Subject> Drop for Model<S> {
    fn drop(&mut self) {
        if let Some(platform) = &self.platform
            && !std::thread::panicking()
        {
            self.regions()
                .for_each(|region| platform.release(region.start()));
        }
    }
}
