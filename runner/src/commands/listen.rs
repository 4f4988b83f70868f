//! `runheap listen`: shows and saves what a real board sends, as `boot` does for QEMU's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, value_parser};

use super::watch::{Failed, RECORD_BUDGET_BYTES};
use crate::base::console::{self, Console};
use crate::base::screen::Screen;
use crate::demo::{SCENES, Stage};
use crate::findings::Collector;
use crate::findings::results::Results;
use crate::vm::{Capture, Event, Heard, Machine};

const MAX_WARNINGS: usize = 20;

#[derive(Args)]
pub(crate) struct Listen {
    /// A serial device, a file that was captured from one, a pipe, or `-` for standard input
    source: PathBuf,

    /// The kernel that the board runs, for names, lines and logs
    #[arg(long, value_name = "ELF")]
    pub(super) symbols: Option<PathBuf>,

    /// The serial device's speed [default: as it is set]
    #[arg(long, value_name = "RATE", value_parser = value_parser!(u32).range(1..))]
    baud: Option<u32>,
}

pub(super) fn run(
    listen: &Listen,
    machine: &Machine,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    let source = &*listen.source;
    let capture = Capture::open(source, listen.baud, listen.symbols.as_deref())?;
    let is_file = source.is_file() && !source.starts_with("/dev");
    if !is_file {
        console::status(
            "Listening",
            &format!("to {}. Ctrl-C ends it", source.display()),
        );
    }

    let name = if is_file {
        source
    } else {
        Path::new("capture")
    };
    let (machine, scenes) = (&machine.remote(), Vec::from_iter(SCENES));
    let mut findings = Collector::new(name, machine, console, results);
    let mut stage = Stage::new(&scenes, name, machine, console);
    let mut screen = Screen::new(console, false);
    let (mut warnings, mut failure) = (HashSet::new(), None::<String>);
    let mut budget = RECORD_BUDGET_BYTES;
    capture.listen(machine.timeout, |heard| {
        let mut take = |event: Event<'_>| {
            if let Event::Record(record) = &event {
                record.charge(&mut budget)?;
            }
            match (stage.take(&event, findings.results)?, event) {
                (false, event) => findings.take(event),
                (true, Event::Record(record)) => findings.results.heap_maps.record(&record),
                _ => Ok(()),
            }
        };
        match heard {
            Heard::Event(Event::Text(text)) => screen.show(text),
            Heard::Event(Event::Log(log)) => {
                screen.end_line();
                log.print(console);
            }
            // A record may make no sense only because those before it were missed.
            Heard::Event(event) => {
                if let Err(error) = take(event).map_err(|error| format!("{error:#}"))
                    && warnings.len() < MAX_WARNINGS
                    && warnings.insert(error.clone())
                {
                    console::warning(&error);
                }
            }
            Heard::End(verdict) => {
                screen.end_line();
                findings.next_boot();
                let earlier = verdict.err().and_then(|it| failure.replace(it.description));
                earlier.inspect(|description| console::error(description));
            }
        }
    })?;
    drop(screen);
    failure.map_or(Ok(()), |description| Err(Failed(description).into()))
}
