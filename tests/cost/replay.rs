//! Lua's recorded heap calls, read from the host. `tests/bench/traces` has their format.

use core::alloc::Layout;
use core::ffi::CStr;
use core::{slice, str};

use rlsf::Tlsf;
use runheap::{FirmwareHeap, Heap};
use semihosting::io::Read;
use semihosting::println;

use crate::heaps::{Block, Subject, Talc};
use crate::meter::{Tally, instructions};
use crate::{KIB, heap, memory};

/// In the folder where QEMU runs.
const FILE: &CStr = c"lua-sensors.heap";

/// Twice the trace's peak.
const HEAP_BYTES: usize = 196 * KIB;

pub(crate) fn lua() {
    // SAFETY: the memory is long enough, and no heap has this part of it now.
    let text = unsafe { slice::from_raw_parts_mut(memory().add(4096 * KIB), 4096 * KIB) };
    let mut file = semihosting::fs::File::open(FILE).unwrap();
    let len = file.read(text).unwrap();
    assert!(0 < len && len < text.len());
    let text = str::from_utf8(&text[..len]).unwrap();

    println!("\n| Lua, instructions: most (mean) | allocate | free | mean of all calls |");
    println!("|---|--:|--:|--:|");
    row::<FirmwareHeap>("FirmwareHeap, with its lock", text);
    row::<Heap>("Heap", text);
    row::<Tlsf<'static, u16, u16, 14, 16>>("rlsf", text);
    row::<Talc>("talc", text);
}

fn row<H: Subject>(name: &str, text: &str) {
    type Slot = Option<(Block, Layout)>;

    let (mut heap, mut count) = (heap::<H>(HEAP_BYTES), 0);
    // SAFETY: the heap and the text leave this part of the memory alone.
    let slots = unsafe {
        let (first, len) = (memory().add(256 * KIB).cast::<Slot>(), 256 * KIB);
        (0..len).for_each(|index| first.add(index).write(None));
        slice::from_raw_parts_mut(first, len)
    };
    let [mut allocate, mut free, mut all] = [Tally::default(); 3];
    for line in text.lines() {
        let mut numbers = line[2..].split(' ').map(|it| it.parse::<usize>().unwrap());
        let (first, second, mut result) = (numbers.next().unwrap(), numbers.next(), None);
        if line.starts_with('a') {
            let layout = Layout::from_size_align(first, second.unwrap()).unwrap();
            let cost = instructions(&mut || result = heap.take(layout));
            [&mut allocate, &mut all]
                .into_iter()
                .for_each(|it| it.add(cost));
            slots[count] = Some((result.unwrap(), layout));
            count += 1;
            continue;
        }
        let (block, old) = slots[count - first].take().unwrap();
        if let Some(size) = second {
            let new = Layout::from_size_align(size, old.align()).unwrap();
            all.add(instructions(&mut || {
                // SAFETY: a slot holds a live block and its layout.
                result = unsafe { heap.resize(block, old, new) }
            }));
            slots[count - first] = Some((result.unwrap(), new));
        } else {
            // SAFETY: likewise.
            let cost = instructions(&mut || unsafe { heap.free(block, old) });
            [&mut free, &mut all]
                .into_iter()
                .for_each(|it| it.add(cost));
        }
    }
    let [(a, a_mean), (f, f_mean)] = [allocate, free].map(|it| (it.most, it.mean()));
    println!(
        "| {name} | {a} ({a_mean}) | {f} ({f_mean}) | {} |",
        all.mean()
    );
}
