//! Any bytes as a saved run: they are refused or drawn, and their text stays text.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(page) = runheap_runner::draw_report(bytes) {
        assert!(!page.contains("<fuzz"), "text became markup");
    }
});
