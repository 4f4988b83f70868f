//! Decodes the recorder's frames. `runheap::record::wire` describes them.
//!
//! A frame means something only after those before it, back to a `Sync`. So after any damage, all is
//! dropped until the next one, whose count says how much that was.

use std::mem;

use anyhow::{Result, ensure};
use runheap::record::wire::{self, MAX_EXTRA, MAX_NUMBERS, Note, Op, VERSION};
use runheap_guest::wire as line;

const _: () = assert!(wire::START == line::START && wire::END == line::END);
const _: () = assert!(wire::ESCAPE == line::ESCAPE);

/// What the recorder has said.
#[derive(Debug, PartialEq)]
pub(crate) enum Said {
    /// What follows is a new recording, from a target with words of this size.
    Began {
        word_bytes: u8,
    },
    /// So many events did not arrive.
    Lost(u64),
    Request(Request),
    Free {
        address: u64,
    },
    Mark(String),
    Region {
        start: u64,
        len: u64,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) struct Request {
    /// The block that it was to resize.
    pub(crate) old: Option<u64>,
    /// The block that it got.
    pub(crate) address: Option<u64>,
    pub(crate) size: u64,
    pub(crate) align: u64,
    pub(crate) is_zeroed: bool,
    pub(crate) callers: Vec<u64>,
}

/// Takes any frames, and holds at most one event between calls.
#[derive(Default)]
pub(crate) struct Decoder {
    /// Zero until the first `Sync`.
    word_bytes: u8,
    /// The hash so far, while the frames are in step.
    hash: Option<u32>,
    last_words: u64,
    /// Events that were decoded, or are known to be lost.
    events: u64,
    /// Frames that were dropped since the last `Sync`, but for those that are part of another's event.
    dropped: u64,
    extra: Vec<Vec<u64>>,
}

fn head(op: Op) -> u8 {
    wire::head(op, 0)
}

/// The numbers in `bytes`, and zeros after them.
fn numbers(mut bytes: &[u8]) -> Option<[u64; MAX_NUMBERS]> {
    let mut numbers = [0; MAX_NUMBERS];
    for number in &mut numbers {
        if !bytes.is_empty() {
            (*number, bytes) = postcard::take_from_bytes(bytes).ok()?;
        }
    }
    bytes.is_empty().then_some(numbers)
}

impl Decoder {
    /// What `frame` says. An error means that it is in a newer format.
    pub(crate) fn take(&mut self, frame: &[u8]) -> Result<Vec<Said>> {
        let is_sync = frame.first() == Some(&wire::head(Op::Note, Note::Sync as u8));
        let before = if is_sync { Some(0) } else { self.hash };
        self.hash = None;
        let mut said = Vec::new();
        if let (Some(before), [body @ .., check]) = (before, frame)
            && let [head, rest @ ..] = body
            && let hash = body.iter().copied().fold(before, wire::hash)
            && wire::check(hash) == *check
            && let Some(numbers) = numbers(rest)
        {
            let is_sound = match is_sync {
                true => self.sync(numbers, &mut said)?,
                false => self.event(*head, numbers, &mut said).is_some(),
            };
            self.hash = is_sound.then_some(hash);
        }
        let is_extra = frame.first().map(|byte| byte & !7) == Some(head(Op::Extra));
        self.dropped += u64::from(self.hash.is_none() && !is_extra);
        Ok(said)
    }

    /// About how many frames have been dropped that no `Sync` has accounted for.
    pub(crate) fn unaccounted(&self) -> u64 {
        self.dropped + u64::from(self.dropped == 0 && !self.extra.is_empty())
    }

    /// All the bits of a word.
    fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.word_bytes)
    }

    fn sync(&mut self, numbers: [u64; MAX_NUMBERS], said: &mut Vec<Said>) -> Result<bool> {
        let [version @ (1..), word @ (4 | 8), events, seal] = numbers else {
            return Ok(false);
        };
        if seal != wire::seal(version as usize, word as usize, events as usize) as u64 {
            return Ok(false);
        }
        ensure!(
            version == VERSION as u64,
            "the recorder sends format {version}, and this runheap reads format {VERSION}. \
             Update runheap"
        );
        let (word_bytes, dropped) = (word as u8, self.unaccounted());
        let is_same_target = mem::replace(&mut self.word_bytes, word_bytes) == word_bytes;
        let mut lost = events.wrapping_sub(self.events) & self.mask();
        // A count that has gone back means that the board was reset.
        if !is_same_target || lost > self.mask() / 2 {
            said.extend((self.events > 0 && dropped > 0).then_some(Said::Lost(dropped)));
            said.push(Said::Began { word_bytes });
            lost = events;
        }
        said.extend((lost > 0).then_some(Said::Lost(lost)));
        (self.events, self.last_words, self.dropped) = (events, 0, 0);
        self.extra.clear();
        Ok(true)
    }

    fn event(&mut self, byte: u8, numbers: [u64; MAX_NUMBERS], said: &mut Vec<Said>) -> Option<()> {
        let (op, low) = (byte & !7, byte & 7);
        if op == head(Op::Extra) {
            self.extra.push(numbers.get(..low.into())?.into());
            return (self.extra.len() <= MAX_EXTRA / MAX_NUMBERS).then_some(());
        }
        let extra = mem::take(&mut self.extra);
        said.push(match numbers {
            _ if op != head(Op::Note) => self.call(op, low, numbers, &extra)?,
            [start, len, ..] if low == Note::Region as u8 => Said::Region { start, len },
            _ if low == Note::Mark as u8 => {
                let words = extra.iter().flatten();
                let bytes: Vec<_> = words.flat_map(|&it| (it as u32).to_le_bytes()).collect();
                Said::Mark(
                    String::from_utf8_lossy(&bytes)
                        .trim_end_matches('\0')
                        .into(),
                )
            }
            _ => return None,
        });
        self.events = self.events.wrapping_add(1);
        Some(())
    }

    fn call(
        &mut self,
        op: u8,
        low: u8,
        [zigzag, size, rest, moved]: [u64; MAX_NUMBERS],
        extra: &[Vec<u64>],
    ) -> Option<Said> {
        let step = (zigzag >> 1) ^ (zigzag & 1).wrapping_neg();
        self.last_words = self.last_words.wrapping_add(step) & self.mask();
        let address =
            (self.last_words.checked_mul(self.word_bytes.into())?).checked_add(rest % 8)?;
        let align = 1_u64.checked_shl(u32::try_from(rest & !7 | u64::from(low)).ok()?)?;
        let (old, address) = match op {
            _ if op == head(Op::Free) => return Some(Said::Free { address }),
            _ if op == head(Op::Alloc) || op == head(Op::Zeroed) => (None, Some(address)),
            _ if op == head(Op::Resize) => (Some(address ^ moved), Some(address)),
            _ if op == head(Op::Refused) => ((address != 0).then_some(address), None),
            _ => return None,
        };
        let callers = extra.iter().flat_map(|frame| {
            frame.iter().scan(0, |before, number| {
                *before ^= number;
                Some(*before)
            })
        });
        Some(Said::Request(Request {
            old,
            address,
            size,
            align,
            is_zeroed: op == head(Op::Zeroed),
            callers: callers.collect(),
        }))
    }
}

#[cfg(test)]
mod tests;
