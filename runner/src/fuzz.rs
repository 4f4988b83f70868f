//! The ways in for the fuzz targets. Each panics if the runner mishandles its input.

use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::base::board::BOARDS;
use crate::base::console::Console;
use crate::commands::cli::Cli;
use crate::commands::report;
use crate::demo::{SCENES, Scene};
use crate::findings::recording::{self, sizing::Heap};
use crate::findings::results::Results;
use crate::vm;

/// Any bytes as a saved run: they are refused or drawn, and their text stays text.
pub fn saved(bytes: &[u8]) {
    if let Ok(page) = report::draw(bytes) {
        assert!(!page.contains("<fuzz"), "text became markup");
    }
}

/// Any bytes as a trace, or as a recording's file or entries: they are refused, or shown and drawn.
pub fn recording(bytes: &[u8]) {
    let whole = match bytes {
        // No fuzzer would guess the checksum.
        [b'~', entries @ ..] => {
            let header = b"runheap recording, format 1\n4 cortex-m0\n".to_vec();
            let mut packed = GzEncoder::new(header, Compression::none());
            packed.write_all(entries).and(packed.finish()).unwrap()
        }
        _ => bytes.into(),
    };
    let Ok((_, mut summary, steps)) = recording::read(&whole[..]) else {
        return;
    };
    let (board, heap) = match bytes.len() % 3 {
        0 => (&BOARDS[0], Heap::Locked),
        index => (&BOARDS[index - 1], Heap::Firmware),
    };
    // Larger heaps would only take time.
    if steps.floor < 2048 && steps.placement().0 <= 32 << 10 {
        let sizes = steps.search(heap, board).unwrap().expect("no size fits");
        assert!(summary.peak_bytes < sizes.smallest && sizes.smallest <= sizes.safe);
        summary.size = Some(steps.answer(sizes, heap, board));
    }
    summary.show(Console::new(false));
    let mut results = Results::default();
    (results.scenes).insert(recording::KEY.into(), serde_json::json!(summary));
    let page = report::draw(results.into_json(None).as_bytes()).expect("the run does not open");
    assert!(!page.contains("<fuzz"), "text became markup");
}

/// Any bytes from a guest: through every scene, into a saved run, which must open.
pub fn serial(bytes: &[u8]) {
    static CLI: LazyLock<Cli> = LazyLock::new(|| Cli::parse_from(["runheap"]));
    // A profile's files go beside it.
    static KERNEL: LazyLock<PathBuf> = LazyLock::new(|| std::env::temp_dir().join("runheap-fuzz"));

    let mut results = Results::default();
    let start = |scene: &Scene| (scene.name, (scene.view)(&KERNEL, &CLI.machine));
    let mut views: Vec<_> = SCENES.iter().map(start).collect();
    let mut has_records = false;
    vm::fuzz::split(bytes, |event| {
        has_records = true;
        views.retain_mut(|(_, view)| view.take(event).is_ok());
        if let vm::Event::Record(record) = event {
            let _ = results.heap_maps.record(record);
        }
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
