//! The report in headless Chromium. `.ci/browser` runs these.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::{Value, json};

use crate::report::{draw, format_1, read_json};
use crate::support::{Exits, runheap};

const DEADLINE: Duration = Duration::from_secs(120);
const LIGHT: &str = "--blink-settings=preferredColorScheme=1";
const DARK: &str = "--blink-settings=preferredColorScheme=0";
const HOSTILE: &str =
    r#"<script>"'></script><img src=x onerror=hacked=1><script>hacked=1</script>"#;

/// A run with every section, a recording's too.
fn saved_run() -> Value {
    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&["size", "--json"]);
    command.arg(crate::recording::format_1());
    let mut sized = (command.env("RUNHEAP_OUT_DIR", folder.path()).exits(0)).json();
    let mut recording = sized["scenes"]["recording"].take();
    // These add the caveat, and the widest address.
    recording["lost_events"] = json!(1);
    recording["failures"][0]["blockers"][0]["address"] = json!("0xffff800001100000");
    let mut saved = read_json(&format_1());
    saved["scenes"]["recording"] = recording;
    saved
}

/// Opens the report on `saved`, and returns what `probe.js` finds in it.
fn probe(saved: &Value, flags: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let page = draw(saved.to_string()).replacen(
        "<style>",
        "<script>errors = []; onerror = (error) => errors.push(error)</script><style>",
        1,
    );
    let probe = include_str!("../fixtures/report/probe.js");
    fs::write(path("page.html"), format!("{page}<script>{probe}</script>")).unwrap();

    let mut command = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    command
        .args([
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-sync",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args(["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", path("profile").display()))
        .args(["--window-size=1200,900", "--dump-dom"])
        .args(flags)
        .arg(path("page.html"))
        .stdout(File::create(path("dom")).unwrap())
        .stderr(File::create(path("log")).unwrap());
    // Chromium will not start as root with its sandbox on.
    if folder.path().metadata().unwrap().uid() == 0 {
        command.arg("--no-sandbox");
    }
    let mut child = command
        .spawn()
        .expect("put chromium on PATH, or name it in CHROMIUM");
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > DEADLINE {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(50));
    }

    let [dom, log] = ["dom", "log"].map(|name| fs::read_to_string(path(name)).unwrap());
    let found = dom
        .split_once("<findings>")
        .and_then(|it| it.1.split_once("</findings>"));
    let findings: Value = serde_json::from_str(found.expect(&log).0).unwrap();
    assert_eq!(findings["errors"], json!([]));
    assert_eq!(
        (&findings["hacked"], &findings["foreign"]),
        (&json!(false), &json!(0))
    );
    findings
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_is_legible_in_light_and_dark_and_its_controls_work() {
    for (scheme, is_dark) in [(LIGHT, false), (DARK, true)] {
        let found = probe(&saved_run(), &[scheme]);
        assert_eq!(found["dark"], is_dark);
        assert!(found["leastContrast"].as_f64().unwrap() >= 4.5, "{found}");
        assert_eq!(
            (&found["sections"], &found["overflow"]),
            (&json!(11), &json!(0))
        );
        assert_eq!(
            found["shown"],
            json!({"slider": [0], "click": [found["last"]]})
        );
        let saved = saved_run();
        let lowest = &saved["heap_maps"][0]["snapshots"][0]["areas"][0]["address"];
        assert_eq!(&found["address"], lowest);
        assert_eq!(found["zoom"], json!({"in": 1, "out": true}));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_fits_a_narrow_window() {
    let found = probe(&saved_run(), &["--window-size=500,900"]);
    assert_eq!(found["overflow"], 0);
    assert_eq!(found["recordingOverflow"], 0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_tag_named_script_stays_text_as_does_every_other_name() {
    fn poison(value: &mut Value) {
        match value {
            Value::String(text) => *text = HOSTILE.into(),
            Value::Array(items) => items.iter_mut().for_each(poison),
            Value::Object(fields) => (fields.iter_mut())
                .filter(|(key, _)| *key != "areas")
                .for_each(|(_, value)| poison(value)),
            _ => {}
        }
    }

    let mut saved = saved_run();
    saved["error"] = json!("");
    saved["scenes"]["tags"]["out_of_memory"] = json!("");
    saved["scenes"][HOSTILE] = json!({});
    poison(&mut saved);
    saved["scenes"]["recording"]["peak_map"]["areas"][0]["address"] = json!(HOSTILE);
    saved["scenes"]["tags"]["histograms"][0]["groups"][0]["holder"] = json!("<script>");
    let found = probe(&saved, &[]);
    assert_eq!(found["sections"], 11);
    let text = |key: &str| -> String {
        let codes = found[key].as_array().unwrap().iter();
        codes
            .map(|code| char::from(code.as_u64().unwrap() as u8))
            .collect()
    };
    assert_eq!(
        (&*text("firstTag"), &*text("heading")),
        ("<script>", HOSTILE)
    );
    assert!(text("firstHolder").starts_with(HOSTILE));
}
