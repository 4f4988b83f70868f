//! Kernel code in the docs cannot be a doctest, so it is quoted from kernels that the tests boot.

use std::fs;

use crate::support::{Exits, kernel, runheap, workspace};

/// A file of the repository, with the examples in its module's doc as plain code.
fn read(path: &str) -> String {
    let text = fs::read_to_string(workspace().join(path)).expect(path);
    (text.replace('\r', "").replace("//! ", "")).replace("//!", "")
}

#[track_caller]
fn assert_quotes(text: &str, source: &str) {
    let blocks: Vec<_> = text.split("```rust\n").skip(1).collect();
    assert!(!blocks.is_empty(), "{text}");
    for block in blocks {
        let (code, _) = block.split_once("```").unwrap();
        assert!(source.contains(code), "{code}");
    }
}

#[test]
fn every_kernel_example_is_part_of_code_that_is_compiled() {
    for (page, sources) in [
        ("advice", "kernel-demo/examples/paged.rs"),
        (
            "firmware",
            "kernel-demo/examples/memories.rs kernel-demo/examples/static-heap.rs \
             kernel-demo/cortex-m-rt/wrappers.rs",
        ),
        (
            "boot",
            "kernel-demo/examples/minimal.rs kernel-demo/examples/tasks.rs",
        ),
        ("frames", "kernel-demo/examples/frames.rs"),
        ("c", "tests/fixtures/libc/build.rs"),
        (
            "profiling",
            "kernel-demo/examples/profiled.rs tests/kernels/src/bin/profiler-tests.rs \
             arch/src/tools/pmu/mod.rs arch/src/tools/profiler/mod.rs \
             tests/fixtures/foreign/src/bin/timed.rs",
        ),
        (
            "limits",
            "allocator/tests/limits.rs tests/kernels/src/bin/refused-tests.rs",
        ),
        ("recording", "kernel-demo/examples/recorded.rs"),
        ("report", "kernel-demo/examples/mapped.rs"),
        (
            "smp",
            "kernel-demo/examples/many-cpus.rs allocator/tests/smp/manual.rs",
        ),
        (
            "tags",
            "kernel-demo/examples/leaky.rs allocator/tests/tags/manual.rs \
             tests/fixtures/foreign/src/bin/leak.rs",
        ),
        (
            "testing",
            "tests/kernels/src/bin/failing-tests.rs tests/fixtures/foreign/src/bin/tested.rs",
        ),
        ("working-set", "kernel-demo/examples/watched.rs"),
    ] {
        let source: String = sources.split(' ').map(read).collect();
        assert_quotes(&read(&format!("docs/{page}.md")), &source);
    }
    assert_quotes(&read("README.md"), &read("kernel-demo/examples/minimal.rs"));
}

#[test]
fn each_example_of_switching_is_part_of_the_kernel_that_its_section_links_to() {
    for section in read("docs/switching.md").split("\n## ").skip(1) {
        let (_, link) = section.split_once("kernel](../").expect(section);
        assert_quotes(section, &read(link.split_once(')').unwrap().0));
    }
}

#[test]
fn the_guides_own_kernels_do_what_it_says() {
    for (name, lines) in [
        ("from-embedded-alloc", &["320 bytes are live"][..]),
        ("from-talc", &["500000 bytes are live"]),
        ("many-cpus", &["the sum is 5050"; 2]),
        ("leak", &["net has kept 1500 bytes"]),
    ] {
        runheap(&["boot", kernel(name), "--cpus=2"])
            .exits(0)
            .prints(lines);
    }
}

#[test]
fn the_guide_lists_every_example_and_its_command_boots_one() {
    let guide = read("docs/guide.md");
    for entry in fs::read_dir(workspace().join("kernel-demo/examples")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(guide.contains(&format!("/examples/{name}) |")), "{name}");
    }

    let line = "cargo example many-cpus -- --cpus 4";
    assert!(guide.contains(line));
    // The alias builds and runs the runner. This one is built already.
    let config = read(".cargo/config.toml");
    let (_, alias) = config.split_once("\nexample = \"kernel ").unwrap();
    runheap(&["cargo"])
        .args(alias.split('"').next().unwrap().split(' '))
        .args(line.split(' ').skip(2))
        .exits(0)
        .prints(&["the sum is 5050"; 4]);
}
