//! Buffers that grow by steps are copied only a small multiple of their final size.

use std::cell::RefCell;
use std::fmt::Debug;

use runheap::{ChunkSource, Heap};
use runheap_arch::hosted::Mmap;
use runheap_model::{KIB, MIB, Region, Terms};

use crate::front::KINDS;
use crate::rig::{AMPLE, Rig, layout, lazy_supplier};

/// A block that moves to where it can grow by half is copied three times its size at most, and twice
/// that if others take about half of its room.
const MOST_COPIES: f64 = 6.0;

#[derive(Clone, Copy, Debug)]
struct Pattern {
    buffers: usize,
    from: usize,
    to: usize,
    step: usize,
    /// The size of a block that is allocated after each step and kept, or zero.
    between: usize,
}

const ONE: Pattern = Pattern {
    buffers: 1,
    from: MIB,
    to: 12 * MIB,
    step: 64 * KIB,
    between: 0,
};

const SMALL_STEPS: Pattern = Pattern {
    from: 17 * KIB,
    to: 2 * MIB,
    step: 100,
    ..ONE
};

const PATTERNS: [Pattern; 6] = [
    ONE,
    SMALL_STEPS,
    Pattern {
        buffers: 6,
        from: 64 * KIB,
        to: 2 * MIB,
        ..ONE
    },
    Pattern {
        buffers: 8,
        to: 512 * KIB,
        step: 200,
        ..SMALL_STEPS
    },
    Pattern {
        between: 40 * KIB,
        ..ONE
    },
    Pattern {
        between: 200,
        ..SMALL_STEPS
    },
];

impl Pattern {
    /// The bytes copied for each byte of the final size. `resize` returns whether it moved a buffer.
    fn copies<B>(self, take: impl Fn(usize) -> B, resize: impl Fn(&mut B, usize) -> bool) -> f64 {
        let mut buffers = Vec::from_iter((0..self.buffers).map(|_| take(self.from)));
        let mut copied = 0;
        for size in (self.from..self.to).step_by(self.step) {
            for buffer in &mut buffers {
                copied += size * usize::from(resize(buffer, size + self.step));
                (self.between > 0).then(|| take(self.between));
            }
        }
        copied as f64 / (self.buffers * self.to) as f64
    }

    fn copies_in(self, rig: &Rig) -> f64 {
        let copies = self.copies(|size| rig.take(size), |it, size| rig.resize(it, size));
        rig.assert_sound();
        copies
    }
}

#[track_caller]
fn assert_few(heap: impl Debug, copies: impl Fn(Pattern) -> f64) {
    let copies = PATTERNS.map(copies);
    println!("{heap:?} copies {copies:.2?}");
    for (pattern, copies) in PATTERNS.iter().zip(copies) {
        assert!(
            copies <= MOST_COPIES,
            "{heap:?}: {copies:.1} for {pattern:?}"
        );
    }
}

fn few_copies_over<S: ChunkSource + Sync>(source: impl Fn() -> S) {
    for kind in KINDS {
        assert_few(kind, |pattern| {
            pattern.copies_in(&Rig::sourced(kind, &source()))
        });
    }
}

#[test]
fn growth_copies_little_over_a_source_that_gives_the_least() {
    few_copies_over(|| lazy_supplier(AMPLE));
}

#[test]
fn growth_copies_little_over_a_source_that_gives_what_is_wanted() {
    few_copies_over(|| {
        lazy_supplier(Terms {
            generous_percent: 100,
            ..AMPLE
        })
    });
}

#[test]
fn growth_copies_little_over_a_source_that_lengthens_its_chunks() {
    few_copies_over(|| {
        lazy_supplier(Terms {
            lengthen_percent: 100,
            ..AMPLE
        })
    });
}

#[test]
fn growth_copies_little_over_a_source_that_takes_nothing_back() {
    few_copies_over(|| lazy_supplier(AMPLE).taking_nothing_back());
}

#[test]
fn growth_of_short_buffers_copies_little() {
    let short = Pattern {
        from: 100,
        to: 16 * KIB,
        ..SMALL_STEPS
    };
    let patterns = [
        short,
        Pattern {
            buffers: 8,
            ..short
        },
        Pattern {
            between: 200,
            ..short
        },
    ];
    let copies = KINDS
        .map(|kind| patterns.map(|it| it.copies_in(&Rig::sourced(kind, &lazy_supplier(AMPLE)))));
    // Blocks that are cached move once for each class, of which a doubling has eight.
    let is_few = copies.as_flattened().iter().all(|&copies| copies <= 16.0);
    assert!(is_few, "{KINDS:?} copy {copies:.1?}");
}

#[test]
fn growth_copies_little_over_mmap() {
    few_copies_over(Mmap::new);
}

#[test]
fn growth_copies_little_in_a_shared_heap_with_room() {
    for kind in KINDS {
        assert_few(kind, |it| it.copies_in(&Rig::fixed(kind, 128 * MIB)));
    }
}

#[test]
fn growth_copies_little_in_a_plain_heap_with_room() {
    assert_few("Heap", |pattern| {
        let region = Region::lazy(0, 128 * MIB, 0);
        // SAFETY: the region outlives the heap.
        let heap = RefCell::new(unsafe { Heap::new(region.start(), region.len()) });
        let take = |size| (heap.borrow_mut().allocate(layout(size)).unwrap(), size);
        pattern.copies(take, |buffer, size| {
            let (old, old_size) = *buffer;
            // SAFETY: the buffer is live, with that size.
            let new = unsafe { heap.borrow_mut().reallocate(old, layout(old_size), size) };
            *buffer = (new.unwrap(), size);
            buffer.0 != old
        })
    });
}

/// A block's room is not reserved, so other blocks can use it up.
#[test]
fn copies_stay_linear_though_far_more_is_allocated_between_the_steps() {
    let pattern = Pattern {
        to: 512 * KIB,
        between: 3000,
        ..SMALL_STEPS
    };
    let copies = KINDS.map(|kind| pattern.copies_in(&Rig::sourced(kind, &lazy_supplier(AMPLE))));
    let all_bytes = (1 + pattern.between / pattern.step) as f64;
    assert!(
        copies.iter().all(|&it| it <= 2.0 * all_bytes),
        "{KINDS:?} copy {copies:.1?}"
    );
}

#[test]
fn short_buffers_that_creep_ask_nothing_of_a_source_in_a_heap_that_was_once_tight() {
    for kind in KINDS {
        let (supplier, region) = (lazy_supplier(AMPLE), Region::lazy(0, 64 * MIB, 0));
        // SAFETY: there is no advice.
        let rig = unsafe { Rig::new(kind, None, Some(&supplier), Some(region)) };
        let most = rig.take(52 * MIB);
        let creep = || {
            let (mut buffer, pin) = (rig.take(2000), rig.take(2000));
            rig.resize(&mut buffer, 2900);
            rig.free_all([buffer, pin]);
        };
        (0..300).for_each(|_| creep());
        rig.free(most);
        (0..300).for_each(|_| creep());
        assert_eq!(supplier.trade().requests, 0, "{kind:?}");
    }
}
