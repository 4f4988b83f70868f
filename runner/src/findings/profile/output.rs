//! What the user gets of a profile.

use std::io;

use serde_json::{Map, Value, json};

use super::{KEY, Profile, Source, flame, pprof};
use crate::base::console::{self, Console, inert};
use crate::base::files;
use crate::vm::Machine;

const TOP_FUNCTIONS: usize = 15;
const NAME_COLUMNS: usize = 80;

impl Profile {
    /// Prints the profile, writes its files, and returns its JSON. A file that cannot be written
    /// gets a warning.
    pub(crate) fn publish(&self, machine: &Machine, console: Console) -> Value {
        let emulated = machine.is_emulated();
        let method = self.method(emulated);
        self.print(&method, emulated, console);
        self.warnings().iter().for_each(|it| console::warning(it));

        let mut paths = Map::new();
        for (key, extension, bytes) in self.files(&method) {
            let ending = format!("{}.{extension}", self.name());
            let leave = || files::leave(&self.kernel, &ending, &bytes?);
            match leave() {
                Ok(path) => {
                    console.line(&format!("  {key:<11}  {}", path.display()));
                    paths.insert(key.into(), path.to_string_lossy().into());
                }
                Err(error) => console::warning(&format!("{error:#}")),
            }
        }
        console.line("");

        let mut json = self.json();
        json["emulated"] = emulated.into();
        json["files"] = paths.into();
        json
    }

    /// What tells it from the other profiles of its boot.
    pub(crate) fn name(&self) -> String {
        match self.number {
            1 => KEY.into(),
            number => format!("{KEY}-{number}"),
        }
    }

    fn title(&self) -> String {
        let kernel = self.kernel.file_name().unwrap_or_default();
        format!("{}.{}", kernel.display(), self.name())
    }

    /// One line that says where the samples came from.
    fn method(&self, emulated: bool) -> String {
        let source = match &self.source {
            Source::Pmu { event, period } => format!("the PMU, one every {period} {event}"),
            Source::Timer { hertz, .. } => format!("a timer at {hertz} Hz"),
            Source::Monitor { hertz } => format!("QEMU's monitor at {hertz} Hz"),
        };
        let machine = if emulated { ", on an emulated CPU" } else { "" };
        let samples = self.calls.samples();
        inert(&format!("{samples} samples from {source}{machine}")).replace('\n', " ")
    }

    /// Each file's key in the JSON, its extension, and its contents.
    pub(super) fn files(&self, method: &str) -> Vec<(&str, &str, io::Result<Vec<u8>>)> {
        let folded = flame::folded(&self.calls);
        // No samples make no graph, and one from an earlier run must not pass for this one's.
        let drawn = if folded.is_empty() {
            "(no samples) 1"
        } else {
            &folded
        };
        let svg = flame::graph(drawn, &inert(&self.title()), method);
        vec![
            ("flame_graph", "svg", svg),
            ("folded", "folded", Ok(folded.into_bytes())),
            ("pprof", "pb.gz", pprof::encode(self, method)),
        ]
    }

    fn print(&self, method: &str, is_emulated: bool, console: Console) {
        let samples = self.calls.samples();
        let percent = |part: u64| format!("{:.1}%", part as f64 * 100.0 / samples as f64);
        let shares = self.calls.shares();
        let rows: Vec<_> = (shares.iter().take(TOP_FUNCTIONS))
            .map(|share| {
                [
                    fit(share.function),
                    percent(share.own),
                    percent(share.total),
                ]
            })
            .collect();
        if !rows.is_empty() {
            console.table(["function", "self", "total"], &rows);
        }

        console.line(&format!("  {method}."));
        if is_emulated && matches!(self.source, Source::Monitor { .. }) {
            console.line(
                "  The times are emulated: these are shares of QEMU's work, not of a chip's.",
            );
        }
        if let Source::Timer {
            reason: Some(why), ..
        } = &self.source
        {
            console.line(&format!("  {why}."));
        }
        if matches!(self.source, Source::Monitor { .. }) {
            return console.line(&format!(
                "  Left out: {} outside the kernel's code, and {} for want of room.\n",
                self.total(|cpu| cpu.unknown_code),
                self.total(|cpu| cpu.lost_buffer_full),
            ));
        }
        console.line(&format!(
            "  Received {}: {} kept, {} lost to a full ring, {} lost to a full event buffer, \
             {} in no known code.\n",
            self.total(|cpu| cpu.received),
            self.total(|cpu| cpu.kept),
            self.total(|cpu| cpu.lost_ring_full),
            self.total(|cpu| cpu.lost_buffer_full),
            self.total(|cpu| cpu.unknown_code),
        ));
    }

    pub(super) fn json(&self) -> Value {
        let top = self.calls.shares().into_iter().take(TOP_FUNCTIONS);
        let top = top.map(|it| json!({"function": it.function, "self": it.own, "total": it.total}));
        let stacks = self.calls.by_functions().into_iter();
        let stacks = stacks.map(|(frames, samples)| json!({"frames": frames, "samples": samples}));
        let mut json = json!({
            "cpu_type": self.cpu_type,
            "pointer_bytes": self.pointer_bytes,
            "samples": {
                "received": self.total(|cpu| cpu.received),
                "kept": self.total(|cpu| cpu.kept),
                "lost_ring_full": self.total(|cpu| cpu.lost_ring_full),
                "lost_buffer_full": self.total(|cpu| cpu.lost_buffer_full),
                "unknown_code": self.total(|cpu| cpu.unknown_code),
            },
            "cpus": self.cpus,
            "throttled": self.throttled,
            "warnings": self.warnings(),
            "top": top.collect::<Value>(),
            "functions": self.calls.functions,
            "stacks": stacks.collect::<Value>(),
        });
        match &self.source {
            Source::Pmu { event, period } => {
                json["source"] = json!("pmu");
                json["event"] = json!(event);
                json["period"] = json!(period);
            }
            Source::Timer { hertz, reason } => {
                json["source"] = json!("timer");
                json["hertz"] = json!(hertz);
                json["fallback_reason"] = json!(reason);
            }
            Source::Monitor { hertz } => {
                json["source"] = json!("monitor");
                json["hertz"] = json!(hertz);
            }
        }
        json
    }
}

/// A name that is too long for the table, without its middle.
fn fit(name: &str) -> String {
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= NAME_COLUMNS {
        return name.into();
    }
    let half = NAME_COLUMNS / 2;
    let (start, end) = (
        &characters[..half - 1],
        &characters[characters.len() - half..],
    );
    start.iter().chain(&['…']).chain(end).collect()
}
