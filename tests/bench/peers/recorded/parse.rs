//! The text of a trace, checked line by line and turned into a script.

use std::alloc::Layout;

use crate::{
    arena::{FULL_HEAP, KIB},
    report,
    script::Script,
};

/// Heaps are sized from the peak, and some peers panic in a region of a few words.
const LEAST_PEAK: usize = KIB;

pub(super) fn script(text: &str) -> Result<Script, String> {
    let mut parser = Parser::default();
    for (number, line) in (1_usize..).zip(text.lines()) {
        let blame = |cause| format!("line {number}, {:?}: {cause}", format!("{line:.40}"));
        parser.line(line).map_err(blame)?;
    }
    match parser.script.peak_bytes() {
        peak @ ..LEAST_PEAK => Err(format!(
            "its peak is {peak} bytes, and must be at least {}",
            report::size(LEAST_PEAK)
        )),
        _ => Ok(parser.script),
    }
}

#[derive(Default)]
struct Parser {
    script: Script,
    /// The slot of each `a` line so far, until its block is freed.
    slots: Vec<Option<u32>>,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<(), String> {
        let call = line.split('#').next().unwrap_or_default();
        let mut words = call.split_ascii_whitespace();
        match [words.next(), words.next(), words.next(), words.next()] {
            [None, ..] => {}
            [Some("a"), Some(size), Some(align), None] => {
                let layout =
                    Layout::from_size_align(bytes("size", size)?, bytes("alignment", align)?);
                let layout = layout.map_err(|_| "the alignment is not a power of two")?;
                self.slots.push(Some(self.script.allocate(layout)));
            }
            [Some("f"), Some(back), None, _] => {
                let (index, slot) = self.live_block(back)?;
                self.script.deallocate(slot);
                self.slots[index] = None;
            }
            [Some("r"), Some(back), Some(size), None] => {
                let (_, slot) = self.live_block(back)?;
                self.script.reallocate(slot, bytes("size", size)?);
            }
            _ => return Err("expected `a SIZE ALIGN`, `f N` or `r N SIZE`".into()),
        }
        match self.script.live_bytes() > FULL_HEAP {
            true => Err(format!("over {} is live", report::size(FULL_HEAP))),
            false => Ok(()),
        }
    }

    /// The index in `slots`, and the slot, of the block that is `back` allocations back.
    fn live_block(&self, back: &str) -> Result<(usize, u32), String> {
        let count = self.slots.len();
        let back = back.parse().ok().filter(|it| (1..=count).contains(it));
        let wrong = || format!("N must be from 1 to the number of allocations so far, {count}");
        let index = count - back.ok_or_else(wrong)?;
        let slot = self.slots[index].ok_or("that block is already freed")?;
        Ok((index, slot))
    }
}

/// A size or an alignment that the arena could serve.
fn bytes(what: &str, word: &str) -> Result<usize, String> {
    let bytes = word.parse().ok().filter(|it| (1..=FULL_HEAP).contains(it));
    bytes.ok_or_else(|| format!("the {what} must be a whole number from 1 to {FULL_HEAP}"))
}
