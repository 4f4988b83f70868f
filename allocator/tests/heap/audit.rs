//! `check()` finds the damage that a faulty program does.

use crate::fixture::{Fixture, layout};
use runheap_model::{GRANULE, KIB, MIB, WORD, for_seeds};

/// Overwrites the word at `addr`, asserts that `check` notices, and puts it back.
#[track_caller]
fn assert_noticed(fixture: &Fixture, addr: usize, damage: impl Fn(usize) -> usize) {
    assert!(fixture.region.addresses().contains(&addr));
    let word = fixture.region.start().with_addr(addr).cast::<usize>();
    // SAFETY: the word is in the region, and only `check` runs while it is wrong.
    unsafe {
        let old = word.cast::<*mut u8>().read();
        word.write(damage(old.addr()));
        let (new, verdict) = (word.read(), fixture.heap.check());
        word.cast::<*mut u8>().write(old);
        assert!(
            verdict.is_err() || new == old.addr(),
            "{old:?} became {new:#x} at {addr:#x}"
        );
    }
    fixture.assert_sound();
}

#[test]
fn check_notices_a_write_to_either_end_of_a_free_run() {
    for_seeds(50, |rng| {
        // Too small for a cache, so a freed block becomes a run at once.
        let mut fixture = Fixture::new(3 * KIB);
        let len = rng.usize(1..40) * GRANULE;
        let holes = [(); 3].map(|()| (fixture.take(len), fixture.take(1)).0);
        let starts = holes.each_ref().map(|hole| hole.addr());
        fixture.free_all(holes);
        for start in starts {
            for offset in [0, WORD, (2 * WORD).min(len - WORD), len - WORD] {
                let (garbage, bit) = (rng.usize(..), 1 << rng.u32(..usize::BITS));
                assert_noticed(&fixture, start + offset, |_| garbage);
                assert_noticed(&fixture, start + offset, |_| 0);
                assert_noticed(&fixture, start + offset, |_| start);
                assert_noticed(&fixture, start + offset, |old| old ^ bit);
            }
        }
    });
}

#[test]
fn check_names_the_invariant_and_the_place() {
    let mut fixture = Fixture::new(KIB);
    let block = fixture.take(GRANULE);
    // SAFETY: the word after the block is in the region, and the heap is only checked afterwards.
    unsafe { block.start.add(GRANULE).write_bytes(0xAB, WORD) };
    let corruption = fixture.heap.check().unwrap_err();
    assert_eq!(
        (corruption.invariant, corruption.address),
        ("Linked", block.addr() + GRANULE)
    );
    assert!(
        corruption
            .to_string()
            .contains(&format!("{:#x}", corruption.address))
    );
}

#[test]
fn check_notices_an_overrun_into_the_bookkeeping_at_the_top() {
    let mut fixture = Fixture::new(4 * KIB);
    let block = fixture.exhaust().remove(0);
    assert_noticed(&fixture, block.addr() + block.size(), |_| usize::MAX);
    assert_noticed(&fixture, block.addr() + block.size() + WORD, |_| {
        block.addr()
    });
}

#[test]
fn check_notices_an_overrun_into_the_header_of_a_slab() {
    let mut fixture = Fixture::new(16 * MIB);
    // A class has to earn its first slab.
    let _earlier: Vec<_> = (0..100).map(|_| fixture.take(64)).collect();
    let slab = fixture.take(64).addr() & !(32 * KIB - 1);
    // Two links, four counts, and a bit for each of nearly 512 blocks.
    for offset in (0..2 * WORD + 16 + 512 / 8).step_by(WORD) {
        assert_noticed(&fixture, slab + offset, |old| !old);
    }
}

#[test]
fn check_notices_a_write_to_the_top_of_a_stack_or_to_the_null_below_it() {
    let mut fixture = Fixture::new(MIB);
    // A class gets no slots in the first thousand allocations.
    let mut latest = 0;
    for _ in 0..200 {
        for block in [(); 8].map(|()| fixture.take(208)) {
            latest = block.start.addr().get();
            fixture.free(block);
        }
    }
    let start = fixture.region.start().cast::<usize>();
    // SAFETY: the region was filled with noise, and the heap is not in a call.
    let word = |addr| unsafe { start.with_addr(addr).read() };
    let words = fixture.region.addresses().step_by(WORD);
    let holding = |value| words.clone().filter(move |&addr| word(addr) == value);
    let mut tops = holding(latest).flat_map(|slot| holding(slot + WORD));
    let top = tops.next().unwrap();
    let mut below = (1..).map(|slots| word(top) - slots * WORD);
    let null = below.find(|&addr| word(addr) == 0).unwrap();

    assert_noticed(&fixture, null, |_| latest);
    assert_noticed(&fixture, top, |old| old + 1);
    assert_noticed(&fixture, top, |_| null);
}

#[test]
fn check_notices_a_double_free_of_a_cached_block() {
    for len in [MIB, 16 * MIB] {
        let mut fixture = Fixture::new(len);
        let _others: Vec<_> = (0..3).map(|_| fixture.take(64)).collect();
        let block = fixture.take(64);
        let start = block.start;
        fixture.free(block);
        // SAFETY: none, as the test is of this fault. The heap is only checked afterwards.
        unsafe { fixture.heap.deallocate(start, layout(64)) };
        assert_eq!(fixture.heap.check().unwrap_err().invariant, "Stacked");
    }
}
