//! A pool beside bumpalo. Both have default settings, and take their blocks from the same
//! allocator: the process's own.

use std::{
    alloc::{self, GlobalAlloc, Layout},
    fmt::Arguments,
    hint::black_box,
    ptr::NonNull,
    time::Instant,
};

use bumpalo::Bump;
use runheap::Pool;

use crate::{
    race::{self, Track},
    report::{Bound, Figure, Row, Table, Targets},
};

const ROUNDS: usize = 300;
const REQUESTS: usize = 10_000;
const NAMES: [&str; 2] = ["runheap", "bumpalo"];

/// The global allocator, which is the only one that bumpalo can use.
struct Global;

// SAFETY: every call goes to the global allocator.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { alloc::alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { alloc::dealloc(block, layout) }
    }
}

trait Arena {
    fn new() -> Self;
    fn reset(&mut self);
    fn value<V>(&self, value: V) -> &V;
    fn bytes(&self, layout: Layout) -> NonNull<u8>;
    fn text(&self, text: &str) -> &str;
    fn format(&self, arguments: Arguments<'_>) -> &str;
}

impl Arena for Pool<'static, Global> {
    fn new() -> Self {
        Pool::new(&Global).expect("the host has memory")
    }

    fn reset(&mut self) {
        Pool::reset(self);
    }

    #[inline(always)]
    fn value<V>(&self, value: V) -> &V {
        self.alloc(value).expect("the host has memory")
    }

    #[inline(always)]
    fn bytes(&self, layout: Layout) -> NonNull<u8> {
        self.allocate(layout).expect("the host has memory")
    }

    #[inline(always)]
    fn text(&self, text: &str) -> &str {
        self.alloc_str(text).expect("the host has memory")
    }

    #[inline(always)]
    fn format(&self, arguments: Arguments<'_>) -> &str {
        self.alloc_fmt(arguments).expect("the host has memory")
    }
}

impl Arena for Bump {
    fn new() -> Self {
        Bump::new()
    }

    fn reset(&mut self) {
        Bump::reset(self);
    }

    #[inline(always)]
    fn value<V>(&self, value: V) -> &V {
        self.alloc(value)
    }

    #[inline(always)]
    fn bytes(&self, layout: Layout) -> NonNull<u8> {
        self.alloc_layout(layout)
    }

    #[inline(always)]
    fn text(&self, text: &str) -> &str {
        self.alloc_str(text)
    }

    #[inline(always)]
    fn format(&self, arguments: Arguments<'_>) -> &str {
        bumpalo::format!(in self, "{}", arguments).into_bump_str()
    }
}

#[derive(Clone, Copy)]
enum Work {
    Nodes,
    Layouts,
    Strings,
    Formats,
}

struct Node<'a> {
    _next: Option<&'a Node<'a>>,
    _key: [usize; 3],
}

#[inline(never)]
fn fill(arena: &impl Arena, work: Work, layouts: &[Layout]) {
    const TEXT: &str = "the quick brown fox jumps over the lazy dog, and then over it again";
    match work {
        Work::Nodes => {
            let node = |_next, key| {
                Some(arena.value(Node {
                    _next,
                    _key: [key; 3],
                }))
            };
            black_box((0..layouts.len()).fold(None, node));
        }
        Work::Layouts => layouts.iter().for_each(|&layout| {
            // SAFETY: the bytes are new, and there is at least one.
            unsafe { arena.bytes(layout).write_volatile(1) };
        }),
        Work::Strings => layouts.iter().for_each(|layout| {
            black_box(arena.text(&TEXT[..layout.size()]));
        }),
        Work::Formats => (0..layouts.len()).for_each(|index| {
            black_box(arena.format(format_args!("device-{index}")));
        }),
    }
}

/// The nanoseconds of a request, with its share of the reset or of the arena's whole life.
fn time<A: Arena>(kept: Option<&mut A>, work: Work, layouts: &[Layout]) -> f64 {
    let start = Instant::now();
    match kept {
        Some(arena) => {
            fill(arena, work, layouts);
            arena.reset();
        }
        None => fill(&A::new(), work, layouts),
    }
    start.elapsed().as_nanos() as f64 / layouts.len() as f64
}

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    let mut rng = fastrand::Rng::with_seed(1);
    let layout = |_| Layout::from_size_align(rng.usize(1..=64), 1 << rng.u32(..=3));
    let layouts: Result<Vec<_>, _> = (0..REQUESTS).map(layout).collect();
    let layouts = layouts.expect("the layouts are small");

    let mut table = Table::with_columns("ns a request", 2, NAMES.into_iter());
    for (name, work) in [
        ("32 B nodes", Work::Nodes),
        ("1 to 64 B", Work::Layouts),
        ("strings", Work::Strings),
        ("formatting", Work::Formats),
    ] {
        for (life, keep) in [("reset", true), ("new", false)] {
            let (mut pool, mut bump) = (<Pool<'_, Global> as Arena>::new(), Bump::new());
            let mut best = [f64::INFINITY; 2];
            for lane in race::turns(2, track.rounds.map_or(ROUNDS, usize::from)) {
                best[lane] = best[lane].min(match lane {
                    0 => time(keep.then_some(&mut pool), work, &layouts),
                    _ => time(keep.then_some(&mut bump), work, &layouts),
                });
            }
            let label = format!("{name}, {life} each round");
            let figures = NAMES.into_iter().zip(best.map(Figure::Whole));
            table.row(&label, &Row(figures.collect()));
            let (what, ratio) = (format!("pool, {label}"), best[1] / best[0]);
            targets.judge(&what, "× bumpalo", Bound::AtLeast(1.0), Some(ratio));
        }
    }
    table.finish();
}
