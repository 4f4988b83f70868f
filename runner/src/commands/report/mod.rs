//! `runheap report`: draws a saved run. Any command that has results leaves one, and its report.

#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::base::{console, files};
use crate::demo;
use crate::findings::results::Results;
use crate::findings::saved::{self, Run};
use crate::findings::{heap_map, page, profile, recording, tags, working_set};

pub(super) fn run(saved: &Path, output: Option<PathBuf>) -> Result<()> {
    let page = saved::read(saved).and_then(|bytes| draw(&bytes));
    let page = page.with_context(|| format!("cannot draw {}", saved.display()))?;
    let output = output.unwrap_or_else(|| saved.with_extension("html"));
    let real = output.canonicalize().ok();
    ensure!(
        real.is_none() || real != saved.canonicalize().ok(),
        "the report would replace the saved run, {}. Name another file with -o",
        saved.display()
    );
    files::write(&output, page.as_bytes())?;
    console::status("Report", &output.display().to_string());
    Ok(())
}

/// The report on the saved run in `bytes`.
pub(crate) fn draw(bytes: &[u8]) -> Result<String> {
    let text = saved::decode(bytes)?;
    let run = &Run::parse(&text)?;
    let [holders, free_runs] = tags::html::sections(run)?;
    let [size, refusals, calls] = recording::html::sections(run)?;
    let sections = [
        heap_map::html::section(&run.heap_maps),
        demo::headline(run)?,
        size,
        refusals,
        calls,
        holders,
        free_runs,
        working_set::html::section(run, demo::phases(run)?)?,
        profile::html::section(run)?,
    ];
    let sections = sections.into_iter().chain(demo::summaries(run)?);
    Ok(page::draw(run, &sections.flatten().collect::<Vec<_>>()).into_string())
}

/// Prints the JSON if it is wanted. If a kernel sent results, saves it and its report too.
pub(crate) fn publish(results: Results, error: Option<&anyhow::Error>, json: bool) {
    let kernel = results.sender();
    let saved = results.into_json(error);
    // The guest's verdict stands even if this fails.
    if let Some(Err(error)) = kernel.map(|kernel| leave(&kernel, &saved)) {
        console::warning(&format!("no report was written: {error:#}"));
    }
    if json {
        let _ = io::stdout().write_all(saved.as_bytes());
    }
}

fn leave(kernel: &Path, saved: &str) -> Result<()> {
    let path = files::leave(kernel, "run.json", saved.as_bytes())?;
    console::status("Saved", &path.display().to_string());
    let page = draw(saved.as_bytes()).context("cannot draw the saved run")?;
    let path = files::leave(kernel, "run.html", page.as_bytes())?;
    console::status("Report", &path.display().to_string());
    Ok(())
}
