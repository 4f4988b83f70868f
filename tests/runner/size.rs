//! `runheap size`, on traces and on files that are no good.

use std::fs;

use serde_json::json;

use crate::listen::trace;
use crate::recording::format_1;
use crate::support::{Exits, Run, runheap};

#[track_caller]
fn size(bytes: impl AsRef<[u8]>, arguments: &[&str], status: i32) -> Run {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my trace"), bytes).unwrap();
    let mut command = runheap(&["size", "my trace", "--json"]);
    command.args(arguments).current_dir(&folder).exits(status)
}

#[test]
fn a_trace_may_have_crlf_blank_lines_and_comments() {
    let plain = size("a 1024 8\na 24 8\nr 2 4096\nf 1\n", &[], 0).json();
    assert_eq!(plain["peak_bytes"], 4120);
    let long = format!("#{}\n", "-".repeat(10_000));
    let text = "\u{feff}# größe\r\n\r\n a\t1024  8 # first\r\na 24 8\r\n \r\n{}r 2 4096\r\nf 1";
    assert_eq!(size(text.replace("{}", &long), &[], 0).json(), plain);
}

#[test]
fn the_board_chooses_the_heap_unless_one_is_named() {
    let text: String = trace("lua-sensors")
        .split_inclusive('\n')
        .take(3000)
        .collect();
    let mut sizes = Vec::new();
    for (arguments, heap) in [
        (&[][..], "LockedHeap"),
        (&["--heap=FirmwareHeap"], "FirmwareHeap"),
        (&["--board=cortex-m0"], "FirmwareHeap"),
    ] {
        let run = size(&text, arguments, 0);
        run.says(&[heap, "steps of", "for this run only"]);
        sizes.push(run.json()["smallest_bytes"].as_u64().unwrap());
    }
    // Blocks are rounded to 8 bytes there, and to 16 here.
    assert!(sizes[2] < sizes[1], "{sizes:?}");
    size(fs::read(format_1()).unwrap(), &["--board=riscv64"], 0).says(&["recorded on cortex-m0"]);
}

#[test]
fn a_trace_that_is_wrong_is_refused_with_its_line() {
    for (text, cause) in [
        (&b""[..], "it has no calls"),
        (b"# nothing\n", "it has no calls"),
        (b"a 8 8\n\nf 2\n", "line 3, `f 2`: N must be from 1"),
        (
            b"a 8 8\nf 1\nr 1 9",
            "line 3, `r 1 9`: that block is already freed",
        ),
        (
            b"a 8 3",
            "line 1, `a 8 3`: an alignment is not a power of two",
        ),
        (b"a 0 8", "the size must be"),
        (b"a 99999999999999999999 8", "the size must be"),
        (
            b"a 4294967296 8\na 1 1",
            "line 2, `a 1 1`: over 4 GiB is live, the limit",
        ),
        (b"malloc(8)\x1b[2J", "expected `a SIZE ALIGN`"),
        (&[b'a'; 5000], "line 1 has over 4096 bytes"),
        (b"\x28\xb5\x2f\xfd", "zstd -d"),
        (b"\xff\xfea\0", "UTF-16"),
        (b"{}", "a saved run"),
        (b"boot\n\xfe\xb0", "runheap listen"),
    ] {
        let run = size(text, &[], 2);
        assert_eq!(
            run.says(&["cannot size my trace", cause]).json()["ok"],
            json!(false)
        );
    }
    size("a 3000000000 8", &["--board=cortex-m3"], 2).says(&["no heap that can be tried"]);
    runheap(&["size", "missing"])
        .exits(2)
        .says(&["cannot size missing"]);
}

#[test]
fn a_recording_that_is_cut_damaged_or_too_new_is_refused_as_that() {
    let whole = fs::read(format_1()).unwrap();
    let (mut damaged, mut newer) = (whole.clone(), whole.clone());
    damaged[whole.len() - 6] ^= 1;
    newer[26] = b'2';
    for (bytes, cause) in [
        (&whole[..10], "it is cut short"),
        (&whole[..whole.len() / 2], "it is cut short"),
        (&damaged, "it is damaged"),
        (&whole.repeat(2), "bytes after its end"),
        (
            &newer,
            "it is in format 2, and this runheap reads up to format 1",
        ),
    ] {
        size(bytes, &[], 2).says(&[cause]);
    }
}

#[test]
fn a_recording_on_standard_input_is_sized_for_its_own_board() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&["size", "-", "--json"]);
    command.stdin(fs::File::open(crate::recording::format_1()).unwrap());
    let saved = command.current_dir(&folder).exits(0).json();
    let size = &saved["scenes"]["recording"]["size"];
    assert_eq!(
        json!([size["heap"], size["board"]]),
        json!(["FirmwareHeap", "cortex-m0"])
    );
}
