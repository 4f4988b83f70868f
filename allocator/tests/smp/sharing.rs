//! Blocks that pass between CPUs.

use std::alloc::Layout;
use std::sync::mpsc;
use std::thread;

use runheap::AllocError;

use crate::blocks::{Block, swap_blocks};
use crate::machine::{MIB, Machine, MockCpus, as_cpu, in_parallel};

#[track_caller]
fn assert_empty(machine: &Machine) {
    machine.check().unwrap();
    let stats = machine.stats();
    assert_eq!((stats.live_bytes, stats.live_blocks), (0, 0));
    assert_eq!(stats.free_bytes + stats.metadata_bytes, stats.total_bytes);
}

#[test]
fn blocks_keep_their_contents_whichever_cpu_resizes_or_frees_them() {
    for regions in [&[8 * MIB][..], &[64 * MIB], &[16 * MIB; 3]] {
        let machine = Machine::new(MockCpus::with_calls(), regions);
        assert_eq!(swap_blocks(&*machine, 4, 20_000, |_, _| ()), 0);
        assert_empty(&machine);
    }
}

#[test]
fn a_heap_that_keeps_running_out_stays_whole() {
    for bytes in [16 << 10, 256 << 10, 512 << 10] {
        let machine = Machine::new(MockCpus::with_calls().and_drain(), &[bytes]);
        let failures = swap_blocks(&*machine, 4, 5000, |_, _| ());
        assert!(failures > 0);
        assert_eq!(machine.stats().failures, failures as u64);
        assert_empty(&machine);
    }
}

#[test]
fn audits_purges_and_hotplug_go_on_while_other_cpus_are_busy() {
    let machine = Machine::new(MockCpus::with_calls(), &[32 * MIB; 2]);
    let failures = swap_blocks(&*machine, 4, 10_000, |cpu, step| match (cpu, step % 500) {
        (0, 0) => machine.check().unwrap(),
        (1, 0) => _ = machine.purge(),
        (1, 250) => _ = machine.decay(),
        (2, 0) => machine.cpu_offline(),
        (2, 100) => machine.cpu_online(),
        (3, 0) => {
            let stats = machine.stats();
            assert_eq!(
                stats.live_bytes + stats.free_bytes + stats.metadata_bytes,
                stats.total_bytes
            );
        }
        _ => {}
    });
    assert_eq!(failures, 0);
    assert_empty(&machine);
}

#[test]
fn a_consumers_frees_find_their_way_back_to_the_producer() {
    // A hundred times the heap's size passes through it.
    let machine = Machine::new(MockCpus::with_calls(), &[MIB]);
    let (sender, receiver) = mpsc::sync_channel(64);
    thread::scope(|scope| {
        scope.spawn(|| as_cpu(1, || receiver.into_iter().for_each(drop)));
        for index in 0..100 * MIB / 1024 {
            let block = as_cpu(0, || Block::new(&*machine, 1 + index % 2048));
            sender.send(block.unwrap()).unwrap();
        }
        drop(sender);
    });
    assert_eq!(machine.stats().failures, 0);
    assert_empty(&machine);
}

#[test]
fn blocks_from_before_a_cpu_had_a_slot_mix_with_later_ones() {
    let machine = Machine::new(MockCpus::without_calls(), &[64 * MIB]);
    let each_size = || {
        (1..20_000)
            .step_by(37)
            .map(|size| Block::new(&*machine, size).unwrap())
    };
    let early: Vec<_> = each_size().collect();
    let later: Vec<_> = as_cpu(0, || {
        drop(early);
        each_size().collect()
    });
    drop(later);
    as_cpu(0, || {
        machine.check().unwrap();
        machine.cpu_offline();
    });
    assert_empty(&machine);
}

#[test]
fn statistics_are_exact_when_every_cpu_is_reached() {
    let machine = Machine::new(MockCpus::with_calls(), &[32 * MIB; 2]);
    let allocate = |_| Block::new(&*machine, 48).unwrap();
    let mut blocks: Vec<Vec<_>> = (0..5)
        .map(|cpu| as_cpu(cpu, || (0..1000).map(allocate).collect()))
        .collect();
    for (cpu, blocks) in blocks.iter_mut().enumerate() {
        as_cpu(cpu + 1, || blocks.truncate(300));
    }
    let stats = machine.stats();
    assert_eq!(
        (stats.allocations, stats.deallocations, stats.live_blocks),
        (5000, 3500, 1500)
    );
    assert_eq!(
        (stats.live_bytes, stats.total_bytes, stats.regions),
        (1500 * 48, 64 * MIB, 2)
    );
    assert!(Block::new(&*machine, stats.largest_free_bytes).is_some());
}

#[test]
fn the_nowait_calls_are_refused_or_put_aside_while_every_lock_is_held() {
    let machine = Machine::new(MockCpus::with_calls(), &[MIB]);
    let layout = Layout::new::<[u8; 3000]>();
    let block = machine.allocate_nowait(layout).unwrap();
    assert_eq!(
        machine.allocate_nowait(Layout::new::<[u8; MIB]>()),
        Err(AllocError::NoRoom)
    );
    machine.freeze();
    assert_eq!(machine.allocate_nowait(layout), Err(AllocError::Busy));
    // SAFETY: the block is live, with this layout, and the heap is frozen.
    unsafe {
        machine.deallocate_nowait(block, layout);
        machine.thaw();
    }
    assert_empty(&machine);
}

#[test]
fn blocks_that_many_cpus_put_aside_are_all_freed() {
    let machine = Machine::new(MockCpus::with_calls(), &[MIB]);
    in_parallel(4, |_| {
        for size in 1..5000 {
            let layout = Layout::from_size_align(size, 8).unwrap();
            // SAFETY: the block is new, with this layout.
            unsafe { machine.deallocate_nowait(machine.allocate(layout).unwrap(), layout) };
        }
    });
    assert_empty(&machine);
}

#[test]
fn the_audit_finds_a_damaged_free_run() {
    let machine = Machine::new(MockCpus::with_calls(), &[MIB]);
    let layout = Layout::new::<[u64; 8000]>();
    let [_, middle, _] = as_cpu(0, || [(); 3].map(|()| machine.allocate(layout).unwrap()));
    // SAFETY: the bytes are within the region. Only the audit uses the heap afterwards.
    unsafe {
        std::alloc::GlobalAlloc::dealloc(&*machine, middle.as_ptr(), layout);
        machine.check().unwrap();
        middle.write_bytes(0, layout.size());
    }
    assert!(machine.check().is_err());
}
