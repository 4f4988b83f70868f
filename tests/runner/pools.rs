//! The scene `pools`.

use std::fs;

use crate::support::{Exits, runheap, workspace};

#[test]
fn a_pool_builds_the_same_tree_with_few_heap_calls_and_traces_its_lines() {
    let saved = runheap(&["demo", "pools", "--json"]).exits(0).json();
    let scene = &saved["scenes"]["pools"];
    let calls = |index: usize| scene["builds"][index]["heap_allocations"].as_u64().unwrap();
    assert!(calls(0) > 100 * calls(1) && calls(1) > 0);
    assert_eq!(calls(2), 0);

    let source = fs::read_to_string(workspace().join("kernel-demo/src/scenes/pools.rs")).unwrap();
    let sites = scene["sites"].as_array().unwrap();
    assert_eq!(sites.len(), 3);
    for site in sites {
        let line = site["line"].as_u64().unwrap() as usize;
        assert!(source.lines().nth(line - 1).unwrap().contains("pool."));
    }
}
