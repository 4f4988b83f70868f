//! `FirmwareHeap` against its shadow, with every choice made by the fuzzer.

#![no_main]

#[path = "../../kernels/src/bin/kernel-tests/shadow.rs"]
mod shadow;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (steps, mut bytes) = (bytes.len() / 4, bytes.iter());
    let mut below = |bound: usize| {
        let needed = (usize::BITS - (bound - 1).leading_zeros()).div_ceil(8);
        let number =
            (bytes.by_ref().take(needed as usize)).fold(0, |it, &byte| it << 8 | usize::from(byte));
        number % bound
    };
    let (skew, least) = (below(16), 160 << below(13));
    let mut memory = Box::new_uninit_slice(skew + least + below(least));
    shadow::run(&mut memory[skew..], steps, below);
});
