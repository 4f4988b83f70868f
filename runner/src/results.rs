//! The results of a run: what `--json` prints, and what is saved with its report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::guest::Guest;
use crate::heap_maps::{self, HeapMap};
use crate::{console, files, report};

#[derive(Default)]
pub(crate) struct Results {
    pub(crate) scenes: Map<String, Value>,
    /// The scenes that don't fit the board, each with the reason.
    pub(crate) skipped: Map<String, Value>,
    pub(crate) heap_maps: heap_maps::Collector,
    /// The kernel's file, and the machine that it ran on.
    booted: Option<(PathBuf, String)>,
}

impl Results {
    pub(crate) fn booting(&mut self, guest: &Guest) {
        self.booted = Some((guest.kernel.path().into(), guest.machine.summary()));
    }

    /// Prints the JSON if it is wanted. If a kernel sent results, saves it and its report too.
    pub(crate) fn publish(mut self, error: Option<&anyhow::Error>, json: bool) {
        if self.scenes.is_empty() && self.heap_maps.maps.is_empty() {
            self.booted = None;
        }
        let kernel = self.booted.as_ref().map(|(kernel, _)| kernel.clone());
        let saved = self.into_json(error);
        // The guest's verdict stands even if this fails.
        if let Some(Err(error)) = kernel.map(|kernel| leave(&kernel, &saved)) {
            console::warning(&format!("no report was written: {error:#}"));
        }
        if json {
            let _ = io::stdout().write_all(saved.as_bytes());
        }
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
            scenes: Map<String, Value>,
            #[serde(skip_serializing_if = "Map::is_empty")]
            skipped: Map<String, Value>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            heap_maps: Vec<HeapMap>,
        }

        let (kernel, machine) = self.booted.unzip();
        let saved = Saved {
            format: report::FORMAT,
            ok: error.is_none(),
            error: error.map(|error| format!("{error:#}")),
            kernel: kernel.and_then(|path| Some(path.file_name()?.display().to_string())),
            machine,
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

fn leave(kernel: &Path, saved: &str) -> Result<()> {
    let path = files::leave(kernel, "run.json", saved.as_bytes())?;
    console::status("Saved", &path.display().to_string());
    let page = report::draw(saved.as_bytes()).context("cannot draw the saved run")?;
    let path = files::leave(kernel, "run.html", page.as_bytes())?;
    console::status("Report", &path.display().to_string());
    Ok(())
}
