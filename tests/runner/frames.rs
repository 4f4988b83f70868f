//! The scene `frames`, and the manual's kernels that take frames and stacks.

use serde_json::Value;

use crate::support::{Exits, kernel, runheap};

#[test]
fn the_scene_takes_all_ram_in_several_ways_and_gives_it_back() {
    for (memory, bytes) in [("512M", 512_u64 << 20), ("8G", 8 << 30)] {
        let saved = runheap(&["--json", "demo", "frames", "--memory", memory])
            .exits(0)
            .json();
        let steps = saved["scenes"]["frames"]["steps"].as_array().unwrap();
        let step = |name: &str| steps.iter().find(|it| it["name"] == name).unwrap();
        let free = |name| step(name)["free_frames"].as_u64().unwrap();
        let address = |step: &Value| {
            u64::from_str_radix(&step["address"].as_str().unwrap()[2..], 16).unwrap()
        };

        // The demo's heap has 64 MiB.
        let all = free("start");
        assert!((bytes - (80 << 20)..bytes).contains(&(all * 4096)), "{all}");
        assert_eq!(
            [free("all taken"), free("all freed"), free("end")],
            [0, all, all]
        );
        assert_eq!(
            step("end")["free_large_frames"],
            step("start")["free_large_frames"]
        );

        let (large, ring) = (address(step("2 MiB frame")), address(step("DMA ring")));
        assert_eq!([large % (2 << 20), ring % (64 << 10), ring >> 32], [0; 3]);
        assert_eq!(large >> 32 > 0, memory == "8G");
        assert_eq!(
            [free("2 MiB frame"), free("DMA ring")],
            [all - 512, all - 12]
        );
        assert!((all - free("heap grown")) * 4096 > 400 * 50_000);
    }
}

#[test]
fn a_global_heap_grows_from_frames_whose_free_ones_go_to_the_balloon() {
    runheap(&["boot", kernel("frames"), "--memory=128M"])
        .exits(0)
        .prints(&[
            "the heap has taken 2",
            "and now 0 MiB",
            "the host may have 12",
            "and then 0 MiB",
        ]);
}

#[test]
fn tasks_that_are_preempted_again_and_again_keep_their_own_tags() {
    let run = runheap(&["boot", kernel("tasks")]).exits(0);
    for line in [
        "net holds 3200 bytes",
        "disk holds 6400 bytes",
        "shell holds 9600 bytes",
    ] {
        run.prints(&[line]);
    }
}
