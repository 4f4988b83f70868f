//! Any bytes from a guest, through the runner's splitters, defmt decoding, records and scenes.
#![no_main]

libfuzzer_sys::fuzz_target!(
    // The runner catches the panics of defmt's decoder. One that gets out still ends the run.
    init: drop(std::panic::take_hook()),
    |bytes: &[u8]| runheap_runner::fuzz_serial(bytes)
);
