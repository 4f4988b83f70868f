//! Tags, from a kernel to a table.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Exits, kernel, line_of, runheap, workspace};

fn place(row: &Value) -> String {
    let site = &row["site"];
    format!("{}:{}", site["file"].as_str().unwrap(), site["line"])
}

#[test]
fn the_scene_finds_the_line_that_leaks() {
    let file = "kernel-demo/src/scenes/tags.rs";
    let source = fs::read_to_string(workspace().join(file)).unwrap();
    let line = source.lines().position(|it| it.contains("packet.to_vec()"));
    let leak = format!("tags.rs:{}", line.unwrap() + 1);

    for cpus in [1, 3] {
        let run = runheap(&["demo", "tags", "--json", &format!("--cpus={cpus}")]).exits(0);
        run.says(&["by origin", "<128", "free runs", "the heap is full", &leak]);
        let scene = &run.json()["scenes"]["tags"];
        assert!(place(&scene["leak"]).ends_with(&leak), "{}", scene["leak"]);
        assert_eq!(scene["leak"]["origin"], "net");

        let group = |table: usize, holder: &str, kind: &str| {
            let groups = scene["histograms"][table]["groups"].as_array().unwrap();
            let mut groups = groups.iter();
            groups.find(|it| it["holder"] == holder && it["kind"] == kind)
        };
        // Each CPU keeps 16 pages, of which the slot is the seventh.
        let pages = |table, holder| &group(table, holder, "page").unwrap()["counts"][6];
        assert_eq!([pages(0, "fs"), pages(1, "sda")], [16 * cpus; 2]);
        assert_eq!(pages(2, "fs"), 16);
        assert!(group(1, "httpd", "path").is_some() && group(1, "fs", "path").is_none());
    }
}

#[test]
fn a_site_is_the_users_line_for_box_new_vec_push_and_format() {
    let run = runheap(&["--json", "boot", kernel("leaky")]).exits(0);
    let tags = &run.json()["scenes"]["tags"];
    let changes = tags["differences"][0]["changes"].as_array().unwrap();
    assert_eq!(changes.len(), 3, "{changes:?}");
    for (change, code) in changes
        .iter()
        .zip(["Box::new([", "cookies.push", "format!("])
    {
        assert!(
            place(change).ends_with(&line_of("leaky.rs", code)),
            "{change}"
        );
        assert_eq!(change["site"]["function"], "leaky::serve");
        assert_eq!(change["blocks"], 100);
    }

    let table = &tags["histograms"][0];
    assert_eq!((&table["start"], &table["width"]), (&json!(16), &json!(8)));
    assert_eq!(
        table["groups"][0]["counts"],
        json!([0, 0, 0, 0, 0, 101, 0, 0])
    );
    assert_eq!(tags["heaps"][0]["chunks"][0]["total_bytes"], 8 << 20);
    run.says(&["httpd holds", r"<b>\u{1b}[2J at"]);
}

#[test]
fn a_panic_handler_can_say_who_took_the_memory() {
    let run = runheap(&["boot", kernel("leaky"), "hoard=1"]).exits(1);
    run.prints(&["no memory for 100000 bytes", "fs/cache", "httpd/request"]);
    run.says(&["memory allocation of 100000 bytes failed"]);
}
