//! The phases of a known size, in the report.

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use crate::base::units::size;
use crate::findings::parts::{Text, first};
use crate::findings::saved::Run;
use crate::findings::working_set::KEY;

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkingSet {
    phases: Vec<Phase>,
}

#[derive(Deserialize)]
struct Phase {
    name: Text,
    expected_bytes: u64,
    measured_bytes: u64,
}

pub(crate) fn phases(run: &Run<'_>) -> Result<Markup> {
    let scene: WorkingSet = run.scene(KEY)?.unwrap_or_default();
    let (phases, more_phases) = first(&scene.phases, 100, "phases");
    Ok(html! {
        @if !phases.is_empty() { div.card {
            h3 { "Phases of a known size" }
            table {
                tr { th { "touching" } th.n { "expected" } th.n { "measured" } }
                @for phase in phases {
                    tr {
                        td { (phase.name) }
                        td.n { (size(phase.expected_bytes)) }
                        td.n { (size(phase.measured_bytes)) }
                    }
                }
            }
            (more_phases)
        } }
    })
}
