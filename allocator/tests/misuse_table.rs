//! The table in `docs/checks.md` of what each heap catches. A build checks the columns that it can.
#![cfg(unix)]

use std::alloc::{GlobalAlloc, Layout};
use std::panic;

use runheap::{CHECKED, HARDENED};
use runheap_model::tags::{locked, region};

const SIZES: [usize; 3] = [32, 1024, 65_536];
const HEAP_BYTES: usize = 1 << 20;
const CAUGHT: i32 = 7;

/// Is given five live blocks, from the lowest up.
type Misuse = unsafe fn(&dyn GlobalAlloc, [*mut u8; 5], Layout);

// SAFETY: none of these is safe. Each runs in a process of its own.
const MISUSES: [(&str, Misuse); 9] = unsafe {
    [
        ("Double free", |heap, [_, it, ..], layout| {
            heap.dealloc(it, layout);
            heap.dealloc(it, layout);
        }),
        (
            "The same, after both neighbours were freed",
            |heap, [below, it, above, ..], layout| {
                [it, below, above, it]
                    .iter()
                    .for_each(|&block| heap.dealloc(block, layout));
            },
        ),
        ("A pointer from elsewhere", |heap, _, layout| {
            heap.dealloc(
                std::alloc::alloc_zeroed(Layout::new::<[u128; 16_384]>()).add(layout.size()),
                layout,
            );
        }),
        ("A pointer into a block", |heap, [_, it, ..], layout| {
            heap.dealloc(
                it.add(16),
                Layout::from_size_align_unchecked(layout.size() - 16, 8),
            );
        }),
        ("The wrong size", |heap, [_, it, ..], layout| {
            heap.dealloc(it, Layout::from_size_align_unchecked(layout.size() / 2, 8));
        }),
        (
            "An overrun into a live block",
            |heap, [_, it, ..], layout| {
                it.add(layout.size()).write_bytes(0x41, 8);
                heap.dealloc(it, layout);
            },
        ),
        (
            "An overrun into a freed one",
            |heap, [_, it, above, ..], layout| {
                heap.dealloc(above, layout);
                it.add(layout.size()).write_bytes(0x41, 32);
                heap.dealloc(it, layout);
            },
        ),
        (
            "A write to the start of a freed block",
            |heap, [_, it, ..], layout| {
                heap.dealloc(it, layout);
                it.write_bytes(0x41, 16);
            },
        ),
        ("A write to its middle", |heap, [_, it, ..], layout| {
            heap.dealloc(it, layout);
            it.add(layout.size() / 2 + 4).write(0x41);
        }),
    ]
};

/// Whether the heap says that something is wrong, then or in its next few requests. To crash or hang is
/// not to say so.
fn catches(heap: &dyn GlobalAlloc, misuse: Misuse, size: usize, is_ours: bool) -> bool {
    let layout = Layout::from_size_align(size, 8).unwrap();
    // SAFETY: this is the only test here, so no other thread holds a lock. The child never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(5);
            panic::set_hook(Box::new(move |info| {
                // These are assertions that a release build does not have.
                let text = info.to_string();
                let is_debugs = text.contains("unsafe precondition")
                    || is_ours && !text.contains("heap misuse");
                libc::_exit(if is_debugs { 0 } else { CAUGHT })
            }));
            let mut blocks = [(); 5].map(|()| heap.alloc_zeroed(layout));
            blocks.sort_unstable();
            misuse(heap, blocks, layout);
            (0..3).for_each(|_| _ = heap.alloc(layout));
            libc::_exit(0);
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == CAUGHT
    }
}

#[test]
#[cfg_attr(
    not(target_pointer_width = "64"),
    ignore = "the table is a 64-bit target's"
)]
fn the_manuals_table_is_what_each_heap_does() {
    let (ours, list) = (
        locked(HEAP_BYTES),
        linked_list_allocator::LockedHeap::empty(),
    );
    list.lock().init_from_slice(region(HEAP_BYTES));
    let talc = talc::TalcCell::new(talc::source::Manual);
    // SAFETY: the region is leaked, and so the heap's alone.
    unsafe { talc.claim(region(HEAP_BYTES).as_mut_ptr().cast(), HEAP_BYTES) }.unwrap();
    let columns: [(usize, &dyn GlobalAlloc); 3] = [
        (usize::from(HARDENED) + usize::from(CHECKED), &ours),
        (3, &list),
        (4, &talc),
    ];

    let manual = include_str!("../../docs/checks.md");
    let (mut made, mut printed) = (String::new(), String::new());
    for (name, misuse) in MISUSES {
        let row = manual
            .lines()
            .find(|line| line.starts_with(&format!("| {name} |")));
        let row = row.unwrap_or_else(|| panic!("no row for {name}"));
        let mut cells: Vec<_> = row.split('|').map(|cell| cell.trim().to_owned()).collect();
        printed += &(cells.join(" | ") + "\n");
        for (column, heap) in columns {
            let marks = SIZES.map(|size| {
                if catches(heap, misuse, size, column < 3) {
                    "✓"
                } else {
                    "–"
                }
            });
            cells[2 + column] = marks.join(" ");
        }
        made += &(cells.join(" | ") + "\n");
    }
    assert!(made == printed, "the table should be:\n{made}");
}
