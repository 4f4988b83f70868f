//! Measures a defmt frame before it is decoded.
//!
//! defmt's decoder believes the lengths in a frame, and recurses as deep as the frame says. Eight
//! bytes can make it reserve 160 GiB, which aborts the process. So this walks the frame first,
//! keeping nothing, and refuses one that would cost too much to decode or to print.

use std::collections::BTreeMap;

use anyhow::Result;
use defmt_decoder::{Table, Tag};
use defmt_parser::{DisplayHint, Fragment, ParserMode, Type};

/// How deep values may nest.
const MAX_DEPTH: usize = 64;
/// What one frame may cost: about the bytes of its values and its text.
const MAX_COST: usize = 4 << 20;
/// What a value costs beyond its text.
const VALUE_COST: usize = 32;

/// A table shows its strings only to serde. These are its first two fields.
pub(super) type Rows<'a> = (Option<Row<'a>>, BTreeMap<u64, Row<'a>>);
type Row<'a> = ((Tag, &'a str), &'a str);

/// Why some bytes do not start with a frame.
#[derive(Debug, PartialEq)]
pub(super) enum Unfit {
    Incomplete,
    NoFrame,
}

/// The arguments of each of a kernel's format strings.
pub(super) struct Bounds {
    timestamp: Option<Format>,
    entries: BTreeMap<usize, Entry>,
}

struct Entry {
    whole: Option<Format>,
    /// Empty unless it is an enum's.
    variants: Vec<Option<Format>>,
}

struct Format {
    len: usize,
    has_cbor_hint: bool,
    /// In the order of the wire, each with how often it is printed.
    arguments: Vec<(Type, usize)>,
}

impl Format {
    fn parse(text: &str) -> Option<Self> {
        let (mut arguments, mut has_cbor_hint) = (BTreeMap::new(), false);
        for fragment in defmt_parser::parse(text, ParserMode::ForwardsCompatible).ok()? {
            if let Fragment::Parameter(new) = fragment {
                has_cbor_hint |= new.hint == Some(DisplayHint::Cbor);
                let (kind, uses) = arguments.entry(new.index).or_insert((new.ty.clone(), 0));
                if let (Type::BitField(all), Type::BitField(bits)) = (kind, new.ty) {
                    *all = all.start.min(bits.start)..all.end.max(bits.end);
                }
                *uses += 1;
            }
        }
        Some(Self {
            len: text.len(),
            has_cbor_hint,
            arguments: arguments.into_values().collect(),
        })
    }
}

impl Bounds {
    pub(super) fn of(table: &Table) -> Result<Self> {
        let bytes = postcard::to_extend(table, Vec::new())?;
        let (timestamp, rows): Rows<'_> = postcard::from_bytes(&bytes)?;
        let entry = |(index, ((_, text), _)): (u64, Row<'_>)| {
            let variants = text.split('|').filter(|variant| variant.len() < text.len());
            let entry = Entry {
                whole: Format::parse(text),
                variants: variants.map(Format::parse).collect(),
            };
            (index as usize, entry)
        };
        Ok(Self {
            timestamp: timestamp.and_then(|((_, text), _)| Format::parse(text)),
            entries: rows.into_iter().map(entry).collect(),
        })
    }

    /// The length of the frame that `bytes` start with, if it is safe to decode.
    pub(super) fn measure(&self, bytes: &[u8]) -> Result<usize, Unfit> {
        let mut walk = Walk {
            bounds: self,
            rest: bytes,
            budget: MAX_COST,
            depth: 0,
            may_be_cbor: false,
        };
        let message = walk.entry()?;
        if self.timestamp.is_some() {
            walk.format(self.timestamp.as_ref(), 1)?;
        }
        walk.format(message.whole.as_ref(), 1)?;
        Ok(bytes.len() - walk.rest.len())
    }
}

/// In its methods, `uses` is how often the value will be printed.
struct Walk<'a> {
    bounds: &'a Bounds,
    rest: &'a [u8],
    budget: usize,
    depth: usize,
    /// A hint holds for nested values too.
    may_be_cbor: bool,
}

