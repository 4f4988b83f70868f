//! Machines with several CPUs.

use std::fs;

use object::{Object, ObjectSection};

use crate::boards::{self, VIRT};
use crate::images::words;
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
fn they_pass_on_the_boards_with_a_device_tree() {
    for board in VIRT {
        let boot = ["--cpus=4", "boot", boards::kernel(board, "smp-tests")];
        runheap(&boot)
            .exits(0)
            .prints(&["cpus::", "tags::", "test result: ok."]);
        let run = runheap(&boot)
            .args(["--ignored", "overflows_its_stack"])
            .exits(1);
        run.prints(&["stack overflow", "cpus::recurse"]);
    }
}

#[test]
fn aarch64_also_starts_at_el2_and_with_a_gic_of_version_3() {
    runheap(&["--cpus=4", "boot", boards::kernel("aarch64", "smp-tests")])
        .args(["--qemu-args", "-machine virtualization=on,gic-version=3"])
        .args(["goes_offline", "timer_ticks"])
        .exits(0)
        .prints(&["2 passed"]);
    // More than version 2 can have, and more than one cluster's.
    let run = runheap(&["--board=aarch64", "--cpus=17", "demo", "pools"]).exits(0);
    run.says(&["17 CPUs"]);
}

/// Where the loader of [`boot_with_root_pointer`] is, and where the tables that it carries are.
const LOADER: u32 = 64 << 20;
const TABLES: u32 = LOADER + 16;

/// Runs a test that needs four CPUs, behind a loader that changes PVH's pointer to ACPI's tables.
fn boot_with_root_pointer(pointer: u32, tables: &[u8], present_cpus: &str) {
    let mut file = fs::read(kernel("smp-tests")).unwrap();
    let elf = object::File::parse(&*file).unwrap();
    let note = elf.section_by_name(".note.pvh").unwrap();
    let note = note.file_range().unwrap().0 as usize;
    let entry = &mut file[note + 16..][..4];
    // `mov dword [ebx + 32], pointer; mov eax, entry; jmp eax`, and two bytes to spare.
    let code = [
        b"\xc7\x43\x20",
        &pointer.to_le_bytes()[..],
        b"\xb8",
        entry,
        b"\xff\xe0\0\0",
    ];
    let loader = [&code.concat(), tables].concat();
    entry.copy_from_slice(&LOADER.to_le_bytes());

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernel"), file).unwrap();
    fs::write(folder.path().join("loader"), loader).unwrap();
    let device = format!("-device loader,file=loader,addr={LOADER},force-raw=on");
    runheap(&[
        "--cpus",
        present_cpus,
        "boot",
        "kernel",
        "--qemu-args",
        &device,
    ])
    .arg("the_cpus_are_known_before_they_start")
    .current_dir(folder.path())
    .exits(0)
    .prints(&["1 passed"]);
}

#[test]
fn acpis_tables_are_searched_for_if_the_loader_gives_no_pointer() {
    boot_with_root_pointer(0, &[], "4");
}

#[test]
fn cpus_that_the_madt_lists_by_their_x2apic_ids_are_started() {
    let sealed = |mut bytes: Vec<u8>, checksum_at: usize| {
        bytes[checksum_at] = bytes.iter().fold(0, |sum: u8, &it| sum.wrapping_sub(it));
        bytes
    };
    let table = |name: &[u8], body: &[u8]| {
        let len = words(&[36 + body.len() as u32]);
        sealed([name, &len, &[1, 0], &[b' '; 26], body].concat(), 9)
    };
    let cpu = |(id, flags)| words(&[0x1009, id, flags, id]);
    // The last two are not plugged in, and beyond the xAPIC's reach.
    let cpus = [(0, 1), (1, 1), (2, 1), (3, 1), (4, 0), (0x104, 1)].map(cpu);
    let tables = [
        sealed(
            [&b"RSD PTR \0      \0"[..], &words(&[TABLES + 20])].concat(),
            8,
        ),
        table(b"RSDT", &words(&[TABLES + 60])),
        table(b"APIC", &[words(&[0xfee0_0000, 0]), cpus.concat()].concat()),
    ];
    // The firmware's own table has a fifth CPU, with which the test would fail.
    boot_with_root_pointer(TABLES, &tables.concat(), "5");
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
