//! The guide's code is quoted from kernels, which do what it says.

use std::fs;

use crate::support::{Exits, kernel, runheap, workspace};

#[test]
fn each_example_is_part_of_the_kernel_that_its_section_links_to() {
    let read = |path: &str| {
        let text = fs::read_to_string(workspace().join("docs").join(path));
        text.unwrap().replace('\r', "")
    };
    let guide = read("guide.md");
    for section in guide.split("\n## ").skip(1) {
        let (_, link) = section.split_once("kernel](").expect(section);
        let source = read(link.split_once(')').unwrap().0);
        let (_, block) = section.split_once("```rust\n").expect(section);
        let (code, _) = block.split_once("```").unwrap();
        assert!(source.contains(code), "{code}");
    }
    assert_eq!(
        guide.matches("```rust").count(),
        guide.matches("\n## ").count()
    );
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
