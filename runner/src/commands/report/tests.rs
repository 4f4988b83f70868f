//! What the reader takes and refuses, and what the page makes of it.

use serde_json::{Value, json};

use super::draw;
use crate::findings::saved::MAX_BYTES;

fn small_run() -> Value {
    let row = json!({"name": "größe 🦀", "runheap_nanos": 2_000_000, "linked_list_allocator_nanos": 5_000_000});
    let versus = json!({"emulated": true, "rounds": 3, "workloads": [row]});
    json!({"format": 1, "ok": true, "scenes": {"versus": versus}})
}

fn page(run: &Value) -> String {
    draw(run.to_string().as_bytes()).unwrap()
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, cause: &str) {
    let error = format!("{:#}", draw(bytes.as_ref()).unwrap_err());
    assert!(error.contains(cause) && error.len() < 1000, "{error}");
}

/// `text` in UTF-8 and both kinds of UTF-16, each with and without a byte-order mark.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let forms = |text: String| {
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        [
            text.clone().into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ]
    };
    [text.into(), format!("\u{feff}{text}")].map(forms).concat()
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_page() {
    let text = format!("{:#}\n", small_run()).replace('\n', "\r\n");
    for bytes in encodings(&text) {
        assert_eq!(draw(&bytes).unwrap(), page(&small_run()));
    }
}

#[test]
fn a_run_that_is_cut_anywhere_is_refused_as_cut_short() {
    for bytes in encodings(&small_run().to_string()) {
        for len in 4..bytes.len() {
            assert_refused(&bytes[..len], "cut short");
        }
    }
}

#[test]
fn a_newer_format_is_refused_whatever_else_it_has() {
    assert_refused(
        r#"{"scenes": [1], "format": 2}"#,
        "format 2, and this runheap reads up to",
    );
}

#[test]
fn what_is_no_saved_run_is_refused_with_the_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("\u{feff}\r\n", "empty"),
        ("[1, true, {}]", "does not start with a JSON object"),
        ("   Booting kernel\n{}", "2>&1"),
        ("{\0\0\0}\0\0\0", "not text in UTF-8 or UTF-16"),
        ("{}", "no `format`"),
        (r#"{"format": 0}"#, "`format` is 0"),
        (r#"{"format": "1"}"#, r#"`format` is "1""#),
        (r#"{"format": 1} {"format": 1}"#, "trailing characters"),
        (r#"{"format": 1, "ok": true}"#, "missing field `scenes`"),
        (
            r#"{"format": 1, "ok": true, "scenes": {"versus": {}}}"#,
            "scene `versus` is malformed",
        ),
    ] {
        assert_refused(text, cause);
    }
    assert_refused(
        json!({"format": 1, "ok": "no".repeat(9999)}).to_string(),
        "expected a boolean",
    );
}

#[test]
fn a_run_beyond_a_limit_is_refused() {
    assert_refused(vec![0; MAX_BYTES as usize + 1], "larger than 64 MiB");

    let mut run = small_run();
    let area = json!({"address": "0x0", "pages": vec!["1b"; 500_000].join(" ")});
    run["heap_maps"] = json!([{"heap": "", "snapshots": [{"label": "", "areas": [area]}]}]);
    assert_refused(
        run.to_string(),
        "500001 stretches of pages; the limit is 500000",
    );
}

#[test]
fn keys_and_scenes_of_a_later_release_are_ignored() {
    let mut run = small_run();
    run["later"] = json!([1]);
    run["scenes"]["versus"]["later"] = json!({});
    assert_eq!(page(&run), page(&small_run()));
    run["scenes"]["later"] = json!(7);
    assert!(page(&run).contains("Scenes in the saved run: later, versus."));
}

#[test]
fn only_the_scenes_of_the_run_get_sections() {
    let page = page(&small_run());
    assert_eq!(page.matches("<section").count(), 1);
    assert!(page.contains("größe 🦀") && page.contains("2.5×"));
}

#[test]
fn a_working_sets_times_count_the_ticks_that_were_skipped() {
    let level = json!({"snapshots_per_step": 4, "overwritten_steps": 0, "bytes": [64]});
    let report = json!({
        "name": "", "unit_bytes": 64, "total_bytes": 64, "written_bytes": 0, "complete": true,
        "snapshots": 5, "skipped_ticks": 10, "period_nanos": 1_000_000,
        "levels": [level], "origins": [],
    });
    let mut run = small_run();
    run["scenes"]["working-set"] = json!({"reports": [report]});
    let page = page(&run);
    assert!(page.contains("over 15 ms") && page.contains("<td>12 ms"));
}

#[test]
fn times_are_called_emulated_only_if_they_are() {
    let mut run = small_run();
    assert!(page(&run).contains("emulated"));
    run["scenes"]["versus"]["emulated"] = json!(false);
    assert!(!page(&run).contains("emulated"));
}
