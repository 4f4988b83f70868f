//! defmt frames, turned back into lines.

use std::panic::{self, AssertUnwindSafe};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use defmt_decoder::{DecodeError, Encoding, Locations, Table};

use super::symbols::short_path;
use crate::console::Console;

/// A kernel's format strings, and where each stands in its source.
pub(super) struct LogTable {
    table: Table,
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
    /// `None` if the kernel does not use defmt.
    pub(super) fn parse(elf: &[u8]) -> Result<Option<Self>> {
        Ok(Table::parse(elf)?.map(|table| Self {
            // A kernel without full debug information still has its messages.
            locations: table.get_locations(elf).unwrap_or_default(),
            table,
        }))
    }

    /// Whether the kernel's `defmt::Encoder` leaves frames as they are, instead of using rzCOBS.
    pub(super) fn is_raw(&self) -> bool {
        self.table.encoding() == Encoding::Raw
    }

    pub(super) fn extent(&self, bytes: &[u8]) -> Extent {
        let decode = || self.table.decode(bytes).map(|(_, len)| len);
        match panic::catch_unwind(AssertUnwindSafe(decode)) {
            Ok(Ok(len)) => Extent::Whole(len),
            Ok(Err(DecodeError::UnexpectedEof)) => Extent::Incomplete,
            _ => Extent::NoFrame,
        }
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Option<Log> {
        let decode = || {
            let (frame, _) = self.table.decode(bytes).ok()?;
            let location = self.locations.get(&frame.index());
            Some(Log {
                level: frame.level().map(|level| level.as_str()),
                timestamp: frame.display_timestamp().map(|time| time.to_string()),
                message: frame.display_message().to_string(),
                location: location.map(|at| format!("{}:{}", short_path(&at.file), at.line)),
            })
        };
        // The decoder panics on some arguments that are out of range.
        panic::catch_unwind(AssertUnwindSafe(decode)).ok()?
    }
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
