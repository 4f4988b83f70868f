//! The profile in pprof's format: a gzipped protocol buffer. The tags are those of `profile.proto`.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::{Profile, Source};

#[derive(Message)]
pub(super) struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub(super) samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub(super) locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub(super) functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub(super) strings: Vec<String>,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
pub(super) struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub(super) locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub(super) values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_files: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

#[derive(Message)]
pub(super) struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    pub(super) lines: Vec<Line>,
}

#[derive(Message)]
pub(super) struct Line {
    #[prost(uint64, tag = "1")]
    pub(super) function: u64,
    #[prost(uint64, tag = "2")]
    pub(super) line: u64,
}

#[derive(Message)]
pub(super) struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// `comment` says how the samples were taken.
pub(super) fn encode(profile: &Profile, comment: &str) -> io::Result<Vec<u8>> {
    let (mut strings, mut indices) = (Vec::new(), HashMap::new());
    let mut string = |text: &str| {
        *indices.entry(text.to_owned()).or_insert_with(|| {
            strings.push(text.to_owned());
            strings.len() as u64 - 1
        })
    };
    // The format wants this one first.
    string("");

    let (name, unit, period) = match &profile.source {
        Source::Pmu { event, period } => (event.as_str(), "count", *period),
        Source::Timer { hertz, .. } | Source::Monitor { hertz } => {
            ("wall", "nanoseconds", 1_000_000_000 / hertz.max(&1))
        }
    };
    let value_types = [("samples", "count"), (name, unit)].map(|(name, unit)| ValueType {
        name: string(name),
        unit: string(unit),
    });

    let calls = &profile.calls;
    let (mut functions, mut function_ids) = (Vec::new(), HashMap::new());
    let (mut locations, mut location_ids) = (Vec::new(), BTreeMap::new());
    for (id, (&address, lines)) in (1..).zip(&calls.lines) {
        let lines = lines.iter().map(|line| {
            let at = line.location.as_ref();
            let name = string(&calls.functions[line.function]);
            let file = string(at.map_or("", |(file, _)| file));
            let function = *function_ids.entry((name, file)).or_insert_with(|| {
                let id = functions.len() as u64 + 1;
                functions.push(Function { id, name, file });
                id
            });
            let line = at.map_or(0, |&(_, line)| line.into());
            Line { function, line }
        });
        locations.push(Location {
            id,
            mapping: 1,
            address,
            lines: lines.collect(),
        });
        location_ids.insert(address, id);
    }

    // A CPU that is throttled soon reaches its last period, and takes most samples at that.
    let throttled: HashMap<_, _> = (profile.throttled.iter())
        .map(|it| (it.cpu, it.period))
        .collect();
    let weight = |cpu: &u32| *throttled.get(cpu).unwrap_or(&period);
    let samples = calls
        .stacks
        .iter()
        .map(|((cpu, addresses), &count)| Sample {
            locations: addresses.iter().map(|at| location_ids[at]).collect(),
            values: vec![
                count,
                count.saturating_mul(weight(cpu)).min(i64::MAX as u64),
            ],
            labels: vec![Label {
                key: string("cpu"),
                text: string(&cpu.to_string()),
            }],
        });
    let message = Pprof {
        samples: samples.collect(),
        mappings: vec![Mapping {
            id: 1,
            limit: u64::MAX,
            file: string(&profile.kernel.to_string_lossy()),
            has_functions: true,
            has_files: true,
            has_line_numbers: true,
            has_inline_frames: true,
        }],
        comments: vec![string(comment)],
        period_type: Some(value_types[1].clone()),
        sample_types: value_types.into(),
        period,
        locations,
        functions,
        strings,
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.finish()
}
