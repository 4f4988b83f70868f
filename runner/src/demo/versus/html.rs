//! The comparison with linked_list_allocator.

use maud::html;
use serde::Deserialize;

use crate::base::units::millis;
use crate::findings::parts::{Section, Text, bar, first};

#[derive(Deserialize)]
pub(crate) struct Versus {
    emulated: bool,
    rounds: u64,
    workloads: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: Text,
    runheap_nanos: u64,
    linked_list_allocator_nanos: u64,
}

pub(crate) fn section(versus: Versus) -> Option<Section> {
    let (rows, more) = first(&versus.workloads, 100, "workloads");
    let times = |row: &Row| [row.runheap_nanos, row.linked_list_allocator_nanos];
    let longest = rows.iter().flat_map(times).max()?;
    let body = html! {
        p.note {
            "Times of whole programs, the best of " (versus.rounds) " rounds. Shorter is better."
        }
        @if versus.emulated {
            p.caution {
                "These times are emulated. For real ones, use " code { "--accel kvm" } " or "
                code { "cargo bench" } "."
            }
        }
        div.card { table {
            tr { th { "workload" } th { "allocator" } th.wide {} th.n { "time" } th.n { "speed-up" } }
            @for row in rows {
                @let [ours, theirs] = times(row);
                tr {
                    td rowspan="2" { (row.name) }
                    td { "runheap" } td { (bar("b", ours, longest)) } td.n { (millis(ours)) }
                    td.n rowspan="2" {
                        @if ours > 0 { b { (format!("{:.1}×", theirs as f64 / ours as f64)) } }
                    }
                }
                tr.joined {
                    td { "linked_list_allocator" }
                    td { (bar("m", theirs, longest)) } td.n { (millis(theirs)) }
                }
            }
        } }
        (more)
    };
    Section::new("versus", "Against linked_list_allocator", body)
}
