//! The boards other than the PC. Each test runs on all four, one board at a time.

use std::fs;
use std::sync::OnceLock;

use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::json;

use crate::profiling::assert_sampled_shares;
use crate::project::Project;
use crate::support::{Exits, Kernels, Run, hung_in, line_of, runheap};

const BOARDS: [&str; 4] = ["cortex-m3", "cortex-m0", "riscv64", "aarch64"];
/// Those with a device tree and several CPUs.
pub(crate) const VIRT: [&str; 2] = ["riscv64", "aarch64"];

/// The file of one of the kernels that fit any board, which are all built on first use.
pub(crate) fn kernel(board: &str, name: &str) -> &'static str {
    static BUILT: [OnceLock<Kernels>; 4] = [const { OnceLock::new() }; 4];
    let index = BOARDS.iter().position(|known| *known == board).unwrap();
    let build = || {
        let tests = ["faults", "recorded-calls", "refused-tests", "smp-tests"];
        let tests = tests.map(|name| format!("--bin={name}"));
        let tests = tests.each_ref().map(String::as_str);
        Kernels::build(
            board,
            &tests[..3 + usize::from(VIRT.contains(&board))],
            &[
                "--example=memories",
                "--example=recorded",
                "--example=static-heap",
            ],
        )
    };
    BUILT[index].get_or_init(build).file(name)
}

#[track_caller]
fn boot(board: &str, name: &str, argument: &str, status: i32) -> Run {
    runheap(&["--board", board, "boot", kernel(board, name), argument]).exits(status)
}

#[test]
fn the_kernel_tests_pass() {
    for board in BOARDS {
        let run = runheap(&["--board", board, "test"]).exits(0);
        run.prints(&["agree_with_the_shadow", "0 failed"]);
    }
}

#[test]
fn the_demo_runs_the_scenes_that_fit_and_says_why_others_do_not() {
    for board in BOARDS {
        let run = runheap(&["--board", board, "--json"]).exits(0);
        let is_virt = VIRT.contains(&board);
        let source = if is_virt { "main.rs:" } else { "firmware.rs:" };
        run.says(&["Skipping advice: it needs page tables", "INFO", source]);
        let saved = run.json();
        assert_eq!(saved["scenes"]["workloads"]["heap"]["live_bytes"], 0);
        assert!(saved["skipped"]["advice"].is_string());
        if board == "cortex-m0" {
            run.says(&["Skipping versus", "compare-and-swap"]);
        } else {
            run.says(&[if is_virt {
                "is an SmpHeap"
            } else {
                "is a FirmwareHeap"
            }]);
            let first = &saved["scenes"]["versus"]["workloads"][0];
            assert!(first["runheap_nanos"].as_u64().unwrap() > 0);
        }
        if is_virt {
            let scenes = &saved["scenes"];
            assert_eq!(scenes["smp"]["online_cpus"], 2);
            assert!(scenes["smp"]["foreign_frees"].as_u64().unwrap() > 0);
            assert_eq!(scenes["tags"]["leak"]["origin"], "net");
            let function = scenes["tags"]["leak"]["site"]["function"].as_str().unwrap();
            assert!(function.ends_with("request_again"), "{function}");
            assert_eq!(scenes["pools"]["builds"][2]["heap_allocations"], 0);
        }
    }
}

#[test]
fn what_a_board_cannot_do_is_refused_with_the_reason() {
    for (arguments, cause) in [
        (&["demo", "advice"][..], "`advice` cannot run on cortex-m0"),
        (&["--memory", "1M"], "has 1 CPU and 16 KiB"),
        (&["--cpus", "2"], "has 1 CPU and 16 KiB"),
        (&["cargo", "check", "--target=../x"], "not the name of a"),
    ] {
        let mut command = runheap(&["--board", "cortex-m0", "--json"]);
        let run = command.args(arguments).exits(2);
        assert_eq!(run.says(&[cause]).json()["ok"], json!(false));
    }
}

