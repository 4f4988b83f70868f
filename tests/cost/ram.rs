//! How far RAM goes, when a heap's own value comes out of it.

use core::alloc::Layout;
use core::iter;

use embedded_alloc::{LlffHeap, TlsfHeap};
use fastrand::Rng;
use runheap::{FirmwareHeap, Heap};
use semihosting::{print, println};

use crate::heaps::{Block, Subject, Talc};
use crate::{KIB, bound, heap};

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 4).unwrap()
}

/// `None` if the value leaves too little to start with.
fn within<H: Subject>(ram: usize) -> Option<H> {
    ram.checked_sub(size_of::<H>())
        .filter(|&bytes| bytes >= 64)
        .map(heap)
}

pub(crate) fn fresh() {
    fn cell<H: Subject>(ram: usize) -> u32 {
        let fits = |size| within::<H>(ram).is_some_and(|mut it| it.take(layout(size)).is_some());
        let largest = (4..=ram)
            .rev()
            .step_by(4)
            .find(|&size| fits(size))
            .unwrap_or(0);
        let [small, larger] = [24, 100].map(|size| {
            let mut heap = within::<H>(ram);
            iter::from_fn(|| heap.as_mut()?.take(layout(size))).count() * size
        });
        print!(" {largest} / {small} / {larger} |");
        largest as u32
    }

    println!(
        "\n| RAM | FirmwareHeap | Heap | TlsfHeap | LlffHeap | talc |\n|--:|--:|--:|--:|--:|--:|"
    );
    for ram in [KIB, 4 * KIB, 16 * KIB, 64 * KIB] {
        print!("| {} KiB |", ram / KIB);
        let largest = cell::<FirmwareHeap>(ram);
        for cell in [
            cell::<Heap>,
            cell::<TlsfHeap>,
            cell::<LlffHeap>,
            cell::<Talc>,
        ] {
            cell(ram);
        }
        println!();
        if ram == KIB {
            bound("the overhead in 1 KiB", 1024 - largest, 128);
        }
    }
}

const MOST_SLOTS: usize = 300;

/// Blocks come and go at random among so many slots, and one call in five on a live one resizes it.
struct Workload(&'static str, usize, fn(&mut Rng) -> usize);

const WORKLOADS: [Workload; 5] = [
    Workload("1 to 64 B, 150 live", 300, |rng| rng.usize(1..=64)),
    Workload("8 to 256 B, 20 live", 40, |rng| rng.usize(8..=256)),
    Workload("8 to 256 B, 100 live", 200, |rng| rng.usize(8..=256)),
    Workload("8 B to 2 KiB by doublings, 50 live", 100, |rng| {
        let least = 8 << rng.u8(..8);
        rng.usize(least..2 * least)
    }),
    Workload(
        "mostly under 64 B, some to 1.5 KiB, 100 live",
        200,
        |rng| match rng.u8(..100) {
            ..70 => rng.usize(4..64),
            70..95 => rng.usize(64..256),
            _ => rng.usize(256..1536),
        },
    ),
];

impl Workload {
    fn run<H: Subject>(&self, ram: usize, seed: u64) -> Option<()> {
        let (mut heap, rng) = (within::<H>(ram)?, &mut Rng::with_seed(seed));
        let mut slots: [Option<(Block, Layout)>; MOST_SLOTS] = [None; MOST_SLOTS];
        for _ in 0..4000 {
            let (slot, new) = (&mut slots[rng.usize(..self.1)], layout(self.2(rng)));
            // SAFETY: a slot holds a live block and its layout.
            *slot = unsafe {
                match (*slot, rng.u8(..5)) {
                    (None, _) => Some((heap.take(new)?, new)),
                    (Some((block, old)), 0) => Some((heap.resize(block, old, new)?, new)),
                    (Some((block, old)), _) => (heap.free(block, old), None).1,
                }
            };
        }
        Some(())
    }

    /// The mean, over seeds, of a size that runs it where 32 bytes fewer do not.
    fn least_ram<H: Subject>(&self) -> u32 {
        const SEEDS: u64 = 8;

        let least = |seed| {
            let (mut too_little, mut enough) = (0, 64 * KIB);
            self.run::<H>(enough, seed).unwrap();
            while enough - too_little > 32 {
                let middle = (too_little + enough) / 2;
                match self.run::<H>(middle, seed) {
                    Some(()) => enough = middle,
                    None => too_little = middle,
                }
            }
            enough as u32
        };
        (0..SEEDS).map(least).sum::<u32>() / SEEDS as u32
    }
}

pub(crate) fn least() {
    println!("\n| Least bytes of RAM | FirmwareHeap | TlsfHeap | LlffHeap |\n|---|--:|--:|--:|");
    for workload in &WORKLOADS {
        let ours = workload.least_ram::<FirmwareHeap>();
        let (tlsf, llff) = (
            workload.least_ram::<TlsfHeap>(),
            workload.least_ram::<LlffHeap>(),
        );
        println!("| {} | {ours} | {tlsf} | {llff} |", workload.0);
        bound("the least RAM", ours, tlsf.min(llff + llff / 10));
    }
}
