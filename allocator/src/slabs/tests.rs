use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::slab::{SLAB, Slab};
use super::{EARNED_AFTER, Slabs};
use crate::advice::NoAdvice;
use crate::chunk::Origin;
use crate::class::{SMALL_CLASSES, SizeClass};
use crate::runs::Runs;
use crate::units::WORD;

/// Runs `test` for each small class, with a new slab of it and all of that slab's blocks.
fn with_each_full_slab(test: impl Fn(&mut Slabs, &mut Runs<NoAdvice>, Slab, Vec<NonNull<u8>>)) {
    for class in SizeClass::first(SMALL_CLASSES) {
        let mut memory = vec![0xa5u8; 5 * SLAB];
        let (mut slabs, mut runs) = (Slabs::NONE, Runs::new(NoAdvice));
        // SAFETY: the memory outlives the runs.
        unsafe { runs.add_chunk(memory.as_mut_ptr(), 5 * SLAB, Origin::Added, false) }.unwrap();
        slabs.open(&mut runs);
        let mut slots = vec![MaybeUninit::uninit(); SLAB];
        let tries = (0..=EARNED_AFTER).map(|_| slabs.take(class, &mut slots, Some(&mut runs)));
        let count = tries.sum();
        // SAFETY: `take` wrote so many blocks, all of one slab.
        let (blocks, slab) = unsafe {
            let blocks: Vec<_> = slots[..count].iter().map(|it| it.assume_init()).collect();
            let slab = Slab::of(blocks[0]);
            (blocks, slab)
        };
        assert_eq!((count, slab.free()), (slab.capacity(), 0));
        assert!(slabs.check(runs.chunks()).is_ok());
        test(&mut slabs, &mut runs, slab, blocks);
    }
}

#[test]
fn a_slab_holds_its_own_bytes_and_no_neighbours() {
    with_each_full_slab(|_, _, slab, _| {
        let holds = |offset| {
            slab.holds(NonNull::new(slab.start().as_ptr().wrapping_offset(offset)).unwrap())
        };
        let len = SLAB.cast_signed();
        assert_eq!(
            [-len, -1, 0, len - 1, len].map(holds),
            [false, false, true, true, false]
        );
    });
}

#[test]
fn a_full_slab_that_one_batch_empties_goes_back() {
    with_each_full_slab(|slabs, runs, slab, blocks| {
        let chunk = runs.chunks().find(slab.addr()).unwrap();
        // SAFETY: the blocks are the slab's, and are not used.
        assert_eq!(unsafe { slabs.give(runs, chunk, &blocks) }, blocks.len());
        assert_eq!(slabs.count(), 0);
        assert!(slabs.check(runs.chunks()).is_ok());
    });
}

#[test]
fn a_header_that_is_slightly_wrong_is_not_tallied() {
    with_each_full_slab(|_, _, slab, _| {
        // SAFETY: four counts follow the two links, and the bits follow those. Nothing but
        // `is_tallied` reads them while they are wrong.
        unsafe {
            let counts = slab.start().add(2 * WORD).cast::<u32>();
            for count in (0..4).map(|index| counts.add(index)) {
                let right = count.read();
                count.write(right.wrapping_sub(1));
                assert!(!slab.is_tallied());
                count.write(right);
            }
            assert!(slab.is_tallied());
            // One free block, past the last.
            let (word, bit) = (slab.capacity() / (8 * WORD), slab.capacity() % (8 * WORD));
            counts.add(4).cast::<usize>().add(word).write(1 << bit);
            counts.add(3).write(1);
            assert!(!slab.is_tallied());
        }
    });
}
