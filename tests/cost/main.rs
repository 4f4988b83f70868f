//! What runheap and its peers cost on Cortex-M: `cargo test -p runheap-tests --test cost`.
//!
//! Every figure is a count, so it is the same on any host. This fails if a bound is passed. The
//! arguments `flash`, `recorder`, `hardened`, `masked` and `calls` each choose a part.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

use object::{Object, ObjectSection, ObjectSymbol, Section};
use runheap_tests::{Exits, workspace};

const BOARDS: [&str; 2] = ["cortex-m3", "cortex-m0"];

/// Each with the most that its three calls may take on each board.
const HEAPS: [(&str, Option<[u64; 2]>); 5] = [
    ("FirmwareHeap", Some([1300, 1600])),
    ("Heap", Some([3690, 3704])),
    ("linked_list_allocator", None),
    ("talc", None),
    ("rlsf", None),
];

/// What `hardened` may add to the flash: a little over what it does, so that it can't grow unseen.
const HARDENED_BYTES: u64 = 700;

const SMALL: &[&str] = &[
    "--profile=kernel",
    "--config=profile.kernel.opt-level='s'",
    "--config=profile.kernel.lto=true",
    "--config=profile.kernel.codegen-units=1",
];

/// As in a user's project, where runheap is not optimised either.
const DEV: &[&str] = &["--config=profile.dev.package.runheap.opt-level=0"];

type Variables<'a> = &'a [(&'a str, &'a str)];

fn runheap(arguments: &[&str]) -> Command {
    runheap_tests::command(env!("CARGO_BIN_EXE_runheap-under-test"), arguments)
}

fn build(board: &str, binary: &str, profile: &[&str], variables: Variables) -> String {
    let run = runheap(&["--board", board, "cargo", "build"])
        .args(profile)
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
    fn of(file: String) -> Self {
        let bytes = fs::read(file).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        // What is loaded has an address, or is the vector table, and has bytes in the file.
        let is_loaded = |it: &Section| it.address() > 0 || it.name() == Ok(".vector_table");
        let sections = elf
            .sections()
            .filter(|it| is_loaded(it) && it.file_range().is_some());
        let mut names = elf.symbols().filter_map(|symbol| symbol.name().ok());
        Self {
            flash_bytes: sections.map(|section| section.size()).sum(),
            panics_or_formats: names.any(|name| name.contains("panic") || name.contains("fmt")),
        }
    }
}

fn calls_alone(faults: &mut Vec<String>) {
    println!(
        "| Bytes for the three calls / with set-up | {} | Panics or formats |",
        BOARDS.join(" | ")
    );
    println!("|---|--:|--:|---|");
    let image = |board, variables: Variables| Image::of(build(board, "image", SMALL, variables));
    let empty = BOARDS.map(|board| image(board, &[]).flash_bytes);
    for (heap, limits) in HEAPS {
        let (mut row, mut panics) = (format!("| {heap} |"), false);
        for (index, board) in BOARDS.into_iter().enumerate() {
            let variables = [
                ("MEASURED_LOCK", "none"),
                ("MEASURED_HEAP", heap),
                ("MEASURED_SET_UP", "1"),
            ];
            let images = [2, 3].map(|count| image(board, &variables[..count]));
            let [calls, whole] = images.each_ref().map(|it| it.flash_bytes - empty[index]);
            panics |= images.iter().any(|image| image.panics_or_formats);
            row += &format!(" {calls} / {whole} |");
            if limits.is_some_and(|limits| calls > limits[index]) {
                faults.push(format!("{heap} takes {calls} bytes on {board}"));
            }
        }
        println!("{row} {} |", if panics { "yes" } else { "no" });
        if limits.is_some() && panics {
            faults.push(format!("{heap} brings in code that panics or formats"));
        }
    }
}

