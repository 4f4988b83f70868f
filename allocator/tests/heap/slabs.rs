//! Small blocks in a heap that is large enough for slabs.

use runheap::PageState;
use runheap_model::{GRANULE, MIB};

use crate::fixture::{Fixture, aligned};

fn slab_pages(fixture: &Fixture) -> usize {
    let stretches = fixture.heap.page_map();
    let slabs = stretches.filter(|stretch| stretch.state == PageState::Slab);
    slabs.map(|stretch| stretch.pages).sum()
}

#[test]
fn a_heap_that_is_over_half_full_makes_no_new_slab() {
    let mut fixture = Fixture::new(16 * MIB);
    let _burst: Vec<_> = (0..100).map(|_| fixture.take(64)).collect();
    let pages = slab_pages(&fixture);
    assert!(pages > 0);
    let _half = fixture.take(8 * MIB);
    let _more: Vec<_> = (0..2000).map(|_| fixture.take(64)).collect();
    assert_eq!(slab_pages(&fixture), pages);
    fixture.assert_sound();
}

#[test]
fn a_small_block_that_moves_to_a_cached_one_keeps_its_alignment_and_spares_its_neighbours() {
    let mut fixture = Fixture::new(16 * MIB);
    let sizes = (1..=6).map(|granules| granules * GRANULE);
    for size in sizes.clone() {
        let mut neighbours: Vec<_> = (0..200).map(|_| fixture.take(size)).collect();
        let holes: Vec<_> = (0..50).map(|n| neighbours.remove(100 + n)).collect();
        fixture.free_all(holes);
        for (from, align) in sizes.clone().flat_map(|from| [(from, 1), (from, 256)]) {
            let mut block = fixture.try_take(aligned(from, align)).unwrap();
            fixture.resize(&mut block, size).unwrap();
            assert!(block.addr().is_multiple_of(align));
            fixture.free(block);
        }
        fixture.free_all(neighbours);
    }
    fixture.assert_sound();
}
