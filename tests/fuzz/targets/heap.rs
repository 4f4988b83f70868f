//! Any sequence of operations on any shape of heap, against the shadow model.
#![no_main]

mod input;

use fastrand::Rng;
use runheap::{Advice, Heap, LockedHeap, NoAdvice, Spin};
use runheap_model::{
    KIB, MAX_PAGE, MIB, Model, Op, Platform, Region, Subject, Supplier, Terms, Via,
};

use self::input::Input;

/// What one input may cost, in steps, and in bytes whose pages a platform must follow.
const MAX_STEPS: usize = 600;
const MAX_BYTES: usize = 16 * MIB;

/// The steps between two of the heap's own audits. Damage lasts, so a later audit finds it too.
const AUDIT_PERIOD: usize = 128;

/// A region that may get any longer starts as zeros, and not as noise.
const MOST_NOISE: usize = 256 * KIB;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input(bytes);
    let (is_sourced, platform) = (input.flag(), input.flag().then(|| input.platform()));
    match (is_sourced, platform.clone()) {
        (false, None) => fixed(input, NoAdvice, None),
        (false, Some(advice)) => fixed(input, advice, platform),
        (true, None) => sourced(input, NoAdvice, None),
        (true, Some(advice)) => sourced(input, advice, platform),
    }
});

fn fixed(input: &mut Input, advice: impl Advice, platform: Option<Platform>) {
    let mut heap = Heap::with_advice(advice);
    heap.set_purge_policy(input.policy());
    // Slabs begin at 8 MiB, and the longest padded blocks at 128.
    let len = match input.byte() {
        255 => 128 * MIB + input.size(MIB),
        200.. => 8 * MIB + input.size(MIB),
        _ => 23 + input.size(MIB),
    };
    let (offset, room) = (input.size(MAX_PAGE), input.size(16 * MIB));
    let region = match len + room > MOST_NOISE {
        true => Region::lazy(offset, len, room),
        false => Region::new(offset, len, room),
    };
    drive(input, Model::new(heap, platform).with_init(region), len);
}

fn sourced(input: &mut Input, advice: impl Advice, platform: Option<Platform>) {
    let terms = Terms {
        refuse_percent: input.pick(&[0, 20, 60]),
        generous_percent: input.pick(&[0, 50, 100]),
        lengthen_percent: input.pick(&[0, 0, 80]),
        budget: 64 * KIB + input.size(8 * MIB),
    };
    let supplier = Supplier::new(terms, platform.clone(), input.byte().into());
    let supplier = if terms.budget > MOST_NOISE {
        supplier.lazy()
    } else {
        supplier
    };
    // SAFETY: the supplier has the platform, which is the advice, govern its grants.
    let heap = unsafe { LockedHeap::<Spin, _, _>::with_parts(advice, supplier.clone()) };
    heap.set_purge_policy(input.policy());
    let model = Model::new(heap, platform).with_supplier(supplier);
    drive(input, model, terms.budget);
}

fn drive(input: &mut Input, model: Model<impl Subject>, len: usize) {
    let (mut model, mut steps, mut bytes) = (model.hasty(), 0, 0);
    while !input.is_empty() && steps < MAX_STEPS && bytes < MAX_BYTES {
        // Only bursts fill and empty caches and slabs.
        let (op, repeats) = (op(input, len), input.pick(&[1, 1, 1, 1, 1, 2, 9, 70]));
        for _ in 0..repeats {
            let before = model.stats();
            model.apply(op);
            let after = model.stats();
            steps += 1;
            (steps % AUDIT_PERIOD == 0).then(|| model.check());
            bytes += after.live_bytes.abs_diff(before.live_bytes)
                + after.total_bytes.abs_diff(before.total_bytes);
            if bytes >= MAX_BYTES || matches!(op, Op::ProbeLargest | Op::Replace { .. }) {
                break;
            }
        }
    }
    model.finish(&mut Rng::with_seed(steps as u64));
}

fn op(input: &mut Input, len: usize) -> Op {
    let size = |input: &mut Input| match input.byte() {
        0 => usize::MAX >> (input.byte() % 8),
        _ => input.size(2 * len.clamp(KIB, 4 * MIB)),
    };
    match input.byte() % 20 {
        0..7 => Op::Allocate {
            size: size(input),
            align_log2: match input.byte() {
                log2 @ 192.. => log2,
                log2 => log2 % 5,
            },
            via: input.pick(&[Via::Allocate, Via::Allocate, Via::Zeroed, Via::Resident]),
        },
        7..11 => Op::Free {
            block: input.byte().into(),
        },
        11 => Op::Replace {
            block: input.byte().into(),
        },
        12 | 13 => Op::Reallocate {
            block: input.byte().into(),
            size: size(input),
        },
        14 => Op::Nudge {
            block: input.byte().into(),
            by: input.size(64 * KIB) as isize * input.pick(&[-1, 1]),
        },
        15 => Op::Extend {
            by: input.size(8 * MIB),
        },
        16 => Op::AddRegion {
            offset: input.size(MAX_PAGE),
            len: input.size(MIB),
            zeroed: input.flag(),
        },
        _ => input.pick(&[Op::Move, Op::Purge, Op::Decay, Op::Decay, Op::ProbeLargest]),
    }
}