fn applications(faults: &mut Vec<String>) {
    println!(
        "\n| Bytes for a whole application | FirmwareHeap | TlsfHeap | LlffHeap |\n|---|--:|--:|--:|"
    );
    for (board, name, profile, most_percent) in [
        (BOARDS[0], "small", SMALL, 105),
        (BOARDS[1], "small", SMALL, 105),
        (BOARDS[0], "dev", DEV, 125),
    ] {
        let [ours, tlsf, llff] = ["FirmwareHeap", "TlsfHeap", "LlffHeap"].map(|heap| {
            Image::of(build(board, "app", profile, &[("MEASURED_HEAP", heap)])).flash_bytes
        });
        println!("| {board}, {name} | {ours} | {tlsf} | {llff} |");
        if 100 * ours > most_percent * tlsf {
            faults.push(format!(
                "the {name} application on {board} is over {most_percent}% of TlsfHeap's"
            ));
        }
    }
}

/// What a `Recorder` adds to the small application.
fn recorder(faults: &mut Vec<String>) {
    println!("\n| Bytes for a recorder | Flash |\n|---|--:|");
    for board in BOARDS {
        let [without, with] = ["FirmwareHeap", "Recorder"].map(|heap| {
            Image::of(build(board, "app", SMALL, &[("MEASURED_HEAP", heap)])).flash_bytes
        });
        println!("| {board} | {} |", with - without);
        if with - without > 1024 {
            faults.push(format!("a recorder takes over 1 KiB on {board}"));
        }
    }
}

/// What the feature `hardened` adds to the small application, and its time.
fn hardened(faults: &mut Vec<String>) {
    let profile = [SMALL, &["--features=runheap/hardened"]].concat();
    let [without, with] = [SMALL, &profile].map(|profile| {
        Image::of(build(
            BOARDS[0],
            "app",
            profile,
            &[("MEASURED_HEAP", "FirmwareHeap")],
        ))
        .flash_bytes
    });
    println!(
        "\n`hardened` takes {} bytes of flash on {}",
        with - without,
        BOARDS[0]
    );
    if with - without > HARDENED_BYTES {
        faults.push(format!("`hardened` takes over {HARDENED_BYTES} bytes"));
    }
    probe(BOARDS[0], &profile, &[("MEASURED_LOCK", "timed")], faults);
}

/// Both boards' code runs on the larger machine, where it takes the same instructions.
fn probe(board: &str, profile: &[&str], variables: Variables, faults: &mut Vec<String>) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let packed = File::open(workspace().join("tests/bench/traces/lua-sensors.heap.zst")).unwrap();
    let mut trace = ruzstd::decoding::StreamingDecoder::new(packed).unwrap();
    io::copy(
        &mut trace,
        &mut File::create(folder.join("lua-sensors.heap")).unwrap(),
    )
    .unwrap();

    let output = runheap(&["boot", &build(board, "probe", profile, variables)])
        .args([
            "--qemu-args",
            "-icount shift=7",
            "--board",
            BOARDS[0],
            "--timeout",
            "600",
        ])
        .current_dir(folder)
        .output()
        .unwrap();
    println!(
        "\nOn {board}:\n\n{}",
        String::from_utf8_lossy(&output.stdout)
    );
    if !output.status.success() {
        faults.push(String::from_utf8_lossy(&output.stderr).into());
    }
}

fn main() -> ExitCode {
    let chosen: Vec<_> = env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|it| it == part);
    let mut faults = Vec::new();
    if wants("flash") {
        calls_alone(&mut faults);
        applications(&mut faults);
    }
    if wants("recorder") {
        recorder(&mut faults);
    }
    for board in BOARDS.into_iter().filter(|_| wants("masked")) {
        probe(board, SMALL, &[("MEASURED_LOCK", "timed")], &mut faults);
    }
    if wants("hardened") {
        hardened(&mut faults);
    }
    if wants("calls") {
        probe(BOARDS[0], SMALL, &[], &mut faults);
    }
    for fault in &faults {
        eprintln!("error: {fault}");
    }
    ExitCode::from(u8::from(!faults.is_empty()))
}