#[test]
fn ram_is_what_the_device_tree_says() {
    let two_banks = "-object memory-backend-ram,id=a,size=32M -numa node,memdev=a,cpus=0 \
        -object memory-backend-ram,id=b,size=32M -numa node,memdev=b,cpus=1";
    for board in VIRT {
        for (mebibytes, more) in [(16, ""), (4096, ""), (64, two_banks)] {
            let run = runheap(&["--cpus=2", &format!("--memory={mebibytes}"), "boot"])
                .args([kernel(board, "faults"), "ram", "--qemu-args", more])
                .exits(0);
            let free = number_after(&run, "free MiB: ");
            assert!(
                (mebibytes - 6..mebibytes).contains(&free),
                "{board}: {free}"
            );
        }
    }
}

fn number_after(run: &Run, label: &str) -> u64 {
    let (_, rest) = run.stdout.split_once(label).expect(label);
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_device_tree_may_have_deleted_parts_and_reserve_the_ram_after_the_image() {
    const RESERVED: u64 = 32 << 20;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tree");
    for (board, ram) in [("riscv64", 0x8000_0000), ("aarch64", 0x4000_0000_u64)] {
        let boot = |qemu_args| {
            let mut command = runheap(&["--cpus=2", "--memory=64", "boot"]);
            command.args([kernel(board, "faults"), "ram=all", "--qemu-args", qemu_args]);
            command.current_dir(folder.path());
            command
        };
        boot("-machine dumpdtb=tree").output().unwrap();
        let mut tree = fs::read(&file).unwrap();
        let word = |tree: &[u8], at| u32::from_be_bytes(*tree[at..].first_chunk().unwrap());
        let set = |tree: &mut [u8], at, value: usize| {
            tree[at..][..4].copy_from_slice(&(value as u32).to_be_bytes());
        };

        // Deletes the property that follows the name of `/cpus`'s first CPU, as libfdt would.
        let name = tree.windows(8).position(|it| it == b"cpu@0\0\0\0");
        let property = name.unwrap() + 8;
        let len = 12 + word(&tree, property + 4) as usize;
        (0..len)
            .step_by(4)
            .for_each(|at| set(&mut tree, property + at, 4));

        // The strings come last. A new list of reservations goes after them.
        let end = ((word(&tree, 12) + word(&tree, 32)) as usize).next_multiple_of(8);
        tree.resize(end, 0);
        tree.extend([ram, RESERVED, 0, 0].map(u64::to_be_bytes).concat());
        set(&mut tree, 4, end + 32);
        set(&mut tree, 16, end);
        fs::write(&file, tree).unwrap();

        let run = boot("-dtb tree").exits(0);
        assert!(number_after(&run, "command line at: ") >= ram + RESERVED);
        assert!((30..32).contains(&number_after(&run, "free MiB: ")));
    }
}

#[test]
fn aarch64_refuses_to_run_at_el3() {
    runheap(&["--cpus=4", "boot", kernel("aarch64", "faults")])
        .args(["--qemu-args", "-machine secure=on"])
        .exits(1)
        .says(&["entered at EL3"]);
}

#[test]
fn the_lock_the_stack_walks_and_tags_need_no_boot_code_in_any_privileged_mode() {
    let project = Project::new("virt");
    let at_el2 = ["--", "--qemu-args", "-machine virtualization=on"];
    for (board, more) in [
        ("aarch64", &[][..]),
        ("aarch64", &at_el2),
        ("riscv64", &[]),
        ("riscv64", &["--features=supervisor"]),
    ] {
        let run = project.cargo_on(board, "run", "virt", more);
        run.prints(&["all is as it was"]);
    }
}

#[test]
fn a_panic_has_its_message_and_a_backtrace() {
    for board in BOARDS {
        boot(board, "faults", "panic=this,that", 1).says(&[
            &line_of("faults.rs", "told to say"),
            "told to say this,that",
            "faults::give_up",
            "faults::main",
        ]);
    }
}

#[test]
fn no_word_of_a_kernels_path_is_taken_for_an_argument() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("do not fail now");
    for board in BOARDS {
        fs::copy(kernel(board, "faults"), &path).unwrap();
        let boot = ["--board", board, "boot", path.to_str().unwrap()];
        runheap(&boot).exits(0);
        let run = runheap(&boot).arg("panic=this,that").exits(1);
        run.says(&["told to say this,that"]);
        let mut command = runheap(&boot);
        command.args(["--qemu-args", "-append panic=appended", "more"]);
        command.exits(1).says(&["told to say appended"]);
    }
}

