//! A UEFI program from outside the workspace, with the tools of `runheap-arch` and `runheap-guest`.

use std::fs;

use crate::few_lines::only_leak;
use crate::project::Project;

const TARGET: &str = "--target=x86_64-unknown-uefi";

#[test]
fn a_uefi_program_masks_interrupts_walks_its_stacks_and_has_its_leak_named() {
    let project = Project::new("uefi");
    let source = fs::read_to_string(project.path("src/main.rs")).unwrap();
    let line = source.lines().position(|it| it.contains("mem::forget"));
    let place = format!("main.rs:{}", line.unwrap() + 1);

    let run = project.cargo("run", "loader", &[TARGET, "--", "--json"]);
    assert_eq!(only_leak(&run.json()["scenes"]), (place, 5, 40));
    run.says(&["loader::load"]);
}

#[test]
fn a_uefi_program_has_tests() {
    let run = Project::new("uefi").cargo("test", "loader", &[TARGET]);
    run.prints(&["test result: ok. 2 passed"]);
}
