//! `runheap listen`, on bytes from the real recorder and from a released kernel.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Read;

use runheap::LockedHeap;
use runheap::record::{Recorder, Sink};
use serde_json::{Value, json};

use crate::support::{Exits, Run, runheap, workspace};

#[derive(Default)]
struct Tape(RefCell<Vec<u8>>);

impl Sink for Tape {
    fn lock(&self, f: impl FnOnce()) {
        f();
    }

    fn write(&self, frame: &[u8]) -> bool {
        self.0.borrow_mut().extend(frame);
        true
    }
}

pub(crate) fn trace(name: &str) -> String {
    let path = workspace().join(format!("tests/bench/traces/{name}.heap.zst"));
    let mut packed = ruzstd::decoding::StreamingDecoder::new(File::open(path).unwrap()).unwrap();
    let mut text = String::new();
    packed.read_to_string(&mut text).unwrap();
    text
}

/// What a recorder sends for the first `calls` of a trace, in a heap of so many `bytes`.
fn capture(trace: &str, calls: usize, bytes: usize) -> Vec<u8> {
    let heap = Recorder::new(LockedHeap::empty(), Tape::default());
    heap.lock()
        .init_from_slice(Box::leak(Box::new_uninit_slice(bytes)));
    let mut blocks: Vec<(*mut u8, Layout)> = Vec::new();
    for line in trace.lines().take(calls) {
        let numbers: Vec<usize> = line[2..].split(' ').map(|it| it.parse().unwrap()).collect();
        let back = blocks.len().wrapping_sub(numbers[0]);
        // SAFETY: the traces are well formed, and the heap has room.
        unsafe {
            match (&line[..1], blocks.get_mut(back)) {
                ("f", Some((block, layout))) => heap.dealloc(*block, *layout),
                ("r", Some((block, layout))) => {
                    *block = heap.realloc(*block, *layout, numbers[1]);
                    *layout = Layout::from_size_align(numbers[1], layout.align()).unwrap();
                    assert!(!block.is_null());
                }
                _ => {
                    let layout = Layout::from_size_align(numbers[0], numbers[1]).unwrap();
                    blocks.push((heap.alloc(layout), layout));
                    assert!(!blocks[blocks.len() - 1].0.is_null());
                }
            }
        }
    }
    heap.sink().0.take()
}

fn short() -> Vec<u8> {
    capture(&trace("lua-sensors"), 500, 1 << 20)
}

#[track_caller]
fn listen(bytes: &[u8], status: i32) -> Run {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my line"), bytes).unwrap();
    (runheap(&["listen", "my line", "--json"]).current_dir(&folder)).exits(status)
}

fn counts(run: &Run, key: &str) -> Value {
    let found = &run.json()["scenes"][key];
    json!([found["calls"], found["lost_events"]])
}

#[test]
fn real_programs_take_at_most_eight_bytes_a_call() {
    for (name, bytes) in [
        ("lua-sensors", 200 << 10),
        ("sqlite-log", 1400 << 10),
        ("linux-processes", 3300 << 10),
        ("linux-boot", 26 << 20),
    ] {
        let trace = trace(name);
        let calls = trace.lines().count();
        let mean = capture(&trace, calls, bytes).len() as f64 / calls as f64;
        println!("{name}: {mean:.2} bytes a call");
        assert!(mean <= 8.0, "{name}: {mean}");
    }
}

#[test]
fn a_capture_is_read_among_text_and_saved_beside_itself_or_from_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("line"), [b"hello\n", &short()[..], b"bye\n"].concat()).unwrap();
    let run = runheap(&["listen"]).arg(path("line")).exits(0);
    run.prints(&[
        "hello\nbye\n",
        "over 500 calls",
        "Held at the peak",
        "size ",
    ]);
    assert!(!run.stdout.contains("Not exact"));

    let mut piped = runheap(&["listen", "-"]);
    (piped
        .stdin(File::open(path("line")).unwrap())
        .current_dir(&folder))
    .exits(0);
    let [named, piped] =
        ["line.recording", "capture.recording"].map(|it| fs::read(path(it)).unwrap());
    assert_eq!(named, piped);
}

