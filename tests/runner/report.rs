//! `runheap report`, and the files that a run leaves.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Exits, assert_in_order, kernel, runheap, workspace};

/// The demo's scenes as the first release saved them, from two real runs. It never changes.
pub(crate) fn format_1() -> PathBuf {
    workspace().join("tests/fixtures/report/format-1.json")
}

pub(crate) fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Runs `runheap report` on a file with these bytes, and returns the page.
pub(crate) fn draw(saved: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my run.json"), saved).unwrap();
    let mut command = runheap(&["report", "my run.json"]);
    (command.current_dir(&folder).exits(0)).says(&["Report my run.html"]);
    fs::read_to_string(folder.path().join("my run.html")).unwrap()
}

/// How many pages of a snapshot are in the state that has this letter.
fn pages(snapshot: &Value, letter: char) -> u64 {
    let areas = snapshot["areas"].as_array().unwrap().iter();
    let words = areas.flat_map(|area| area["pages"].as_str().unwrap().split(' '));
    let counts = words.filter_map(|word| word.strip_suffix(letter));
    counts.map(|count| count.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_run_in_format_1_opens_with_every_section() {
    let page = draw(fs::read(format_1()).unwrap());
    assert_in_order(
        &page,
        &[
            "<h2>Heap map",
            "volatile <b>",
            "<h2>Against linked_list_allocator",
            "These times are emulated",
            "<h2>Tags",
            "<h2>Free runs",
            "<h2>Working set",
            "<h2>Flame graph",
            "<h2>Workloads",
            "<h2>Pages given back",
        ],
    );
}

#[test]
fn a_run_that_powershell_saved_gives_the_same_page() {
    let text = fs::read_to_string(format_1()).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let bytes: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(draw(bytes) == draw(text));
}

#[test]
fn a_file_that_cannot_be_drawn_is_named_with_the_cause_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let whole = fs::read(format_1()).unwrap();
    fs::write(path("cut.json"), &whole[..whole.len() / 2]).unwrap();
    fs::write(path("new.json"), r#"{"format": 2}"#).unwrap();
    let huge = fs::File::create(path("huge.json")).unwrap();
    huge.set_len((64 << 20) + 1).unwrap();
    fs::write(path("run.html"), &whole).unwrap();

    for (name, cause) in [
        ("cut.json", "cut short"),
        ("new.json", "Update runheap"),
        ("huge.json", "larger than 64 MiB"),
        ("missing.json", "os error 2"),
        ("run.html", "Name another file with -o"),
    ] {
        let mut command = runheap(&["report", name]);
        command.current_dir(&folder).exits(2).says(&[name, cause]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
    assert!(fs::read(path("run.html")).unwrap() == whole);
}

#[test]
fn the_demo_leaves_its_run_and_the_report_that_the_run_alone_gives() {
    let folder = tempfile::tempdir().unwrap();
    let [saved, page] =
        ["json", "html"].map(|it| folder.path().join(format!("kernel-demo.run.{it}")));
    let mut command = runheap(&["demo", "workloads", "advice", "--json"]);
    let run = command.env("RUNHEAP_OUT_DIR", folder.path()).exits(0);
    run.says(&[
        "Saved",
        saved.to_str().unwrap(),
        "Report",
        page.to_str().unwrap(),
    ]);
    assert_eq!(read_json(&saved), run.json());
    assert!(fs::read_to_string(page).unwrap() == draw(&run.stdout));

    let saved = run.json();
    let [programs, advice] =
        [0, 1].map(|heap| saved["heap_maps"][heap]["snapshots"].as_array().unwrap());
    assert!(programs.iter().any(|snapshot| pages(snapshot, 's') > 100));
    let purged = advice.iter().find(|it| it["label"] == "purged").unwrap();
    assert_eq!(
        saved["scenes"]["advice"]["volatile_bytes"],
        pages(purged, 'v') * 4096
    );
}

#[test]
fn any_kernel_gets_a_report_even_if_it_crashes() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&["boot", kernel("mapped"), "crash"]);
    command.env("RUNHEAP_OUT_DIR", folder.path()).exits(1);

    let saved = read_json(&folder.path().join("mapped.run.json"));
    let [filled, thinned] = [0, 1].map(|index| &saved["heap_maps"][0]["snapshots"][index]);
    assert_eq!(
        (pages(filled, 'b') > 64 * 20_000 / 4096, pages(filled, 'f')),
        (true, 0)
    );
    assert!(pages(thinned, 'f') >= 15 * 13);
    let page = fs::read_to_string(folder.path().join("mapped.run.html")).unwrap();
    assert_in_order(
        &page,
        &[
            ">failed<",
            "&lt;script&gt;",
            "<h2>Heap map",
            "<h2>Free runs",
        ],
    );
}

#[test]
fn a_folder_that_cannot_be_written_does_not_change_the_verdict() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = runheap(&["boot", kernel("mapped")]);
    let run = command.env("RUNHEAP_OUT_DIR", file.path()).exits(0);
    run.says(&["warning: no report was written", "RUNHEAP_OUT_DIR"]);
}

#[test]
fn a_kernel_that_sends_no_results_leaves_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&["boot", kernel("minimal")]);
    command.env("RUNHEAP_OUT_DIR", folder.path()).exits(0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
