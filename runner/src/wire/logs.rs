//! defmt frames, turned back into lines.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use defmt_decoder::{Encoding, Locations, Table};
use object::Object;

use super::log_bounds::{Bounds, Rows, Unfit};
use super::symbols::short_path;
use crate::base::console::Console;

const UNPRINTABLE: &str = "[a value is out of range for its format]";

/// A kernel's format strings, and where each stands in its source.
pub(crate) struct LogTable {
    table: Table,
    bounds: Bounds,
    locations: Locations,
}

/// What some bytes start with.
pub(super) enum Extent {
    /// A frame of this length.
    Whole(usize),
    Incomplete,
    NoFrame,
}

impl LogTable {
    /// `None` if the kernel does not use defmt, or is stripped: the strings are its symbols' names.
    pub(crate) fn parse(elf: &[u8]) -> Result<Option<Self>> {
        if object::File::parse(elf)?.symbols().next().is_none() {
            return Ok(None);
        }
        let Some(mut logs) = Table::parse(elf)?.map(Self::new).transpose()? else {
            return Ok(None);
        };
        // A kernel without full debug information still has its messages.
        logs.locations = logs.table.get_locations(elf).unwrap_or_default();
        Ok(Some(logs))
    }

    pub(crate) fn new(table: Table) -> Result<Self> {
        Ok(Self {
            bounds: Bounds::of(&table)?,
            locations: Locations::new(),
            table,
        })
    }

    /// The table of the same kernel, loaded `offset` bytes from where it was linked. A string's
    /// index is the low half-word of its address.
    pub(crate) fn moved(&self, offset: u64) -> Result<Self> {
        let moved = |index: u64| index.wrapping_add(offset) & 0xffff;
        let bytes = postcard::to_extend(&self.table, Vec::new())?;
        let ((timestamp, rows), rest): (Rows<'_>, _) = postcard::take_from_bytes(&bytes)?;
        let rows = rows.into_iter();
        let rows: Rows<'_> = (timestamp, rows.map(|(at, row)| (moved(at), row)).collect());
        let bytes = [&postcard::to_extend(&rows, Vec::new())?, rest].concat();

        let locations = self.locations.clone().into_iter();
        Ok(Self {
            locations: locations.map(|(at, place)| (moved(at), place)).collect(),
            ..Self::new(postcard::from_bytes(&bytes)?)?
        })
    }

    /// Whether the kernel's `defmt::Encoder` leaves frames as they are, instead of using rzCOBS.
    pub(super) fn is_raw(&self) -> bool {
        self.table.encoding() == Encoding::Raw
    }

    pub(super) fn extent(&self, bytes: &[u8]) -> Extent {
        match self.bounds.measure(bytes) {
            Ok(len) if self.decode(bytes).is_some() => Extent::Whole(len),
            Err(Unfit::Incomplete) => Extent::Incomplete,
            _ => Extent::NoFrame,
        }
    }

    pub(crate) fn decode(&self, bytes: &[u8]) -> Option<Log> {
        let measured = self.bounds.measure(bytes).ok()?;
        let (frame, _) = quietly(|| self.table.decode(&bytes[..measured]))?.ok()?;
        let text =
            |text: &dyn Display| quietly(|| text.to_string()).unwrap_or_else(|| UNPRINTABLE.into());
        let location = self.locations.get(&frame.index());
        Some(Log {
            level: frame.level().map(|level| level.as_str()),
            timestamp: frame.display_timestamp().map(|time| text(&time)),
            message: text(&frame.display_message()),
            location: location.map(|at| format!("{}:{}", short_path(&at.file), at.line)),
        })
    }
}

/// Calls defmt's decoder, which panics on some values, such as a date after the year 9999. That is
/// the guest's doing, so it gives `None` and prints nothing.
fn quietly<T>(call: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_QUIET.get() {
                usual(info);
            }
        }));
    });
    IS_QUIET.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    IS_QUIET.set(false);
    result.ok()
}

/// One log statement.
pub(crate) struct Log {
    level: Option<&'static str>,
    timestamp: Option<String>,
    message: String,
    location: Option<String>,
}

impl Log {
    pub(crate) fn print(&self, console: Console) {
        let colour = match self.level {
            Some("error") => AnsiColor::Red,
            Some("warn") => AnsiColor::Yellow,
            Some("info") => AnsiColor::Cyan,
            _ => AnsiColor::BrightBlack,
        };
        let [level, message, location] = self.parts();
        console.styled(&[
            (colour.on_default(), &level),
            (Style::new(), &message),
            (Style::new().dimmed(), &location),
        ]);
    }

