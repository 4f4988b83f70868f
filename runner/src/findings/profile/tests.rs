use std::io::Read;

use flate2::read::GzDecoder;
use prost::Message;
use serde_json::json;

use super::*;
use crate::wire::Site;

const MARKUP: &str = "</title><script>alert(1)</script>&\x1b\n<[u8; 4]>";

/// `main` calls `parse`, into which `peek` is inlined, and which calls itself.
fn profile(stacks: &[(u32, &[u64], u64)]) -> Profile {
    let resolve = |address| {
        let names: &[&str] = match address {
            0x10 => &["main"],
            0x20 => &["peek", "parse"],
            0x28 => &["parse"],
            0x30 => &[MARKUP],
            _ => &[],
        };
        let site = |name: &&str| Site {
            function: name.to_string(),
            location: Some(("lib.rs".into(), address as u32)),
        };
        names.iter().map(site).collect()
    };
    let kept = stacks.iter().map(|&(.., samples)| samples).sum();
    let stacks = (stacks.iter()).map(|&(cpu, frames, samples)| ((cpu, frames.into()), samples));
    Profile {
        kernel: "kernel".into(),
        number: 1,
        source: Source::Pmu {
            event: "cycles".into(),
            period: 1000,
        },
        cpu_type: "i386/core_2".into(),
        pointer_bytes: 8,
        cpus: vec![CpuTally {
            received: kept,
            kept,
            ..CpuTally::default()
        }],
        throttled: Vec::new(),
        calls: Calls::new(stacks.collect(), resolve),
    }
}

fn typical() -> Profile {
    profile(&[
        (0, &[0x20, 0x10], 5),
        (1, &[0x20, 0x10], 1),
        (0, &[0x28, 0x28, 0x10], 3),
        (0, &[0x99, 0x10], 1),
    ])
}

fn file(profile: &Profile, wanted: &str) -> Vec<u8> {
    let mut files = profile
        .files(MARKUP.split('\x1b').next().unwrap())
        .into_iter();
    let (.., bytes) = files.find(|&(key, ..)| key == wanted).unwrap();
    bytes.unwrap()
}

fn text(profile: &Profile, wanted: &str) -> String {
    String::from_utf8(file(profile, wanted)).unwrap()
}

#[test]
fn folded_stacks_have_inlined_frames_and_keep_addresses_that_have_no_symbol() {
    assert_eq!(
        text(&typical(), "folded"),
        "main;[0x99] 1\nmain;parse;parse 3\nmain;parse;peek 6\n"
    );
}

#[test]
fn a_function_owns_what_was_inlined_into_it_and_recursion_counts_once() {
    assert_eq!(
        typical().json()["top"],
        json!([
            {"function": "parse", "self": 9, "total": 9},
            {"function": "[0x99]", "self": 1, "total": 1},
        ])
    );
}

#[test]
fn pprof_has_each_stack_from_its_innermost_line_and_weighs_it_by_the_period() {
    let mut bytes = Vec::new();
    let gzip = file(&typical(), "pprof");
    GzDecoder::new(&gzip[..]).read_to_end(&mut bytes).unwrap();
    let read = pprof::Pprof::decode(&bytes[..]).unwrap();

    let sample = &read.samples[0];
    let lines = (sample.locations.iter()).flat_map(|&id| &read.locations[id as usize - 1].lines);
    let name = |id: u64| read.strings[read.functions[id as usize - 1].name as usize].as_str();
    let lines: Vec<_> = lines.map(|at| (name(at.function), at.line)).collect();
    assert_eq!(lines, [("peek", 0x20), ("parse", 0x20), ("main", 0x10)]);
    assert_eq!(sample.values, [5, 5000]);
    assert_eq!((read.samples.len(), &*read.strings[0]), (4, ""));
}

#[test]
fn a_symbol_stays_one_frame_of_text() {
    let profile = profile(&[(0, &[0x30], 2)]);
    assert_eq!(
        text(&profile, "folded"),
        "</title><script>alert(1)</script>&\\u{1b} <[u8, 4]> 2\n"
    );
    let svg = text(&profile, "flame_graph");
    assert!(svg.contains("&lt;script&gt;alert(1)") && !svg.contains("<script>alert"));
}

#[test]
fn a_profile_with_no_samples_says_so() {
    let profile = profile(&[]);
    assert_eq!(text(&profile, "folded"), "");
    assert!(text(&profile, "flame_graph").contains("(no samples)"));
    assert_eq!(
        profile.json()["warnings"],
        json!(["the profile is empty: the work ended within one period"])
    );
}

#[test]
fn a_throttled_cpu_gets_a_warning_and_its_samples_weigh_its_own_period() {
    let mut profile = typical();
    assert_eq!(profile.warnings(), [""; 0]);
    let (cpu, period) = (1, 32_000);
    profile.throttled.push(Throttled { cpu, period });
    assert!(profile.warnings()[0].ends_with("set `period` to 32000 or more"));
    assert_eq!(
        profile.json()["throttled"],
        json!([{"cpu": 1, "period": 32_000}])
    );

    let mut bytes = Vec::new();
    let gzip = file(&profile, "pprof");
    GzDecoder::new(&gzip[..]).read_to_end(&mut bytes).unwrap();
    let samples = pprof::Pprof::decode(&bytes[..]).unwrap().samples;
    let events: u64 = samples.iter().map(|sample| sample.values[1]).sum();
    assert_eq!(events, 9 * 1000 + 32_000);
}

#[test]
fn samples_that_do_not_add_up_are_faults() {
    let mut profile = typical();
    assert_eq!(profile.faults(), [""; 0]);
    profile.cpus[0].kept += 1;
    assert_eq!(
        profile.faults(),
        [
            "CPU 0 received 10 samples, and accounts for 11",
            "the kernel kept 11 samples, and 10 arrived"
        ]
    );
}
