//! The workloads and their heap, in the report.

use maud::html;
use serde::Deserialize;

use crate::base::units::size;
use crate::findings::parts::{Section, Text, count, figures, first};

#[derive(Deserialize)]
pub(crate) struct Workloads {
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

pub(crate) fn section(Workloads { workloads, heap }: Workloads) -> Option<Section> {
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
