//! Reads a saved run, or says why not.
//!
//! The types that the report reads are its own, and not those that wrote the run: they ignore keys
//! that they don't know, and a key that is added in a later release needs a default.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::heap_map::{HeapMap, MAX_SNAPSHOTS, MAX_STRETCHES};
use super::parts::{Text, clip};
use crate::base::units::size;

/// The newest format. It goes up only if a key changes its meaning.
pub(crate) const FORMAT: u64 = 1;
pub(crate) const MAX_BYTES: u64 = 64 << 20;
const MAX_SCENES: usize = 1000;

const CUT_SHORT: &str = "it is cut short";
const HOW_TO_SAVE: &str = "`runheap --json > run.json` saves a run";

#[derive(Deserialize)]
pub(crate) struct Run<'a> {
    pub(crate) ok: bool,
    pub(crate) error: Option<Text>,
    pub(crate) kernel: Option<Text>,
    pub(crate) machine: Option<Text>,
    #[serde(borrow)]
    pub(crate) scenes: BTreeMap<String, &'a RawValue>,
    #[serde(default)]
    pub(crate) heap_maps: Vec<HeapMap>,
}

/// A file's bytes. Of one that is too large, or has no end, it reads no more than the limit.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        "it is larger than {}, the limit for a saved run",
        size(MAX_BYTES)
    );
    Ok(())
}

/// The text in UTF-8 or UTF-16, with or without a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    check_size(bytes.len() as u64)?;
    // JSON starts with an ASCII character, so its zero bytes give the encoding away.
    let unit = match bytes {
        [0, 0, ..] | [_, _, 0, 0, ..] => bail!("it is not text in UTF-8 or UTF-16"),
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => {
            return match str::from_utf8(bytes) {
                Ok(text) => Ok(text.into()),
                Err(error) if error.error_len().is_none() => bail!(CUT_SHORT),
                Err(error) => bail!("it is not text in UTF-8 or UTF-16: {error}"),
            };
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    ensure!(odd.is_empty(), CUT_SHORT);
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    Ok(text.context("its UTF-16 is damaged or cut short")?.into())
}

impl<'a> Run<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head<'a> {
            #[serde(borrow)]
            format: Option<&'a RawValue>,
        }

        let text = text.trim_start_matches('\u{feff}');
        match text.trim_start().chars().next() {
            None => bail!("it is empty. {HOW_TO_SAVE}"),
            Some('{') => {}
            Some(_) => bail!("it does not start with a JSON object. {HOW_TO_SAVE}, with no `2>&1`"),
        }
        // The format comes first, since a newer one may have changed anything else.
        let head: Head<'_> = serde_json::from_str(text).map_err(explain)?;
        let format = head.format.map(RawValue::get);
        let format = format.with_context(|| format!("it has no `format`. {HOW_TO_SAVE}"))?;
        match format.parse() {
            Ok(1..=FORMAT) => {}
            Ok(newer @ 1..) => bail!(
                "it is in format {newer}, and this runheap reads up to format {FORMAT}. \
                 Update runheap"
            ),
            _ => bail!("its `format` is {}, not a number from 1 up", clip(format)),
        }

        let run: Self = serde_json::from_str(text).map_err(explain)?;
        run.check_limits()?;
        Ok(run)
    }

    fn check_limits(&self) -> Result<()> {
        let snapshots = || self.heap_maps.iter().flat_map(|map| &map.snapshots);
        let areas = snapshots().flat_map(|snapshot| &snapshot.areas);
        let stretches = areas.map(|area| 1 + area.stretches.len()).sum();
        for (count, most, what) in [
            (self.scenes.len(), MAX_SCENES, "scenes"),
            (snapshots().count(), MAX_SNAPSHOTS, "snapshots of heaps"),
            (stretches, MAX_STRETCHES, "stretches of pages"),
        ] {
            ensure!(count <= most, "it has {count} {what}; the limit is {most}");
        }
        Ok(())
    }

    /// The scene of this name, if the run has it.
    pub(crate) fn scene<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let scene = self
            .scenes
            .get(name)
            .map(|raw| serde_json::from_str(raw.get()));
        scene.transpose().map_err(|error| {
            let (name, error) = (clip(name), clip(&error.to_string()));
            anyhow!("its scene `{name}` is malformed: {error} of that scene")
        })
    }
}

fn explain(error: serde_json::Error) -> anyhow::Error {
    // serde quotes a wrong value whole.
    let cause = clip(&error.to_string());
    match error.classify() {
        serde_json::error::Category::Eof => anyhow!("{CUT_SHORT}, at line {}", error.line()),
        serde_json::error::Category::Data => anyhow!("it is malformed: {cause}"),
        _ => anyhow!("it is not valid JSON: {cause}"),
    }
}
