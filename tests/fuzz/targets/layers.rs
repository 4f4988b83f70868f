//! Tags, pools and purgeable memory at once, over an `SmpHeap` whose platform and source refuse,
//! on CPUs that come and go.
#![no_main]

mod input;

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use runheap::tags::{ByOwner, Cpu, Query, Tagged, Tags};
use runheap::{Pool, PoolSizes, Purgeable, SmpHeap};
use runheap_model::tags::{CPU, CPUS, Simulated, Slots, origin};
use runheap_model::{KIB, MIB, Platform, Shadow, Supplier, Terms, noise};

use self::input::Input;

type Table = Tags<Simulated, ByOwner<8, CPUS>>;
type Rig<'a> = Tagged<'a, SmpHeap<Slots, &'a Platform, Supplier>, Table>;

const MAX_STEPS: usize = 400;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input(bytes);
    let platform = input.platform();
    let terms = Terms {
        refuse_percent: input.pick(&[0, 20, 60]),
        generous_percent: input.pick(&[0, 50, 100]),
        lengthen_percent: 0,
        budget: 64 * KIB + input.size(4 * MIB),
    };
    let supplier = Supplier::new(terms, Some(platform.clone()), input.byte().into());
    let tags = Table::new();
    // SAFETY: the supplier has the platform govern its grants.
    let heap = unsafe { SmpHeap::with_parts(Slots::default(), &platform, supplier.clone()) };
    let heap = Tagged::new(heap, &tags);
    heap.set_purge_policy(input.policy());
    CPU.set(Cpu::Exclusive(0));

    drive(input, &heap);

    for cpu in 0..CPUS {
        CPU.set(Cpu::Exclusive(cpu));
        heap.cpu_offline();
    }
    heap.purge();
    heap.check().unwrap();
    assert_eq!((tagged_bytes(&heap, None), heap.stats().live_bytes), (0, 0));
    assert_eq!(supplier.trade().held_chunks, 0);
});

fn drive(input: &mut Input, heap: &Rig<'_>) {
    let under = heap.under(origin("pool"));
    let sizes = PoolSizes::new().first_block(input.size(16 * KIB));
    let mut pool = Pool::with_sizes(&under, sizes.max_block(input.size(64 * KIB))).ok();
    let (mut blocks, mut pooled) = (Shadow::default(), Vec::new());
    let mut buffers = Vec::new();

    for _ in 0..MAX_STEPS {
        if input.is_empty() {
            break;
        }
        let _scope = heap.tags().enter(origin(input.pick(&["net", "fs"])));
        match input.byte() % 16 {
            0..4 => {
                let (layout, zeroed) = (layout(input), input.flag());
                (0..input.pick(&[1, 1, 1, 20]))
                    .for_each(|_| allocate(heap, &mut blocks, layout, zeroed));
            }
            4..6 => {
                let age = input.byte().into();
                (0..input.pick(&[1, 1, 1, 20])).for_each(|_| free(heap, &mut blocks, age));
            }
            6 | 7 => reallocate(heap, &mut blocks, input.byte().into(), layout(input).size()),
            8 | 9 => {
                let layout = layout(input);
                if let Some(Ok(start)) = pool.as_ref().map(|pool| pool.allocate(layout)) {
                    assert!(start.addr().get().is_multiple_of(layout.align()));
                    // SAFETY: the bytes are the pool's until its reset, which empties `pooled`.
                    unsafe { noise::fill(start.as_ptr(), layout.size(), pooled.len()) };
                    pooled.push(NonNull::slice_from_raw_parts(start, layout.size()));
                }
            }
            10 => {
                end_pooled(&mut pooled);
                pool.iter_mut()
                    .for_each(input.pick(&[Pool::reset, Pool::reset_and_shrink]));
            }
            11 => buffers.extend(heap.purgeable(input.size(256 * KIB)).map(|new| (new, None))),
            12 | 13 if !buffers.is_empty() => {
                let index = usize::from(input.byte()) % buffers.len();
                match input.byte() {
                    0..200 => touch(&mut buffers[index], input.byte()),
                    _ => drop(buffers.swap_remove(index)),
                }
            }
            // One of these CPUs has no slot.
            14 => CPU.set(Cpu::Exclusive(usize::from(input.byte()) % (CPUS + 1))),
            _ => match input.byte() % 5 {
                0 => _ = heap.purge(),
                1 => _ = heap.decay(),
                2 => _ = heap.evict_purgeable(input.size(MIB)),
                3 => heap.cpu_offline(),
                _ => heap.cpu_online(),
            },
        }
        heap.check().unwrap();
        let reserved = pool.as_ref().map_or(0, |pool| pool.stats().reserved_bytes);
        let sizes = (0..blocks.len()).filter_map(|age| blocks.get(age));
        let live: usize = sizes.map(|block| block.layout.size()).sum();
        assert_eq!(tagged_bytes(heap, Some("pool")), reserved);
        assert_eq!(tagged_bytes(heap, None), reserved + live);
    }
    end_pooled(&mut pooled);
    (0..blocks.len()).for_each(|_| free(heap, &mut blocks, 0));
}

