//! The figures of the scenes `workloads` and `advice`.

use maud::html;
use serde::Deserialize;

use super::parts::{Section, Text, bar, count, figures, first};
use crate::units::size;

#[derive(Deserialize)]
pub(super) struct Workloads {
    workloads: Vec<Workload>,
    heap: Heap,
}

#[derive(Deserialize)]
struct Workload {
    name: Text,
    correct: bool,
    allocations: u64,
    leaked_bytes: u64,
}

#[derive(Deserialize)]
struct Heap {
    total_bytes: u64,
    peak_live_bytes: u64,
    metadata_bytes: u64,
    failures: u64,
}

pub(super) fn workloads(Workloads { workloads, heap }: Workloads) -> Option<Section> {
    let (rows, more) = first(&workloads, 100, "workloads");
    let body = html! {
        div.card {
            (figures(&[
                (size(heap.total_bytes), "of heap"),
                (size(heap.peak_live_bytes), "live at the peak"),
                (size(heap.metadata_bytes), "of metadata"),
                (count(heap.failures), "failed requests"),
            ]))
            table {
                tr { th { "workload" } th { "answer" } th.n { "allocations" } th.n { "leaked" } }
                @for row in rows {
                    tr {
                        td { (row.name) }
                        td { @if row.correct { "correct" } @else { b.error { "wrong" } } }
                        td.n { (count(row.allocations)) }
                        td.n { (size(row.leaked_bytes)) }
                    }
                }
            }
        }
        (more)
    };
    Section::new("workloads", "Workloads", body)
}

#[derive(Deserialize)]
pub(super) struct Advice {
    freed_bytes: u64,
    volatile_bytes: u64,
    reclaimed_bytes: u64,
    refaulted_bytes: u64,
    host_resident_before_bytes: Option<u64>,
    host_resident_after_bytes: Option<u64>,
    host_resident_reused_bytes: Option<u64>,
}

pub(super) fn advice(advice: Advice) -> Option<Section> {
    let steps = [
        ("filled", advice.host_resident_before_bytes),
        ("freed and purged", advice.host_resident_after_bytes),
        ("filled again", advice.host_resident_reused_bytes),
    ];
    let most = steps.iter().filter_map(|step| step.1).max();
    let body = html! {
        // With no bytes, the scene was skipped.
        @if advice.freed_bytes > 0 { div.card {
            (figures(&[
                (size(advice.freed_bytes), "freed"),
                (size(advice.volatile_bytes), "made volatile"),
                (size(advice.reclaimed_bytes), "taken by the kernel"),
                (size(advice.refaulted_bytes), "needed again"),
            ]))
            @if let Some(most) = most { table {
                tr { th { "the heap is" } th.wide {} th.n { "QEMU's resident size" } }
                @for (step, bytes) in steps { @if let Some(bytes) = bytes {
                    tr { td { (step) } td { (bar("b", bytes, most)) } td.n { (size(bytes)) } }
                } }
            } }
        } }
    };
    Section::new("advice", "Pages given back", body)
}
