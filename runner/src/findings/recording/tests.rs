//! The analysis, against plain models.

use serde_json::{Value, json};

use super::analysis::Analysis;
use super::file::{Entry, Header, Request, Writer};
use super::*;
use crate::commands::report::draw;
use crate::findings::sites::CallSite;

fn request(old: Option<u64>, address: Option<u64>, size: u64) -> Entry {
    Entry::Request(Request {
        old,
        address,
        size,
        align: 8,
        is_zeroed: false,
        site: 0,
    })
}

fn alloc(address: u64, size: u64) -> Entry {
    request(None, Some(address), size)
}

fn analyse(entries: &[Entry]) -> Value {
    let mut analysis = Analysis::new(Some(4)).unwrap();
    entries.iter().for_each(|it| analysis.take(it).unwrap());
    json!(analysis.finish().unwrap().0)
}

/// Seeded calls in 64 places of 64 bytes, with the sizes that are live after each.
fn churn(seed: u64, calls: usize) -> (Vec<Entry>, Vec<[u64; 64]>) {
    let (mut random, mut sizes) = (fastrand::Rng::with_seed(seed), [0; 64]);
    let call = |_| {
        let (place, size) = (random.usize(..64), 8 * random.u64(..=8));
        let address = 4096 + 64 * place as u64;
        let entry = match (sizes[place], size) {
            (0, _) => alloc(address, size.max(8)),
            (_, ..32) => Entry::Free { address },
            _ => request(Some(address), Some(address), size),
        };
        sizes[place] = match entry {
            Entry::Request(request) => request.size,
            _ => 0,
        };
        (entry, sizes)
    };
    (0..calls).map(call).unzip()
}

#[test]
fn the_peak_and_its_blocks_are_those_of_the_first_fullest_moment() {
    for seed in 0..30 {
        let (entries, moments) = churn(seed, 1 + 70 * seed as usize);
        let sum = |sizes: &[u64; 64]| sizes.iter().sum::<u64>();
        let peak = moments.iter().rev().max_by_key(|it| sum(it)).unwrap();
        let found = analyse(&entries);
        assert_eq!(found["peak_bytes"], sum(peak));
        assert_eq!(found["at_peak"]["bytes"], sum(peak));
        assert_eq!(
            found["never_freed"]["bytes"],
            sum(&moments[moments.len() - 1])
        );
        let pieces = found["peak_map"]["areas"][0]["pieces"].as_array().unwrap();
        let sizes = pieces.iter().map(|piece| piece[1].as_u64().unwrap());
        assert!(sizes.eq(peak.iter().copied().filter(|&size| size > 0)));

        let each = found["timeline"]["calls_per_point"].as_u64().unwrap() as usize;
        let span = |it: &[[u64; 64]]| json!([it.iter().map(sum).min(), it.iter().map(sum).max()]);
        assert_eq!(
            found["timeline"]["points"],
            Value::from_iter(moments.chunks(each).map(span))
        );
    }
}

#[test]
fn the_blocks_in_the_way_are_the_fewest_bytes_that_any_place_has() {
    for seed in 0..100 {
        let (mut entries, moments) = churn(seed, 400);
        let (sizes, wanted) = (moments[399], 200 + 8 * seed);
        entries.splice(..0, [alloc(4096, 4096), Entry::Free { address: 4096 }]);
        entries.push(request(None, None, wanted));
        let cost = |start: u64| {
            let blocks = (0..).step_by(64).zip(sizes);
            let met = blocks.filter(|&(at, size)| at < start + wanted && start < at + size);
            met.map(|(_, size)| size).sum::<u64>()
        };
        let least = (0..=4096 - wanted).step_by(8).map(cost).min().unwrap();
        let failure = &analyse(&entries)["failures"][0];
        assert_eq!(failure["in_the_way"]["bytes"], least, "{seed}");
        assert_eq!(
            failure["cause"],
            if least == 0 {
                "passed-over"
            } else {
                "fragmented"
            }
        );
    }
}

#[test]
fn a_block_that_cannot_grow_is_not_in_its_own_way_and_a_full_heap_blames_no_block() {
    let blocks = || {
        [
            alloc(0x1000, 96),
            alloc(0x1060, 16),
            alloc(0x1100, 8),
            alloc(0x1140, 8),
        ]
    };
    let failure = |refusal| {
        let entries = Vec::from_iter(blocks().into_iter().chain([refusal]));
        analyse(&entries)["failures"][0].take()
    };
    let grown = failure(request(Some(0x1000), None, 250));
    assert_eq!(grown["blockers"][0]["address"], "0x1060");
    assert_eq!(grown["in_the_way"]["blocks"], 1);
    let full = failure(request(None, None, 250));
    assert_eq!(
        (&full["cause"], &full["blockers"]),
        (&json!("full"), &json!([]))
    );
}

