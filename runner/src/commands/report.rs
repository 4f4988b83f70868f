//! `runheap report`, and the saved run and report that a boot leaves beside its kernel.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context, Result, ensure};

use crate::{console, report, sources};

/// Names the folder for a boot's two files. Unlike an option, it passes through `cargo run`.
const FOLDER_VARIABLE: &str = "RUNHEAP_REPORT_DIR";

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
    sources::write_file(&output, page.as_bytes())?;
    console::status("Report", &output.display().to_string());
    Ok(())
}

/// Saves a run of `kernel`, and its report. The guest's verdict stands even if that fails.
pub(super) fn leave(kernel: &Path, saved: &str) {
    let folder = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
    let folder = folder.map_or_else(|| kernel.with_file_name(""), PathBuf::from);
    let name = kernel.file_name().unwrap_or_default().display();
    let write = |verb, ending, text: &str| {
        let path = folder.join(format!("{name}.{ending}"));
        replace(&path, text)
            .with_context(|| format!("{FOLDER_VARIABLE} can name another folder"))?;
        console::status(verb, &path.display().to_string());
        anyhow::Ok(())
    };
    let written = write("Saved", "run.json", saved).and_then(|()| {
        let page = report::draw(saved.as_bytes()).context("cannot draw the saved run")?;
        write("Report", "run.html", &page)
    });
    if let Err(error) = written {
        console::warning(&format!("no report was written: {error:#}"));
    }
}

/// Writes a file in one step, so that two runs that end together cannot mix theirs.
fn replace(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension(format!("{}.tmp", process::id()));
    let written = sources::write_file(&draft, text.as_bytes()).and_then(|()| {
        fs::rename(&draft, path).with_context(|| format!("cannot write {}", path.display()))
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
