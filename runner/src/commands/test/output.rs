//! What is kept of one test's boot: the end of what it printed, and its findings.

use anyhow::{Context, Result};
use runheap_guest::records::failing::Attempt;
use runheap_guest::records::{Control, Origin};

use crate::base::console::Console;
use crate::base::screen::Screen;
use crate::commands::watch::RECORD_BUDGET_BYTES;
use crate::findings::Collector;
use crate::vm::{Event, Kernel, Samples};
use crate::wire::RawRecord;

/// How much of the end of a test's output is kept.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Output {
    /// Where it is shown as it comes, in place of being kept.
    live: Option<(Console, Screen)>,
    text: String,
    cut: bool,
}

impl Output {
    pub(super) fn new(live: Option<Console>, is_raw: bool) -> Self {
        Self {
            live: live.map(|console| (console, Screen::new(console, is_raw))),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, event: &Event<'_>) {
        match (event, &mut self.live) {
            (Event::Text(text), Some((_, screen))) => screen.show(text),
            (Event::Log(log), Some((console, screen))) => {
                screen.end_line();
                log.print(*console);
            }
            (Event::Text(text), None) => self.text += text,
            (Event::Log(log), None) => self.text += &log.line(),
            (Event::Record(_) | Event::Call(..) | Event::Samples(..), _) => {}
        }
        if self.text.len() > 2 * MAX_OUTPUT_BYTES {
            let mut from = self.text.len() - MAX_OUTPUT_BYTES..;
            self.text
                .drain(..from.find(|&at| self.text.is_char_boundary(at)).unwrap_or(0));
            self.cut = true;
        }
    }

    /// The output, and then how it ended.
    pub(super) fn and(&self, story: &str) -> String {
        let cut = if self.cut {
            "[earlier output was dropped]\n"
        } else {
            ""
        };
        let newline = if self.text.is_empty() || self.text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        format!("{cut}{}{newline}{story}", self.text)
    }
}

/// Tests run side by side, so their findings wait until all have ended.
pub(super) struct Findings {
    records: Vec<Vec<u8>>,
    calls: Vec<Vec<u8>>,
    samples: Option<Samples>,
    /// How far the kernel was moved in this boot.
    offset: Option<u64>,
    budget_bytes: usize,
}

impl Findings {
    pub(super) fn new() -> Self {
        Self {
            records: Vec::new(),
            calls: Vec::new(),
            samples: None,
            offset: None,
            budget_bytes: RECORD_BUDGET_BYTES,
        }
    }

    pub(super) fn keep(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Record(record) if record.is::<Control<'_>>() || record.is::<Origin>() => {}
            Event::Record(record) if !record.is::<Attempt>() => {
                record.charge(&mut self.budget_bytes)?;
                self.records.push(record.frame.into());
                self.offset = record.symbols.offset.get();
            }
            Event::Call(frame, symbols) => {
                let left = self.budget_bytes.checked_sub(frame.len() + 1);
                self.budget_bytes =
                    left.context("the test recorded more calls than the runner keeps")?;
                self.calls.push(frame.into());
                self.offset = symbols.offset.get();
            }
            Event::Samples(samples, symbols) => {
                (self.samples, self.offset) = (Some(samples), symbols.offset.get());
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.calls.is_empty() && self.samples.is_none()
    }

    pub(super) fn replay(self, kernel: &Kernel, collector: &mut Collector<'_>) -> Result<()> {
        let symbols = kernel.symbols();
        symbols.offset.set(self.offset);
        collector.next_boot();
        let records = self.records.iter();
        let records = records.filter_map(|frame| RawRecord::parse(frame, &symbols));
        let calls = self.calls.iter().map(|frame| Event::Call(frame, &symbols));
        let samples = self.samples.map(|it| Event::Samples(it, &symbols));
        let mut events = records.map(Event::Record).chain(calls).chain(samples);
        events.try_for_each(|event| collector.take(event))
    }
}