#[test]
fn a_realloc_that_is_overtaken_by_the_next_user_of_its_address_loses_nothing() {
    let moved = || request(Some(64), Some(512), 100);
    let found = analyse(&[alloc(64, 10), alloc(64, 20), moved()]);
    assert_eq!(
        json!([found["never_freed"]["bytes"], found["unmatched_calls"]]),
        json!([120, 0])
    );
    for stray in [
        alloc(64, 20),
        Entry::Free { address: 8 },
        request(Some(8), Some(512), 1),
    ] {
        assert_eq!(analyse(&[alloc(64, 10), stray])["unmatched_calls"], 1);
    }
}

#[test]
fn what_is_kept_does_not_grow_with_the_calls_or_the_marks() {
    let mut analysis = Analysis::new(Some(8)).unwrap();
    for round in 0..20_000 {
        let address = round << 20;
        let (mark, refusal) = (Entry::Mark(round.to_string()), request(None, None, 1 << 40));
        for entry in [
            alloc(address, round + 1),
            mark,
            refusal,
            Entry::Free { address },
        ] {
            analysis.take(&entry).unwrap();
        }
    }
    let (summary, steps) = analysis.finish().unwrap();
    assert!(steps.slots == 1 && json!(summary).to_string().len() < 50_000);
    assert_eq!(summary.marks[99].since.as_deref(), Some("19998"));
}

#[test]
fn a_file_that_is_cut_or_changed_anywhere_is_refused_or_says_the_same() {
    let header = Header {
        word_bytes: 4,
        board: "cortex-m0".into(),
    };
    let mut writer = Writer::new(Vec::new(), &header).unwrap();
    let (entries, _) = churn(1, 100);
    entries.iter().for_each(|it| writer.write(it).unwrap());
    let whole = writer.finish().unwrap();
    let summary = |bytes: &[u8]| read(bytes).map(|it| json!(it.1));
    assert_eq!(summary(&whole).unwrap(), analyse(&entries));
    for at in 2..whole.len() {
        let error = format!("{:#}", summary(&whole[..at]).unwrap_err());
        assert!(error.contains("cut short"), "{at}: {error}");
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(
            summary(&changed)
                .ok()
                .is_none_or(|it| it == analyse(&entries)),
            "{at}"
        );
    }
}

#[test]
fn names_stay_text_in_the_report() {
    let hostile = "<script>\"'";
    let site = CallSite {
        function: hostile.into(),
        file: Some(hostile.into()),
        line: Some(1),
    };
    let sited = |entry| at_site(1, entry);
    let mark = || Entry::Mark(hostile.into());
    let calls = [
        alloc(64, 8),
        mark(),
        alloc(128, 8),
        alloc(192, 8),
        mark(),
        request(None, None, 99),
    ];
    let entries = Vec::from_iter([Entry::Site(site)].into_iter().chain(calls.map(sited)));
    let run = json!({"format": 1, "ok": true, "scenes": {KEY: analyse(&entries)}});
    let page = draw(run.to_string().as_bytes()).unwrap();
    assert!(page.matches("&lt;script&gt;&quot;").count() > 5);
    assert!(!page.contains(hostile));
}

#[test]
fn an_overtaken_realloc_cannot_pass_the_limit_on_live_bytes() {
    let mut analysis = Analysis::new(Some(8)).unwrap();
    for entry in [alloc(64, 10), alloc(64, 3 << 30)] {
        analysis.take(&entry).unwrap();
    }
    let error = analysis.take(&request(Some(64), Some(1 << 40), 3 << 30));
    assert_eq!(
        error.unwrap_err().to_string(),
        "over 4 GiB is live, the limit"
    );
}

fn at_site(site: u32, entry: Entry) -> Entry {
    match entry {
        Entry::Request(request) => Entry::Request(Request { site, ..request }),
        other => other,
    }
}

#[test]
fn a_long_name_in_a_file_is_clipped_before_it_is_kept() {
    let site = CallSite {
        function: "f".repeat(7000),
        file: Some("g".repeat(7000)),
        line: None,
    };
    let found = analyse(&[Entry::Site(site), at_site(1, alloc(64, 8))]);
    let kept = found["never_freed"]["rows"][0]["site"].to_string();
    assert!(kept.contains("fff") && kept.len() < 2000, "{kept}");
}

#[test]
fn a_crowded_map_shows_who_has_most_of_each_piece_and_sums_what_is_in_the_way() {
    let pair = |at: u64| [alloc(4096 + 64 * at, 8), alloc(4104 + 64 * at, 24)];
    let mut entries: Vec<_> = (0..8192).flat_map(pair).collect();
    entries.push(request(None, None, 6400));
    let found = analyse(&entries);
    let map = &found["peak_map"];
    assert_eq!(map["holders"][0]["block_bytes"], 24);
    let pieces = map["areas"][0]["pieces"].as_array().unwrap();
    assert!(pieces.len() <= 2048 && pieces.iter().all(|piece| piece[2] == 0));

    let run = json!({"format": 1, "ok": true, "scenes": {KEY: found}});
    let page = draw(run.to_string().as_bytes()).unwrap();
    assert!(page.contains("in its way, in 200 blocks: 3,200 bytes"));
}
