//! What runheap and its peers cost on Cortex-M: `cargo test -p runheap-tests --test cost`.
//!
//! Every figure is a count, so it is the same on any host. This fails if runheap is over its budget
//! of flash, or brings in code that panics or formats. With the argument `flash`, that is all it does.

use std::process::{Command, ExitCode};
use std::{env, fs};

use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use runheap_tests::Exits;

const FLASH_BUDGET_BYTES: u64 = 4096;
const SMALL: [&str; 3] = ["opt-level='s'", "lto=true", "codegen-units=1"];
const BOARDS: [&str; 2] = ["cortex-m3", "cortex-m0"];
const HEAPS: [&str; 5] = [
    "runheap",
    "runheap, FirmwareHeap",
    "linked_list_allocator",
    "talc",
    "rlsf",
];

fn runheap(arguments: &[&str]) -> Command {
    runheap_tests::command(env!("CARGO_BIN_EXE_runheap-under-test"), arguments)
}

fn build(board: &str, binary: &str, variables: &[(&str, &str)]) -> String {
    let run = runheap(&["--board", board, "cargo", "build", "--profile=kernel"])
        .args(SMALL.map(|setting| format!("--config=profile.kernel.{setting}")))
        .args(["--package=runheap-cost-kernels", "--features=kernel"])
        .args(["--bin", binary, "--message-format=json-render-diagnostics"])
        .envs(variables.iter().copied())
        .exits(0);
    run.executables().remove(0)
}

struct Image {
    flash_bytes: u64,
    panics_or_formats: bool,
}

impl Image {
    fn build(board: &str, variables: &[(&str, &str)]) -> Self {
        let bytes = fs::read(build(board, "image", variables)).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let in_flash = [
            SectionKind::Text,
            SectionKind::ReadOnlyData,
            SectionKind::Data,
        ];
        let sections = elf.sections().filter(|s| in_flash.contains(&s.kind()));
        let mut names = elf.symbols().filter_map(|symbol| symbol.name().ok());
        Self {
            flash_bytes: sections.map(|section| section.size()).sum(),
            panics_or_formats: names.any(|name| name.contains("panic") || name.contains("fmt")),
        }
    }
}

fn main() -> ExitCode {
    let mut faults = Vec::new();
    println!("Bytes of flash for allocate, free and reallocate, and then with the set-up.\n");
    println!("| Allocator | {} | Panics or formats |", BOARDS.join(" | "));
    println!("|---|--:|--:|---|");
    let empty = BOARDS.map(|board| Image::build(board, &[]).flash_bytes);
    for heap in HEAPS {
        let (mut row, mut panics) = (format!("| {heap} |"), false);
        for (board, empty) in BOARDS.into_iter().zip(empty) {
            let variables = [("MEASURED_HEAP", heap), ("MEASURED_SET_UP", "1")];
            let images = [1, 2].map(|count| Image::build(board, &variables[..count]));
            let [calls, whole] = images.each_ref().map(|image| image.flash_bytes - empty);
            panics |= images.iter().any(|image| image.panics_or_formats);
            row += &format!(" {calls} / {whole} |");
            if heap == "runheap" && calls > FLASH_BUDGET_BYTES {
                faults.push(format!("{heap} takes {calls} bytes on {board}"));
            }
        }
        println!("{row} {} |", if panics { "yes" } else { "no" });
        if heap.starts_with("runheap") && panics {
            faults.push(format!("{heap} brings in code that panics or formats"));
        }
    }

    if !env::args().any(|argument| argument == "flash") {
        let probe = build(BOARDS[0], "probe", &[]);
        let run = runheap(&["boot", &probe, "--qemu-args", "-icount shift=7"])
            .args(["--board", BOARDS[0], "--timeout", "600"])
            .exits(0);
        // The runner indents each log, and adds its source line.
        for line in run.stdout.lines() {
            println!("{}", line.split("tests/cost/").next().unwrap().trim());
        }
    }
    for fault in &faults {
        eprintln!("error: {fault}");
    }
    ExitCode::from(u8::from(!faults.is_empty()))
}
