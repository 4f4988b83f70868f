//! The ways in for the fuzz targets. Each panics if the runner mishandles its input.

use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;

use crate::base::console::Console;
use crate::commands::cli::Cli;
use crate::commands::report;
use crate::demo::{SCENES, Scene};
use crate::findings::results::Results;
use crate::vm;

/// Any bytes as a saved run: they are refused or drawn, and their text stays text.
pub fn saved(bytes: &[u8]) {
    if let Ok(page) = report::draw(bytes) {
        assert!(!page.contains("<fuzz"), "text became markup");
    }
}

/// Any bytes from a guest: through every scene, into a saved run, which must open.
pub fn serial(bytes: &[u8]) {
    static CLI: LazyLock<Cli> = LazyLock::new(|| Cli::parse_from(["runheap"]));
    // A profile's files go beside it.
    static KERNEL: LazyLock<PathBuf> = LazyLock::new(|| std::env::temp_dir().join("runheap-fuzz"));

    let mut results = Results::default();
    let start = |scene: &Scene| (scene.name, (scene.view)(&KERNEL));
    let mut views: Vec<_> = SCENES.iter().map(start).collect();
    let mut has_records = false;
    vm::fuzz::split(bytes, |record| {
        has_records = true;
        views.retain_mut(|(_, view)| view.record(record).is_ok());
        let _ = results.heap_maps.record(record);
    });
    if !has_records {
        return;
    }
    for (name, view) in views {
        if let Ok(outcome) = view.finish(&CLI.machine, Console::new(false)) {
            results.scenes.insert(name.into(), outcome.json);
        }
    }
    let page = report::draw(results.into_json(None).as_bytes()).expect("the run does not open");
    assert!(!page.contains("<fuzz"), "text became markup");
}
