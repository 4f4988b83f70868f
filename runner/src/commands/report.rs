//! `runheap report`: draws a saved run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{console, files, report};

pub(super) fn run(saved: &Path, output: Option<PathBuf>) -> Result<()> {
    let page = report::read(saved).and_then(|bytes| report::draw(&bytes));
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
