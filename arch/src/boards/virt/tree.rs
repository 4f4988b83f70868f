//! What the device tree says of RAM, CPUs and the command line.

use core::ops::Range;
use core::{array, slice};

use fdt::Fdt;
use fdt::node::{FdtNode, NodeProperty};

use crate::boards::smp::percpu;

/// RAM in any further ranges goes unused. Those that are left over are empty.
type Ranges = [Range<u64>; 32];

/// # Safety
/// A device tree is at `address`, in RAM that nothing else uses while the result lives.
pub(super) unsafe fn open<'a>(address: *mut u8) -> Fdt<'a> {
    const DAMAGED: &str = "the device tree is missing or damaged";
    // SAFETY: the caller's promise.
    let bytes = unsafe { Fdt::from_ptr(address) }.map(|tree| tree.total_size());
    // SAFETY: the same, and that is its size.
    let blob = unsafe { slice::from_raw_parts_mut(address, bytes.expect(DAMAGED)) };
    remove_nops(blob).expect(DAMAGED);
    Fdt::new(blob).expect(DAMAGED)
}

/// Closes the gaps that a loader leaves where it deletes a node or a property, as QEMU does in a tree
/// from `-dtb`. The `fdt` crate misses all that follows one, or panics.
fn remove_nops(blob: &mut [u8]) -> Option<()> {
    const OFF_DT_STRUCT: usize = 8;
    const BEGIN_NODE: usize = 1;
    const END_NODE: usize = 2;
    const PROP: usize = 3;
    const NOP: usize = 4;
    const END: usize = 9;
    let word =
        |blob: &[u8], at: usize| Some(u32::from_be_bytes(*blob.get(at..)?.first_chunk()?) as usize);
    let mut from = word(blob, OFF_DT_STRUCT)?;
    let mut to = from;
    loop {
        let token = word(blob, from)?;
        let len = match token {
            // The token, and a name that ends in a zero.
            BEGIN_NODE => 4 + blob[from + 4..].iter().position(|&it| it == 0)? + 1,
            // The token, the value's length, the name's offset, and the value.
            PROP => 12 + word(blob, from + 4)?,
            END_NODE | NOP | END => 4,
            _ => return None,
        };
        let end = Some(from + len.next_multiple_of(4)).filter(|&it| it <= blob.len())?;
        if token != NOP {
            blob.copy_within(from..end, to);
            to += end - from;
        }
        if token == END {
            return Some(());
        }
        from = end;
    }
}

pub(super) fn ram(tree: &Fdt<'_>) -> Ranges {
    let nodes = tree.find_all_nodes("/memory");
    let mut ranges = nodes
        .filter(|it| is_okay(it.property("status")))
        .flat_map(ranges_of);
    array::from_fn(|_| ranges.next().unwrap_or_default())
}

/// The parts of RAM that firmware keeps.
pub(super) fn reserved(tree: &Fdt<'_>) -> Ranges {
    let in_header = tree.memory_reservations();
    let nodes = tree.find_node("/reserved-memory").into_iter();
    let mut ranges = (in_header.map(|it| range(it.address(), it.size())))
        .chain(nodes.flat_map(FdtNode::children).flat_map(ranges_of));
    let all = array::from_fn(|_| ranges.next().unwrap_or_default());
    assert!(
        ranges.next().is_none(),
        "the device tree reserves too many ranges"
    );
    all
}

/// Numbers the CPUs, after the one that booted.
pub(super) fn add_cpus(tree: &Fdt<'_>) {
    for cpu in tree.cpus() {
        percpu::add(cpu.ids().first() as u64, is_okay(cpu.property("status")));
    }
}

pub(super) fn command_line<'a>(tree: &Fdt<'a>) -> &'a str {
    let chosen = tree.find_node("/chosen");
    let arguments = chosen.and_then(|node| node.property("bootargs"));
    arguments.and_then(NodeProperty::as_str).unwrap_or_default()
}

fn is_okay(status: Option<NodeProperty<'_>>) -> bool {
    status.is_none_or(|it| matches!(it.as_str(), Some("okay" | "ok")))
}

fn ranges_of(node: FdtNode<'_, '_>) -> impl Iterator<Item = Range<u64>> {
    let regions = node.reg().into_iter().flatten();
    regions.map(|it| range(it.starting_address, it.size.unwrap_or(0)))
}

fn range(start: *const u8, bytes: usize) -> Range<u64> {
    start.addr() as u64..start.addr().saturating_add(bytes) as u64
}
