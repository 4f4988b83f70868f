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
