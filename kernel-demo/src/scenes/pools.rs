//! A directory tree is built from a list of paths, read and dropped: on the heap, and in a pool.

use alloc::boxed::Box;
use alloc::string::String;
use core::alloc::GlobalAlloc;
use core::fmt::Arguments;

use allocator_api2::vec::Vec;
use runheap::{Pool, PoolRef, PoolSizes, SiteTable, Trace};
use runheap_arch::{Boot, Clock};
use runheap_guest::records::pools::{Build, PoolSite, PoolUse};
use runheap_guest::send;

use crate::HEAP;

const PATHS: u32 = 4000;
const ROUNDS: u32 = 3;
const SIZES: PoolSizes = PoolSizes::new().first_block(512).max_block(32 << 10);

/// The parts of a path, by number. Early parts have few values, so paths share directories.
fn path(index: u32) -> impl Iterator<Item = u32> {
    let bits = index.wrapping_mul(0x9e37_79b9);
    [bits >> 29, (bits >> 25) & 15, (bits >> 22) & 7, bits & 1023].into_iter()
}

/// Adds a name, and the end of a directory, to a digest.
fn mix(digest: u64, name: &str) -> u64 {
    let step = |digest: u64, byte| (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().chain(*b"/").fold(digest, step)
}

#[derive(Default)]
struct Boxed {
    id: u32,
    name: String,
    #[allow(
        clippy::vec_box,
        reason = "a kernel's entries must stay where they are"
    )]
    entries: alloc::vec::Vec<Box<Boxed>>,
}

impl Boxed {
    fn digest(&self, digest: u64) -> u64 {
        let entries = self.entries.iter();
        mix(
            entries.fold(mix(digest, &self.name), |digest, entry| {
                entry.digest(digest)
            }),
            "",
        )
    }
}

fn on_the_heap() -> u64 {
    let mut root = Boxed::default();
    for index in 0..PATHS {
        path(index).fold(&mut root, |directory, id| {
            let found = directory.entries.iter().position(|entry| entry.id == id);
            let at = found.unwrap_or(directory.entries.len());
            if found.is_none() {
                directory.entries.push(Box::new(Boxed {
                    id,
                    name: alloc::format!("entry-{id}"),
                    entries: alloc::vec::Vec::new(),
                }));
            }
            &mut directory.entries[at]
        });
    }
    root.digest(0)
}

/// The same entry, with no part that needs dropping.
struct Pooled<'pool, H: GlobalAlloc, T: Trace> {
    id: u32,
    name: &'pool str,
    entries: Vec<&'pool mut Self, PoolRef<'pool, 'pool, H, T>>,
}

impl<'pool, H: GlobalAlloc, T: Trace> Pooled<'pool, H, T> {
    fn new(pool: &'pool Pool<'_, H, T>, id: u32, name: Arguments<'_>) -> &'pool mut Self {
        let name = pool.alloc_fmt(name).expect("no room for a name");
        let entries = Vec::new_in(pool.here());
        let entry = pool.alloc(Self { id, name, entries });
        entry.expect("no room for an entry")
    }

    fn digest(&self, digest: u64) -> u64 {
        let entries = self.entries.iter();
        mix(
            entries.fold(mix(digest, self.name), |digest, entry| entry.digest(digest)),
            "",
        )
    }
}

fn in_pool(pool: &Pool<'_, impl GlobalAlloc, impl Trace>) -> u64 {
    let root = Pooled::new(pool, 0, format_args!(""));
    for index in 0..PATHS {
        path(index).fold(&mut *root, |directory, id| {
            let found = directory.entries.iter().position(|entry| entry.id == id);
            let at = found.unwrap_or(directory.entries.len());
            if found.is_none() {
                let entry = Pooled::new(pool, id, format_args!("entry-{id}"));
                directory.entries.push(entry);
            }
            directory.entries[at]
        });
    }
    root.digest(0)
}

fn measure(clock: &Clock, name: &str, mut build_and_drop: impl FnMut() -> u64) {
    let rounds = (0..ROUNDS).map(|_| clock.time(&mut build_and_drop).1);
    let best = rounds.min().unwrap_or_default();
    let before = HEAP.stats();
    let answer = build_and_drop();
    let after = HEAP.stats();
    send(&Build {
        name,
        answer,
        heap_allocations: after.allocations - before.allocations,
        leaked_bytes: after.live_bytes.saturating_sub(before.live_bytes) as u64,
        nanos: best.as_nanos() as u64,
    });
}

pub(super) fn run(_: &mut Boot) {
    let clock = Clock::calibrate().expect("the clock could not be calibrated");
    let new_pool = || Pool::with_sizes(&HEAP, SIZES).expect("no room for a pool");

    measure(&clock, "the heap", on_the_heap);
    measure(&clock, "a new pool", || in_pool(&new_pool()));
    let mut pool = new_pool();
    measure(&clock, "a pool, reset", || {
        pool.reset();
        in_pool(&pool)
    });

    pool.reset();
    let pool = pool.traced(SiteTable::<8>::new());
    in_pool(&pool);
    let stats = pool.stats();
    send(&PoolUse {
        reserved_bytes: stats.reserved_bytes as u64,
        used_bytes: stats.used_bytes as u64,
        blocks: stats.blocks as u64,
    });
    for row in pool.trace().sites() {
        send(&PoolSite {
            file: row.site.file(),
            line: row.site.line(),
            requests: row.requests,
            bytes: row.bytes,
        });
    }
}
