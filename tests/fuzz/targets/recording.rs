//! Any bytes as a recording or a trace.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| runheap_runner::fuzz::recording(bytes));
