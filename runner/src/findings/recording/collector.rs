//! From the recorder's frames to a saved recording, and what it shows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::analysis::{Analysis, clipped};
use super::file::{Entry, Header, Request, Writer};
use super::sizing::Heap;
use super::{KEY, MAX_SITES, Summary};
use crate::base::board::{self, Board};
use crate::base::console::{self, Console};
use crate::base::files::Draft;
use crate::findings::sites::{CallSite, Sites};
use crate::wire::Symbols;
use crate::wire::calls::{Decoder, Said};

const MAX_RECORDINGS: usize = 20;
/// A longer recording is sized only when the user asks, as that takes a while.
const MAX_STEPS_SIZED: u64 = 250_000;

pub(crate) struct Collector {
    /// Recordings are saved beside it.
    kernel: PathBuf,
    board: &'static Board,
    decoder: Decoder,
    current: Option<Recording>,
    /// Each with its key in the JSON.
    finished: Vec<(String, Summary)>,
}

struct Recording {
    board: &'static Board,
    analysis: Analysis,
    /// An error here does not keep the results from being shown.
    writer: Result<Writer<Draft>>,
    sites: Sites,
    numbers: HashMap<CallSite, u32>,
    /// The number for each stack that has been seen lately.
    stacks: HashMap<Vec<u64>, u32>,
    /// It has met a limit, so all that follows counts as lost.
    is_full: bool,
    left_out: u64,
}

impl Collector {
    pub(crate) fn new(kernel: &Path, board: &'static Board) -> Self {
        Self {
            kernel: kernel.into(),
            board,
            decoder: Decoder::default(),
            current: None,
            finished: Vec::new(),
        }
    }

    pub(crate) fn take(&mut self, frame: &[u8], symbols: &Symbols) -> Result<()> {
        for said in self.decoder.take(frame)? {
            match (said, &mut self.current) {
                (Said::Began { word_bytes }, _) => self.begin(word_bytes)?,
                (said, Some(recording)) => recording.take(said, symbols),
                (_, None) => {}
            }
        }
        Ok(())
    }

    fn key(&self) -> String {
        match self.finished.len() {
            0 => KEY.into(),
            before => format!("{KEY}-{}", before + 1),
        }
    }

    fn begin(&mut self, word_bytes: u8) -> Result<()> {
        self.end();
        ensure!(
            self.finished.len() < MAX_RECORDINGS,
            "the kernel began more than {MAX_RECORDINGS} recordings. A line has room for one recorder"
        );
        let board = board::with_word(word_bytes, self.board);
        let header = Header {
            word_bytes,
            board: board.name.into(),
        };
        let draft = Draft::new(&self.kernel, &self.key());
        self.current = Some(Recording {
            board,
            analysis: Analysis::new(Some(word_bytes))?,
            writer: draft.and_then(|draft| Ok(Writer::new(draft, &header)?)),
            sites: Sites::default(),
            numbers: HashMap::new(),
            stacks: HashMap::new(),
            is_full: false,
            left_out: 0,
        });
        Ok(())
    }

    fn end(&mut self) {
        match self.current.take().map(Recording::finish) {
            Some(Ok(summary)) => self.finished.push((self.key(), summary)),
            Some(Err(error)) => console::warning(&format!("a recording was dropped: {error:#}")),
            None => {}
        }
    }

    /// What follows is from another boot.
    pub(crate) fn next_boot(&mut self) {
        let lost = std::mem::take(&mut self.decoder).unaccounted();
        match &mut self.current {
            Some(recording) => recording.left_out += lost,
            None if lost > 0 => console::warning(&format!(
                "frames that may be a recorder's, but could not be read: {lost}"
            )),
            None => {}
        }
        self.end();
    }

    /// Shows each recording, and gives its key and its JSON.
    pub(crate) fn finish(&mut self, console: Console) -> Vec<(String, serde_json::Value)> {
        self.next_boot();
        let shown = self.finished.drain(..).map(|(key, summary)| {
            summary.show(console);
            (key, serde_json::json!(summary))
        });
        shown.collect()
    }
}

impl Recording {
    fn take(&mut self, said: Said, symbols: &Symbols) {
        let entry = match said {
            Said::Began { .. } => return,
            Said::Lost(events) => Entry::Lost(events),
            Said::Free { address } => Entry::Free { address },
            Said::Mark(name) => Entry::Mark(name),
            Said::Region { start, len } => Entry::Region { start, len },
            Said::Request(request) => Entry::Request(Request {
                old: request.old,
                address: request.address,
                size: request.size,
                align: request.align,
                is_zeroed: request.is_zeroed,
                site: self.site(request.callers, symbols),
            }),
        };
        self.add(&entry);
    }

    /// The number of the site of these callers. Once there are too many sites, it is none.
    fn site(&mut self, callers: Vec<u64>, symbols: &Symbols) -> u32 {
        if let Some(&number) = self.stacks.get(&callers) {
            return number;
        }
        let site = self
            .sites
            .choose(&callers, symbols)
            .map(|site| clipped(&site));
        let number = site.map_or(0, |site| match self.numbers.get(&site) {
            Some(&number) => number,
            None if self.numbers.len() == MAX_SITES => 0,
            None => {
                self.add(&Entry::Site(site.clone()));
                let number = self.numbers.len() as u32 + 1;
                self.numbers.insert(site, number);
                number
            }
        });
        if self.stacks.len() == 4 * MAX_SITES {
            self.stacks.clear();
        }
        self.stacks.insert(callers, number);
        number
    }

    fn add(&mut self, entry: &Entry) {
        if !self.is_full
            && let Err(error) = self.analysis.take(entry)
        {
            console::warning(&format!("the recording ends here: {error:#}"));
            self.is_full = true;
        }
        if self.is_full {
            self.left_out += 1;
        } else if let Ok(Err(error)) = self.writer.as_mut().map(|writer| writer.write(entry)) {
            self.writer = Err(error.into());
        }
    }

    fn finish(mut self) -> Result<Summary> {
        if self.left_out > 0 {
            self.is_full = false;
            self.add(&Entry::Lost(self.left_out));
        }
        let (mut summary, steps) = self
            .analysis
            .finish()
            .context("cannot write a temporary file")?;
        match self.writer.and_then(|writer| writer.finish()?.publish()) {
            Ok(path) => {
                console::status("Recorded", &path.display().to_string());
                summary.file = Some(path.display().to_string());
            }
            Err(error) => console::warning(&format!("the recording was not saved: {error:#}")),
        }
        if (1..=MAX_STEPS_SIZED).contains(&steps.count) {
            let heap = Heap::usual_on(self.board);
            let sizes = steps.search(heap, self.board).ok().flatten();
            summary.size = sizes.map(|sizes| steps.answer(sizes, heap, self.board));
        }
        Ok(summary)
    }
}