fn layout(input: &mut Input) -> Layout {
    let align = input.pick(&[1, 8, 8, 16, 16, 64, 4096]);
    Layout::from_size_align(input.size(128 * KIB).max(1), align).unwrap()
}

fn allocate(heap: &Rig<'_>, blocks: &mut Shadow, layout: Layout, zeroed: bool) {
    // SAFETY: the layout is not empty, and the shadow has the block until it is freed.
    unsafe {
        let start = match zeroed {
            true => heap.alloc_zeroed(layout),
            false => heap.alloc(layout),
        };
        if let Some(start) = NonNull::new(start) {
            assert!(!zeroed || noise::is_zero(start.as_ptr(), layout.size()));
            blocks.insert(start, layout);
        }
    }
}

fn free(heap: &Rig<'_>, blocks: &mut Shadow, age: usize) {
    if let Some(block) = blocks.remove(age) {
        // SAFETY: the block was live, with this layout.
        unsafe { heap.dealloc(block.start.as_ptr(), block.layout) };
    }
}

fn reallocate(heap: &Rig<'_>, blocks: &mut Shadow, age: usize, size: usize) {
    let Some(old) = blocks.remove(age) else {
        return;
    };
    let new = Layout::from_size_align(size, old.layout.align()).unwrap();
    // SAFETY: the block is live with this layout, and so is the one that it becomes or stays.
    unsafe {
        let moved = NonNull::new(heap.realloc(old.start.as_ptr(), old.layout, size));
        let (start, layout) = moved.map_or((old.start, old.layout), |start| (start, new));
        old.assert_contents_at(start, layout.size().min(old.layout.size()));
        blocks.insert(start, layout);
    }
}

fn end_pooled(pooled: &mut Vec<NonNull<[u8]>>) {
    for (phase, bytes) in pooled.drain(..).enumerate() {
        // SAFETY: the pool has not been reset since they were filled.
        assert!(unsafe { noise::matches(bytes.cast().as_ptr(), bytes.len(), phase) });
    }
}

/// Checks that a buffer is as it was `last` left, or else zero and says so. Then fills it.
fn touch((buffer, last): &mut (Purgeable<'_>, Option<u8>), value: u8) {
    if let Ok(mut bytes) = buffer.pin() {
        let expected = if bytes.survived() { *last } else { Some(0) };
        assert!(*bytes == vec![expected.unwrap(); bytes.len()]);
        bytes.fill(value);
        *last = Some(value);
    }
}

fn tagged_bytes(heap: &Rig<'_>, holder: Option<&str>) -> usize {
    let groups = heap.tags().histograms(Query::new()).unwrap();
    let groups = groups.filter(|group| holder.is_none_or(|holder| *group.holder == *holder));
    groups.map(|group| group.bytes).sum()
}
