//! Any bytes as a guest's output.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| runheap_runner::fuzz::serial(bytes));
