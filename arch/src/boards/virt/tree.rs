//! What the device tree says of RAM, CPUs and the command line.

use core::array;
use core::ops::Range;

use fdt::Fdt;
use fdt::node::{FdtNode, NodeProperty};

use crate::boards::smp::percpu;

/// RAM in any further ranges goes unused. Those that are left over are empty.
type Ranges = [Range<u64>; 32];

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
