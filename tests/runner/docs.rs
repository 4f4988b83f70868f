//! Kernel code in the docs cannot be a doctest, so it is quoted from kernels that the tests boot.

use std::fs;

use crate::support::workspace;

#[test]
fn every_kernel_example_is_part_of_a_kernel() {
    let read = |path| {
        fs::read_to_string(workspace().join(path))
            .unwrap()
            .replace('\r', "")
    };
    for (page, source) in [
        ("docs/advice.md", "tests/kernels/paged.rs"),
        ("docs/boot.md", "tests/kernels/minimal.rs"),
        ("docs/report.md", "tests/kernels/mapped.rs"),
        ("docs/smp.md", "allocator/tests/smp/manual.rs"),
        (
            "docs/tags.md",
            "tests/kernels/leaky.rs allocator/tests/tags/manual.rs",
        ),
        ("docs/testing.md", "tests/kernels/failing_tests.rs"),
        ("docs/working-set.md", "tests/kernels/watched.rs"),
    ] {
        let (text, source) = (read(page), source.split(' ').map(read).collect::<String>());
        let blocks: Vec<_> = text.split("```rust\n").skip(1).collect();
        assert!(!blocks.is_empty(), "{page}");
        for block in blocks {
            let (code, _) = block.split_once("```").unwrap();
            assert!(source.contains(code), "{page}:\n{code}");
        }
    }
}