#[test]
fn a_fault_has_its_cause_and_a_backtrace_from_the_instruction() {
    for (board, argument, cause) in [
        ("cortex-m3", "write=0", "access to protected memory at 0x0"),
        ("cortex-m3", "write=70000000", "bus error at 0x70000000"),
        ("cortex-m3", "illegal", "hard fault: illegal instruction"),
        ("cortex-m0", "write=70000000", "hard fault"),
        ("cortex-m0", "illegal", "hard fault"),
        ("riscv64", "write=0", "access fault: write at 0x0"),
        ("riscv64", "write=21fffff0", "write at 0x21fffff0"),
        ("riscv64", "illegal", "illegal instruction"),
        ("aarch64", "write=0", "translation fault: write at 0x0"),
        ("aarch64", "write=40200000", "permission fault: write"),
        ("aarch64", "write=f0000000", "external abort: write"),
        ("aarch64", "illegal", "illegal instruction"),
    ] {
        let function = format!("faults::{}", argument.split('=').next().unwrap());
        boot(board, "faults", argument, 1).says(&[cause, &function, "faults::main"]);
    }
}

#[test]
fn a_kernel_is_sampled_and_its_hang_is_found_from_outside() {
    for board in BOARDS {
        let file = kernel(board, "faults");
        let work = runheap(&["--json", "boot", file, "work", "--sample"]);
        assert_sampled_shares(["faults::three_parts", "faults::one_part"], work);
        let run = hung_in("faults::wait", || runheap(&["boot", file, "hang"]));
        run.says(&["timed out", "CPU 0 was at", "faults::wait", "faults::main"]);
    }
}

#[test]
fn a_stack_overflow_and_a_failed_verdict_are_named() {
    for board in BOARDS {
        boot(board, "faults", "overflow", 1).says(&["stack overflow", "faults::overflow"]);
        boot(board, "faults", "fail", 1).says(&["reported a failure"]);
    }
}

#[test]
fn a_static_heap_needs_no_init_and_lies_wholly_in_bss() {
    for board in BOARDS {
        boot(board, "static-heap", "", 0).prints(&["5050", "Stats { total_bytes: 8192"]);

        let bytes = fs::read(kernel(board, "static-heap")).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let mut symbols = elf.symbols();
        let heap = symbols.find(|symbol| symbol.name().unwrap().contains("static_heap4HEAP"));
        let heap = heap.unwrap();
        let section = elf.section_by_index(heap.section_index().unwrap()).unwrap();
        assert_eq!((section.name(), section.file_range()), (Ok(".bss"), None));
        assert!(heap.size() > 8192);
    }
}

#[test]
fn two_heaps_stay_apart_and_errors_are_logged_by_name() {
    for board in BOARDS {
        boot(board, "memories", "", 0).prints(&["96 used", "Some(NoRoom)", "Ok(())"]);
    }
}

#[test]
fn firmware_on_cortex_m_rt_allocates_in_a_handler_and_reports_a_failure() {
    for board in &BOARDS[..2] {
        let run = |name, status| {
            runheap(&[
                "--board",
                board,
                "cargo",
                "run",
                "--profile=kernel",
                "--bin",
                name,
            ])
            .args(["--package=runheap-cortex-m-rt", "--features=kernel"])
            .exits(status)
        };
        run("interrupts", 0).prints(&["500 packets, 0 bytes live, Ok(())"]);
        run("wrappers", 1).prints(&[
            "a frame takes 32 bytes",
            "external RAM has 5000 bytes live",
            "no memory for 3000 bytes, aligned to 1: the heap is full",
        ]);
    }
}

#[test]
fn a_32_bit_heap_that_asks_for_it_has_slabs_and_passes_the_kernel_tests() {
    runheap(&[
        "--board",
        "cortex-m3",
        "cargo",
        "run",
        "--profile=kernel",
        "--bin=kernel-tests",
    ])
    .args([
        "--package=runheap-test-kernels",
        "--features=kernel,large-heap",
    ])
    .exits(0)
    .prints(&["slabs_only", "0 failed"]);
}
