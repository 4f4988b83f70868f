//! Stack walks.

#![cfg(target_pointer_width = "64")]

use runheap_arch::profiler::{Config, Interrupted};

use crate::profiler::started;
use crate::soft::CODE;

const IP: usize = CODE.start + 0x100;
const SP: usize = 0x8000_0000;
/// Addresses within three calls. Each returns to the next byte.
const CALLS: [usize; 3] = [CODE.start + 0x10, CODE.start + 0x20, CODE.start + 0x30];
const FRAMES: [usize; 3] = [SP + 0x20, SP + 0x60, SP + 0x1000];

/// The sample at `ip` and `fp`, on a stack of three frames to which `changes` have been made.
fn walk(max_frames: usize, ip: usize, fp: usize, changes: &[(usize, usize)]) -> Vec<usize> {
    let mut config = Config::default();
    (config.event, config.max_frames, config.ring_words) = (None, max_frames, 200);
    let (mut session, soft) = started(config);
    {
        let mut state = soft.state();
        for (index, (fp, call)) in FRAMES.into_iter().zip(CALLS).enumerate() {
            let outer = FRAMES.get(index + 1).copied().unwrap_or(0);
            state.memory.extend([(fp, outer), (fp + 8, call + 1)]);
        }
        state.memory.extend(changes.iter().copied());
        state.at = Interrupted::new(ip, SP, fp);
    }
    soft.nmi();
    let mut frames = Vec::new();
    session.flush(|sample| frames.extend(sample.frames));
    frames
}

#[test]
fn a_sample_has_each_call_up_to_the_limit() {
    assert_eq!(
        walk(128, IP, FRAMES[0], &[]),
        [IP, CALLS[0], CALLS[1], CALLS[2]]
    );
    assert_eq!(walk(2, IP, FRAMES[0], &[]), [IP, CALLS[0]]);

    let endless = (0..300).map(|n| SP + 16 * n);
    let endless = endless.flat_map(|fp| [(fp, fp + 16), (fp + 8, IP)]);
    assert_eq!(walk(128, IP, SP, &endless.collect::<Vec<_>>()).len(), 128);
}

#[test]
fn a_bad_frame_pointer_ends_the_stack() {
    let (below, far) = (SP - 0x40, SP + (8 << 20));
    let decoys = [below, far].map(|fp| [(fp, 0), (fp + 8, IP)]).concat();
    for bad in [
        0,
        FRAMES[1] + 1,
        SP + 0x800,
        below,
        far,
        usize::MAX - 7,
        usize::MAX,
    ] {
        assert_eq!(walk(128, IP, bad, &decoys), [IP], "{bad:#x}");
        let link = [&decoys[..], &[(FRAMES[0], bad)]].concat();
        assert_eq!(walk(128, IP, FRAMES[0], &link), [IP, CALLS[0]], "{bad:#x}");
    }
}

#[test]
fn a_loop_or_a_return_to_no_code_ends_the_stack() {
    for outer in [FRAMES[0], FRAMES[1]] {
        assert_eq!(
            walk(128, IP, FRAMES[0], &[(FRAMES[1], outer)]),
            [IP, CALLS[0], CALLS[1]]
        );
    }
    for address in [0, CODE.start, CODE.end + 1] {
        assert_eq!(
            walk(128, IP, FRAMES[0], &[(FRAMES[1] + 8, address)]),
            [IP, CALLS[0]]
        );
    }
}

#[test]
fn a_function_that_has_no_frame_yet_or_any_more_keeps_its_caller() {
    // push rbp; mov rbp, rsp; nop; pop rbp; ret
    let code = (
        IP,
        usize::from_le_bytes([0x55, 0x48, 0x89, 0xe5, 0x90, 0x5d, 0xc3, 0]),
    );
    for (offset, slot) in [(0, SP), (1, SP + 8), (6, SP)] {
        let frames = walk(128, IP + offset, FRAMES[1], &[code, (slot, CALLS[0] + 1)]);
        assert_eq!(frames[1..], CALLS, "at byte {offset}");
    }
    let stale = [code, (SP, IP), (SP + 8, IP)];
    assert_eq!(walk(128, IP + 4, FRAMES[0], &stale)[1..], CALLS);
}
