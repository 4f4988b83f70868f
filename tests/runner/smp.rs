//! Machines with several CPUs.

use crate::support::{Exits, kernel, runheap};

#[test]
fn the_kernel_tests_for_several_cpus_pass() {
    let run = runheap(&[
        "--cpus",
        "4",
        "--max-cpus",
        "6",
        "boot",
        kernel("smp-tests"),
    ])
    .exits(0);
    run.prints(&["cpus::", "test result: ok."]);
}

#[test]
fn the_scene_smp_passes_on_each_shape_of_machine() {
    for (online, possible) in [(1_u64, 1_u64), (2, 2), (4, 4), (8, 8), (3, 8)] {
        let run = runheap(&["demo", "smp", "--json"])
            .args([format!("--cpus={online}"), format!("--max-cpus={possible}")])
            .exits(0);
        let saved = run.says(&["Scene smp", "passed its audit"]).json();
        let number = |key: &str| saved["scenes"]["smp"][key].as_u64().expect(key);
        assert_eq!(
            (number("online_cpus"), number("possible_cpus")),
            (online, possible)
        );
        assert!(number("operations") >= 80_000 * online);
        assert!(number("interrupt_allocations") >= 40 * online);
        assert_eq!(number("foreign_frees") > 0, online > 1);
        assert_eq!((number("damaged_blocks"), number("leaked_bytes")), (0, 0));
    }
}

#[test]
fn lines_that_several_cpus_log_at_once_arrive_whole_and_in_order() {
    let run = runheap(&[
        "--cpus=4",
        "boot",
        kernel("smp-tests"),
        "--nocapture",
        "all_log_at_once",
    ])
    .exits(0);
    for cpu in 0..4 {
        let lines: Vec<_> = (0..100)
            .map(|line| format!("line {line} from CPU {cpu}, to its end"))
            .collect();
        run.prints(&lines.iter().map(String::as_str).collect::<Vec<_>>());
    }
}

#[test]
fn a_crash_on_another_cpu_is_reported() {
    for (test, story) in [
        ("overflows_its_stack", ["stack overflow", "cpus::recurse"]),
        (
            "faults_where_no_handler_helps",
            ["page fault: read of an unmapped page", "backtrace"],
        ),
    ] {
        let run = runheap(&["--cpus=4", "boot", kernel("smp-tests"), "--ignored", test]).exits(1);
        run.prints(&story);
    }
}

#[test]
fn the_fast_path_has_no_atomic_and_fewer_instructions_than_talcs() {
    let run = runheap(&["boot", kernel("instructions")]).exits(0);
    let figures = |row: String| -> Vec<u32> {
        let (_, rest) = run.stdout.split_once(&row).expect(&row);
        let words = rest.lines().next().unwrap().split([' ', ',']);
        words.filter_map(|word| word.parse().ok()).collect()
    };
    for function in ["alloc", "dealloc"] {
        let [ours, talc] = ["SmpHeap<KernelCpus>", "TalcLock<IrqSpin>"]
            .map(|heap| figures(format!("{heap} {function}:")));
        assert!(
            (0..3).all(|figure| ours[figure] < talc[figure]),
            "{}",
            run.stdout
        );
        assert_eq!((ours[3], talc[3]), (0, 1));
    }
}
