//! Programs that were written for the first release still build unchanged, and do what they did.

use std::fs::{self, File};

use serde_json::json;

use crate::project::Project;
use crate::support::{Exits, runheap, workspace};

#[test]
fn the_guides_kernels_build_and_run_as_they_were_released() {
    let project = Project::new("released/guide");
    let flags = "['-Clink-arg=-Trunheap.x', '-Cforce-frame-pointers=yes']";
    let flags = format!("--config=target.x86_64-unknown-none.rustflags={flags}");
    for (name, lines) in [
        ("from_embedded_alloc", &["320 bytes are live"][..]),
        ("from_talc", &["500000 bytes are live"]),
        ("many_cpus", &["the sum is 5050"; 2]),
        ("leak", &["net has kept 1500 bytes"]),
        ("paged", &["KiB reported"]),
        ("profiled", &["profiled::churn"]),
    ] {
        project.cargo("build", name, &[&flags, "--config=env.DEFMT_LOG='info'"]);
        runheap(&["--cpus=2", "boot"])
            .arg(project.path(name))
            .current_dir(project.path("."))
            .exits(0)
            .prints(lines);
    }
}

#[test]
fn the_foreign_kernels_build_and_run_as_they_were_released() {
    let project = Project::new("released/foreign");
    let [heap, guest] = ["allocator", "runner/guest"].map(|path| json!(workspace().join(path)));
    project.edit_manifest(
        r#"linked_list_allocator = "0.10""#,
        &format!(
            "linked_list_allocator = {{ package = 'runheap', path = {heap} }}\n\
             runheap-guest = {{ path = {guest} }}"
        ),
    );

    project.cargo("run", "heap", &[]).prints(&[
        "the sum is 499500\n",
        "0 used, 204800 free of 204800\n",
        "on runheap::",
    ]);
    let logs = project.cargo("run", "logs", &["--features=defmt"]);
    logs.prints(&["a banner\n", "ERROR 4294836234 and two", "last words\n"]);
    let tests = project.cargo("test", "tested", &["--features=own-panic-handler"]);
    tests.prints(&["test result: ok. 2 passed"]);

    project.cargo("build", "shell", &[]);
    fs::write(project.path("keys"), "fox.").unwrap();
    runheap(&["boot"])
        .arg(project.path("shell"))
        .stdin(File::open(project.path("keys")).unwrap())
        .exits(0)
        .prints(&["FOX"]);
}