impl<'a> Walk<'a> {
    fn spend(&mut self, cost: usize, uses: usize) -> Result<(), Unfit> {
        let left = self.budget.checked_sub(cost.saturating_mul(uses));
        self.budget = left.ok_or(Unfit::NoFrame)?;
        Ok(())
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Unfit> {
        self.rest.split_off(..len).ok_or(Unfit::Incomplete)
    }

    fn number(&mut self, len: usize) -> Result<usize, Unfit> {
        let digits = self.take(len)?.iter().rev();
        Ok(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn entry(&mut self) -> Result<&'a Entry, Unfit> {
        let index = self.number(2)?;
        self.bounds.entries.get(&index).ok_or(Unfit::NoFrame)
    }

    /// So many values of one type, whose format comes first.
    fn values(&mut self, count: usize, uses: usize) -> Result<(), Unfit> {
        let entry = self.entry()?;
        self.spend(count, uses)?;
        for _ in 0..count {
            let format = match entry.variants.len() {
                0 => &entry.whole,
                variants => {
                    let len = [1, 2, 4][(variants - 1).ilog(256).min(2) as usize];
                    let variant = entry.variants.get(self.number(len)?);
                    variant.ok_or(Unfit::NoFrame)?
                }
            };
            self.format(format.as_ref(), uses)?;
        }
        Ok(())
    }

    fn format(&mut self, format: Option<&Format>, uses: usize) -> Result<(), Unfit> {
        let format = format.filter(|_| self.depth < MAX_DEPTH);
        let format = format.ok_or(Unfit::NoFrame)?;
        self.spend(VALUE_COST + format.len, uses)?;
        self.may_be_cbor |= format.has_cbor_hint;
        self.depth += 1;
        for (kind, times) in &format.arguments {
            self.argument(kind, uses.saturating_mul(*times))?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn argument(&mut self, kind: &Type, uses: usize) -> Result<(), Unfit> {
        let len = match kind {
            Type::Bool | Type::I8 | Type::U8 => 1,
            Type::I16 | Type::U16 => 2,
            Type::Char | Type::F32 | Type::I32 | Type::Isize | Type::U32 | Type::Usize => 4,
            Type::F64 | Type::I64 | Type::U64 => 8,
            Type::I128 | Type::U128 => 16,
            Type::BitField(bits) => {
                usize::from(bits.end.div_ceil(8) - bits.start / 8).next_power_of_two()
            }
            Type::Str | Type::U8Slice => self.number(4)?,
            Type::U8Array(len) => *len,
            Type::Debug | Type::Display => {
                memchr::memchr(0xff, self.rest).ok_or(Unfit::Incomplete)? + 1
            }
            Type::IStr => {
                let text = self.entry()?.whole.as_ref();
                return self.spend(text.map_or(0, |text| text.len), uses);
            }
            Type::Format => return self.values(1, uses),
            Type::FormatArray(count) => return self.values(*count, uses),
            Type::FormatSlice => {
                let count = self.number(4)?;
                return self.values(count, uses);
            }
            Type::FormatSequence => {
                while !self.rest.starts_with(&[0, 0]) {
                    let entry = self.entry()?;
                    self.format(entry.whole.as_ref(), uses)?;
                }
                2
            }
        };
        self.spend(len, uses)?;
        let bytes = self.take(len)?;
        if self.may_be_cbor && cbor_is_too_deep(bytes) {
            return Err(Unfit::NoFrame);
        }
        Ok(())
    }
}

/// The decoder's CBOR parser recurses with no limit. Past a malformed item, where it stops, this
/// may say anything.
fn cbor_is_too_deep(mut bytes: &[u8]) -> bool {
    // How many items each open array, map or tag has still to come.
    let mut open = Vec::<usize>::new();
    while let Some(&head) = bytes.split_off_first() {
        let (major, info) = (head >> 5, usize::from(head & 31));
        let count = match info {
            24..28 => (bytes.split_off(..1 << (info - 24)).into_iter().flatten())
                .fold(0, |count, &byte| count << 8 | usize::from(byte)),
            _ => info,
        };
        if let Some(left) = open.last_mut() {
            *left = if head == 0xff { 0 } else { *left - 1 };
        }
        match (major, info) {
            // Of no stated length: 0xff ends it.
            (2..=5, 31) => open.push(usize::MAX),
            (2 | 3, _) => bytes = bytes.get(count..).unwrap_or_default(),
            (4, _) => open.push(count),
            (5, _) => open.push(count.saturating_mul(2)),
            (6, _) => open.push(1),
            _ => {}
        }
        if open.len() > MAX_DEPTH {
            return true;
        }
        while open.pop_if(|left| *left == 0).is_some() {}
    }
    false
}
