//! The pages that were given back, in the report.

use maud::html;
use serde::Deserialize;

use crate::base::units::size;
use crate::findings::parts::{Section, bar, figures};

#[derive(Deserialize)]
pub(crate) struct Advice {
    freed_bytes: u64,
    volatile_bytes: u64,
    reclaimed_bytes: u64,
    refaulted_bytes: u64,
    host_resident_before_bytes: Option<u64>,
    host_resident_after_bytes: Option<u64>,
    host_resident_reused_bytes: Option<u64>,
}

pub(crate) fn section(advice: Advice) -> Option<Section> {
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
