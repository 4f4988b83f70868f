use core::mem::MaybeUninit;

use super::Engine;
use super::slab::{SLAB, Slab};
use super::slabs::EARNED_AFTER;
use crate::base::*;
use crate::memory::runs::Region;
use crate::platform::NoAdvice;

/// Runs `test` for each small class, with a new slab of it and all of that slab's blocks.
fn with_each_full_slab(test: impl Fn(&mut Engine<NoAdvice>, Slab, Vec<NonNull<u8>>)) {
    for class in (0..SMALL_CLASSES).map(SizeClass::at) {
        let (mut memory, mut engine) = (vec![0xa5u8; 5 * SLAB], Engine::new(NoAdvice));
        // SAFETY: the memory outlives the engine.
        let region = unsafe { Region::new(memory.as_mut_ptr(), 5 * SLAB, false) };
        engine.add(region).unwrap();
        engine.open_slabs();
        let mut slots = vec![MaybeUninit::uninit(); SLAB];
        let tries = (0..=EARNED_AFTER).map(|_| engine.take(class, &mut slots, true));
        let count = tries.sum();
        // SAFETY: `take` wrote so many blocks, all of one slab.
        let (slab, blocks) = unsafe {
            let blocks: Vec<_> = slots[..count].iter().map(|it| it.assume_init()).collect();
            (Slab::of(blocks[0]), blocks)
        };
        assert_eq!((count, slab.free()), (slab.capacity(), 0));
        assert!(engine.check().is_ok());
        test(&mut engine, slab, blocks);
    }
}

#[test]
fn a_slab_holds_its_own_bytes_and_no_neighbours() {
    with_each_full_slab(|_, slab, _| {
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
    with_each_full_slab(|engine, slab, blocks| {
        let chunk = engine.chunks.find(slab.addr()).unwrap();
        // SAFETY: the blocks are the slab's, and are not used.
        assert_eq!(unsafe { engine.give(chunk, &blocks) }, blocks.len());
        assert_eq!(engine.slab_count(), 0);
        assert!(engine.check().is_ok());
    });
}

#[test]
fn a_header_that_is_slightly_wrong_is_not_tallied() {
    with_each_full_slab(|_, slab, _| {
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
