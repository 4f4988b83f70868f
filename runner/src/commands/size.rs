//! `runheap size`: the heap that a recording needs.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use runheap::record::replay::{Sizes, Step};
use runheap_guest::records::replay::{Found, STEPS_AT, STEPS_BYTES};
use serde_json::json;

use super::watch::build;
use crate::base::board::{BOARDS, Board};
use crate::base::console::{self, Console};
use crate::findings::parts::count;
use crate::findings::recording::file::Header;
use crate::findings::recording::sizing::{Heap, Steps};
use crate::findings::recording::{self, KEY};
use crate::findings::results::Results;
use crate::vm::launch::Words;
use crate::vm::{Event, Machine};

const BOARD_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Args)]
pub(crate) struct Size {
    /// A `.recording` file, or the text of a trace; `-` is standard input
    file: PathBuf,

    /// The heap to size [default: firmware on a microcontroller, else locked]
    #[arg(long, ignore_case = true)]
    heap: Option<Heap>,
}

impl Size {
    /// The board that the recording is from. What is wrong with the file is said when it is read.
    pub(super) fn board(&self) -> Option<&'static Board> {
        // A pipe can be read only once, but standard input keeps what is in its buffer.
        let header = if self.file == Path::new("-") {
            Header::read(&mut io::stdin().lock().fill_buf().ok()?)
        } else {
            let file = self.file.is_file().then(|| File::open(&self.file))?.ok()?;
            Header::read(&mut BufReader::new(file))
        };
        let header = header.ok()??;
        BOARDS.iter().find(|board| board.name == header.board)
    }
}

pub(super) fn run(
    size: &Size,
    machine: &Machine,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    let sized = answer(size, machine, console, results);
    sized.with_context(|| format!("cannot size {}", size.file.display()))
}

fn answer(size: &Size, machine: &Machine, console: Console, results: &mut Results) -> Result<()> {
    let input: Box<dyn BufRead> = match size.file == Path::new("-") {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::new(File::open(&size.file)?)),
    };
    let (header, mut summary, steps) = recording::read(input)?;
    ensure!(steps.count > 0, "it has no calls");
    let board = machine.board;
    if let Some(header) = header.filter(|it| u64::from(it.word_bytes) != board.word_bytes()) {
        console::warning(&format!(
            "it was recorded on {}, whose pointers have another size. On {} the program would ask \
             for other sizes",
            header.board, board.name
        ));
    }

    let heap = size.heap.unwrap_or(Heap::usual_on(board));
    let sizes = match heap == Heap::Locked && board.is_microcontroller {
        true => search_on_board(&steps, machine)?,
        false => steps.search(heap, board)?,
    };
    let sizes =
        sizes.with_context(|| format!("no heap that can be tried for {} runs it", board.name))?;
    summary.size = Some(steps.answer(sizes, heap, board));
    summary.show(console);

    let answers = [
        ("peak_bytes", json!(summary.peak_bytes)),
        ("smallest_bytes", json!(sizes.smallest)),
        ("safe_bytes", json!(sizes.safe)),
        ("step_bytes", json!(sizes.step)),
        ("exact", json!(summary.caveat().is_none())),
    ];
    results
        .answers
        .extend(answers.map(|(key, value)| (key.into(), value)));
    results.scenes.insert(KEY.into(), json!(summary));
    if size.file.is_file() && !size.file.starts_with("/dev") {
        results.came_from(&size.file, format!("sized for {}", board.name));
    }
    Ok(())
}

/// A microcontroller's `LockedHeap` is other code than the host's, so it runs in QEMU. The Cortex-M0
/// has the same one as the Cortex-M3.
fn search_on_board(steps: &Steps, machine: &Machine) -> Result<Option<Sizes>> {
    let most = (STEPS_BYTES / size_of::<Step>()) as u64;
    ensure!(
        steps.count <= most,
        "a microcontroller's LockedHeap is sized in QEMU, where there is room for {} calls",
        count(most)
    );
    let mut guest = build(&machine.microcontroller(), "runheap-demo", "replay")?;
    let file = steps.path().display().to_string().replace(',', ",,");
    let loader = format!("loader,file={file},addr={STEPS_AT:#x},force-raw=on");
    guest
        .launch
        .qemu_args
        .push(Words(vec!["-device".into(), loader]));

    console::status(
        "Replaying",
        &format!("{} calls in QEMU", count(steps.count)),
    );
    let (
        Steps {
            count,
            slots,
            floor,
            ..
        },
        (align, skew),
    ) = (steps, steps.placement());
    let words = format!("steps={count} slots={slots} floor={floor} align={align} skew={skew}");
    let mut found = None;
    let verdict = guest.boot(&words, machine.timeout.unwrap_or(BOARD_TIMEOUT), |event| {
        if let Event::Record(record) = event {
            found = found.or(record.decode()?.and_then(|Found(sizes)| sizes));
        }
        Ok(())
    })?;
    verdict.map_err(|failure| anyhow!(failure.description))?;
    Ok(
        found.map(|[step, smallest, safe, largest_tried, replays]| Sizes {
            step,
            smallest,
            safe,
            largest_tried,
            replays,
        }),
    )
}
