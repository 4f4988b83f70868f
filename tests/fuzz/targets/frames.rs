//! The frame allocator against its shadow, with every choice made by the fuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (steps, mut bytes) = (bytes.len() / 6, bytes.iter());
    runheap_model::frames::run(steps, |bound| {
        let needed = (u64::BITS - (bound - 1).leading_zeros()).div_ceil(8);
        let digits = bytes.by_ref().take(needed as usize);
        digits.fold(0, |number, &byte| number << 8 | u64::from(byte)) % bound
    });
});