#[test]
fn results_that_a_loss_could_have_changed_say_so() {
    let whole = short();
    let gap = [&whole[..1001], &whole[1500..]].concat();
    for bytes in [&whole[1001..], &gap, &whole[..whole.len() - 2]] {
        let run = listen(bytes, 0);
        run.says(&["Not exact. Events that were lost"]);
        let counts = counts(&run, "recording");
        assert_eq!(
            counts[0].as_u64().unwrap() + counts[1].as_u64().unwrap(),
            500
        );
        assert!(crate::report::draw(&run.stdout).contains("Not exact."));
    }
}

#[test]
fn each_reset_of_the_board_begins_a_recording() {
    let run = listen(&short().repeat(2), 0);
    assert_eq!(counts(&run, "recording"), json!([500, 0]));
    assert_eq!(counts(&run, "recording-2"), json!([500, 0]));
}

/// The bytes that QEMU would give for a kernel of the PC's, with no runner between.
fn raw(kernel: &str, words: &str) -> Vec<u8> {
    let mut qemu = runheap_tests::command("qemu-system-x86_64", &["-nodefaults", "-accel", "tcg"]);
    qemu.args([
        "-display",
        "none",
        "-serial",
        "stdio",
        "-m",
        "128",
        "-no-reboot",
    ]);
    qemu.args(["-device", "isa-debug-exit,iobase=0xf4,iosize=4"]);
    qemu.args(["-kernel", kernel, "-append", words])
        .output()
        .unwrap()
        .stdout
}

#[test]
fn every_kind_of_record_is_read_from_the_start_and_from_any_point() {
    for (name, words, status, lines) in [
        ("leaky", "", 0, &["100 requests", "leaky.rs:"][..]),
        ("profiled", "", 0, &["profiled::churn"]),
        ("mapped", "", 0, &["Report"]),
        ("recorded", "", 0, &["20 readings", "recorded.rs:"]),
        (
            "stunts",
            "stunt=panic",
            1,
            &["the kernel panicked", "backtrace:", "stunts.rs:"],
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (elf, file) = (crate::support::kernel(name), folder.path().join("line"));
        let bytes = raw(elf, words);
        let listen = |from: usize| {
            fs::write(&file, &bytes[from..]).unwrap();
            let mut command = runheap(&["listen", "--json", "--symbols", elf]);
            command.arg(&file).exits(status)
        };
        listen(0).says(lines);
        for eighth in [1, 3, 6] {
            assert_eq!(listen(bytes.len() * eighth / 8).json()["format"], 1);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_serial_device_is_made_raw_and_read_until_ctrl_c() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    use rustix::termios::tcgetattr;

    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut board = File::from(openpt(flags).unwrap());
    unlockpt(&board).unwrap();
    let device = ptsname(&board, []).unwrap().into_string().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&["listen", &device, "--baud", "921600"]);
    command
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut runner = command.spawn().unwrap();

    let mut said = BufReader::new(runner.stderr.as_mut().unwrap()).lines();
    assert!(said.next().unwrap().unwrap().contains("Listening"));
    assert_eq!(tcgetattr(&board).unwrap().output_speed(), 921_600);
    board
        .write_all(&[&short()[..], b"that is all\n"].concat())
        .unwrap();
    let mut shown = BufReader::new(runner.stdout.as_mut().unwrap()).lines();
    assert_eq!(shown.next().unwrap().unwrap(), "that is all");
    crate::process::signal("INT", runner.id());
    let run = Run::of(runner.wait_with_output().unwrap(), 0);
    assert!(run.stdout.contains("over 500 calls") && !run.stdout.contains("Not exact"));
    run.says(&["Recorded capture.recording"]);
}

#[test]
fn what_cannot_be_listened_to_is_named() {
    let readme = "README.md";
    for (arguments, cause) in [
        (&["missing"][..], "cannot listen to missing"),
        (&["docs"], "cannot listen to docs"),
        (&[readme, "--baud=9600"], "--baud is for a serial device"),
        (&[readme, "--symbols", readme], "cannot use --symbols"),
    ] {
        runheap(&["listen"]).args(arguments).exits(2).says(&[cause]);
    }
}
