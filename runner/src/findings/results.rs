//! The results of a run: what `--json` prints, and what is saved with its report.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value};

use super::heap_map::{self, HeapMap};
use super::saved::FORMAT;
use crate::vm::Machine;

#[derive(Default)]
pub(crate) struct Results {
    pub(crate) scenes: Map<String, Value>,
    /// The scenes that don't fit the board, each with the reason.
    pub(crate) skipped: Map<String, Value>,
    pub(crate) heap_maps: heap_map::Collector,
    /// What the command was asked, for the top of the JSON.
    pub(crate) answers: Map<String, Value>,
    /// The kernel's file, and the machine that it ran on.
    booted: Option<(PathBuf, String)>,
}

impl Results {
    pub(crate) fn booting(&mut self, kernel: &Path, machine: &Machine) {
        self.came_from(kernel, machine.summary());
    }

    /// Their files will be left beside `file`.
    pub(crate) fn came_from(&mut self, file: &Path, machine: String) {
        self.booted = Some((file.into(), machine));
    }

    /// The file of the kernel that sent the results, if there are any.
    pub(crate) fn sender(&self) -> Option<PathBuf> {
        let has_any = !self.scenes.is_empty() || !self.heap_maps.maps.is_empty();
        Some(self.booted.as_ref().filter(|_| has_any)?.0.clone())
    }

    pub(crate) fn into_json(self, error: Option<&anyhow::Error>) -> String {
        #[derive(Serialize)]
        struct Saved {
            format: u64,
            ok: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            kernel: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            machine: Option<String>,
            #[serde(flatten)]
            answers: Map<String, Value>,
            scenes: Map<String, Value>,
            #[serde(skip_serializing_if = "Map::is_empty")]
            skipped: Map<String, Value>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            heap_maps: Vec<HeapMap>,
        }

        let (kernel, machine) = self.sender().and(self.booted).unzip();
        let saved = Saved {
            format: FORMAT,
            ok: error.is_none(),
            error: error.map(|error| format!("{error:#}")),
            kernel: kernel.and_then(|path| Some(path.file_name()?.display().to_string())),
            machine,
            answers: self.answers,
            scenes: self.scenes,
            skipped: self.skipped,
            heap_maps: self.heap_maps.maps,
        };
        let text = serde_json::to_string_pretty(&saved).expect("all keys are strings");
        // JSON lets some control characters through, and a terminal may be reading.
        let mut ascii = String::new();
        for unit in text.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => ascii.push(byte.into()),
                _ => ascii += &format!("\\u{unit:04x}"),
            }
        }
        ascii + "\n"
    }
}
