//! Freed memory leaves the process.

use std::thread;

use crate::block::Block;
use crate::process::{alone, resident_bytes};
use crate::{HEAP, KIB, MIB};

const TOTAL: usize = 64 * MIB;

/// Allocates [`TOTAL`] bytes in blocks of `size`, keeps one in every `stride` bytes, and calls
/// `give_back`. At least `percent` of the total must leave the resident size.
fn leaves(size: usize, stride: usize, percent: usize, give_back: impl FnOnce()) {
    // Written first, so that the list's own pages are no part of the difference.
    let mut blocks: Vec<Option<Block>> = (0..TOTAL / size).map(|_| None).collect();
    HEAP.purge();
    let before = resident_bytes();
    blocks.fill_with(|| Some(Block::new(size, 8, 1)));
    assert!(resident_bytes() > before + TOTAL / 100 * 95);
    for group in blocks.chunks_mut(stride / size) {
        group[1..].fill_with(|| None);
    }
    give_back();
    let stayed = resident_bytes().saturating_sub(before);
    assert!(
        stayed <= TOTAL / 100 * (100 - percent),
        "{stayed} bytes stayed, of {size} B blocks"
    );
    HEAP.check().unwrap();
}

fn purge() {
    HEAP.purge();
}

#[test]
fn purge_lowers_the_resident_size_for_blocks_of_any_size() {
    for_each_size(|size| leaves(size, TOTAL, 95, purge));
}

#[test]
fn decay_lowers_the_resident_size_for_blocks_of_any_size() {
    let decay = || (0..60).for_each(|_| _ = HEAP.decay());
    for_each_size(|size| leaves(size, TOTAL, 90, decay));
}

fn for_each_size(test: impl Fn(usize)) {
    alone(|| [256, 3 * KIB, 40 * KIB, MIB].into_iter().for_each(test));
}

#[test]
fn purge_gives_back_the_pages_between_sparse_survivors() {
    alone(|| leaves(64, 256 * KIB, 85, purge));
}

#[test]
fn purge_reaches_what_ended_threads_freed() {
    alone(|| {
        let before = resident_bytes();
        let fill = || Vec::from_iter((0..TOTAL / 4 / KIB).map(|_| Block::new(KIB, 8, 1)));
        let lists = [(); 4]
            .map(|()| thread::spawn(fill))
            .map(|it| it.join().unwrap());
        assert!(resident_bytes() > before + TOTAL / 100 * 95);
        for list in lists {
            thread::spawn(|| drop(list)).join().unwrap();
        }
        HEAP.purge();
        let stayed = resident_bytes().saturating_sub(before);
        assert!(stayed < TOTAL / 20, "{stayed} bytes stayed");
    });
}