    /// The same line, with no colours.
    pub(crate) fn line(&self) -> String {
        self.parts().concat()
    }

    fn parts(&self) -> [String; 3] {
        let time = self
            .timestamp
            .as_ref()
            .map_or_else(String::new, |time| format!("{time} "));
        [
            format!("{:>12} ", self.level.unwrap_or_default().to_uppercase()),
            time + &self.message,
            self.location
                .as_ref()
                .map_or_else(|| "\n".into(), |at| format!("  {at}\n")),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::super::sample_table;
    use super::*;

    fn logs() -> LogTable {
        LogTable::new(sample_table::table(Encoding::Raw)).unwrap()
    }

    fn message(frame: &[u8]) -> Option<String> {
        logs().decode(frame).map(|log| log.message)
    }

    #[test]
    fn arguments_of_every_type_are_measured_as_the_decoder_reads_them() {
        let numbers = [&[3, 0][..], &[0; 1 + 2 + 4 + 8 + 16 + 4], b"\x01a\0\0\0"].concat();
        let frames: [&[u8]; 6] = [
            b"\x01\0\x02\0\0\0\x08\0\0\x01\x0a\0\x07",
            b"\x02\0\x09\0\x07\0",
            &numbers,
            b"\x04\0\x02\0\0\0hi\x01\0\0\0xabc\x0c\0",
            b"\x05\0abcdef",
            b"\x06\0text\xff\x0a\0\x01\x07\0\0\0\x0a\0ok",
        ];
        let logs = logs();
        for frame in frames {
            assert_eq!(logs.table.decode(frame).unwrap().1, frame.len());
            let longer = [frame, b"next"].concat();
            assert!(matches!(logs.extent(&longer), Extent::Whole(len) if len == frame.len()));
            for cut in 0..frame.len() {
                assert!(matches!(logs.extent(&frame[..cut]), Extent::Incomplete));
            }
        }
        assert_eq!(message(frames[0]).unwrap(), "[None, Some(7)]");
    }

    #[test]
    fn the_indices_of_a_moved_kernel_are_read_nested_ones_too() {
        let moved = logs().moved(0xffff_8000_0001_3000).unwrap();
        let frame = b"\x01\x30\x02\0\0\0\x08\x30\0\x01\x0a\x30\x07";
        assert_eq!(moved.decode(frame).unwrap().message, "[None, Some(7)]");
        assert_eq!(message(frame), None);
    }

    #[test]
    fn a_slice_that_claims_four_billion_elements_is_no_frame() {
        for element in [7, 10] {
            let frame = [1, 0, 0xff, 0xff, 0xff, 0xff, element, 0];
            assert_eq!(message(&frame), None);
            assert!(matches!(logs().extent(&frame), Extent::NoFrame));
        }
    }

    #[test]
    fn a_slice_as_long_as_a_frame_can_carry_is_read() {
        let frame = [&[1, 0, 0, 0x3f, 0, 0, 10, 0][..], &[1; 0x3f00]].concat();
        assert_eq!(message(&frame).unwrap().len(), 3 * 0x3f00);
    }

    #[test]
    fn cbor_that_nests_without_end_is_no_frame() {
        let cbor = |bytes: &[u8]| {
            message(&[&[15, 0][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat())
        };
        assert_eq!(cbor(&[0x82, 1, 2]).unwrap(), "[1, 2]");
        // Neither many items nor the contents of a string are depth.
        assert!(cbor(&[0x9f, 0x81, 0, 0xff].repeat(100)).is_some());
        assert!(cbor(&[&[0x58, 200][..], &[0x81; 200]].concat()).is_some());
        // Arrays, maps and tags.
        for head in [0x81, 0x9f, 0xa1, 0xc1] {
            assert!(cbor(&[&[head; 64][..], &[0; 65]].concat()).is_some());
            assert_eq!(cbor(&[head; 16_000]), None);
        }
    }

    #[test]
    fn values_that_nest_or_double_without_end_are_no_frame() {
        let nested = |format, depth| [&[2, 0][..], &[format, 0].repeat(depth), &[7, 0]].concat();
        assert_eq!(message(&nested(13, 2)).unwrap(), "((Unit))");
        assert_eq!(message(&nested(13, 8000)), None);
        assert_eq!(message(&nested(9, 1)).unwrap(), "Unit and Unit");
        assert_eq!(message(&nested(9, 50)), None);
    }
}
