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
        ("advice", "tests/kernels/paged.rs"),
        (
            "boards",
            "tests/kernels/boards/memories.rs tests/kernels/boards/static_heap.rs",
        ),
        ("boot", "tests/kernels/minimal.rs"),
        (
            "profiling",
            "tests/kernels/profiled.rs tests/kernels/profiler_tests.rs \
             arch/src/tools/pmu/mod.rs arch/src/tools/profiler/mod.rs",
        ),
        ("report", "tests/kernels/mapped.rs"),
        ("smp", "allocator/tests/smp/manual.rs"),
        (
            "tags",
            "tests/kernels/leaky.rs allocator/tests/tags/manual.rs",
        ),
        (
            "testing",
            "tests/kernels/failing_tests.rs tests/fixtures/foreign/src/bin/tested.rs",
        ),
        ("working-set", "tests/kernels/watched.rs"),
    ] {
        let source: String = sources.split(' ').map(read).collect();
        assert_quotes(&read(&format!("docs/{page}.md")), &source);
    }
}

#[test]
fn each_example_in_the_guide_is_part_of_the_kernel_that_its_section_links_to() {
    for section in read("docs/guide.md").split("\n## ").skip(1) {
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
