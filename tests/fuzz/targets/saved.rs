//! Any bytes as a saved run.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| runheap_runner::fuzz::saved(bytes));
