//! The text of a trace: `a SIZE ALIGN`, `f N` and `r N SIZE`, where `N` counts back through the `a` lines.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};

use super::file::{Entry, Request};
use crate::findings::parts::clip;

const MAX_LINE_BYTES: usize = 4096;

/// Gives `take` each call. A block's address is its number.
pub(super) fn read(
    mut input: impl BufRead,
    mut take: impl FnMut(&Entry) -> Result<()>,
) -> Result<()> {
    match input.fill_buf()? {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("it is compressed. Unpack it with `zstd -d`"),
        [0x1f, 0x8b, ..] => bail!("it is compressed. Unpack it with `gzip -d`"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("it is in UTF-16. Save it as UTF-8"),
        [b'{', ..] => bail!("it looks like a saved run. Name the `.recording` file beside it"),
        bytes if bytes.contains(&runheap_guest::wire::START) => bail!(
            "it is neither a recording nor a trace. If it was captured from a serial line, \
             `runheap listen` makes a recording of it"
        ),
        [0xef, 0xbb, 0xbf, ..] => input.consume(3),
        _ => {}
    }
    let (mut trace, mut line) = (Trace::default(), Vec::new());
    for number in 1_u64.. {
        line.clear();
        let mut piece = input.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        if piece.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let call = line.split(|&byte| byte == b'#').next().unwrap_or_default();
        if line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n") {
            let is_comment = call.len() < line.len();
            ensure!(is_comment, "line {number} has over {MAX_LINE_BYTES} bytes");
            input.skip_until(b'\n')?;
        }
        let call = String::from_utf8_lossy(call);
        let taken = trace
            .entry(&call)
            .and_then(|entry| entry.iter().try_for_each(&mut take));
        taken.with_context(|| format!("line {number}, `{}`", clip(call.trim())))?;
    }
    Ok(())
}

#[derive(Default)]
struct Trace {
    allocations: u64,
    /// The alignment of each live block.
    live: HashMap<u64, u64>,
}

impl Trace {
    fn entry(&mut self, line: &str) -> Result<Option<Entry>> {
        let request = |old, address, size, align| {
            Entry::Request(Request {
                old,
                address: Some(address),
                size,
                align,
                is_zeroed: false,
                site: 0,
            })
        };
        let mut words = line.split_whitespace();
        Ok(Some(match [(); 4].map(|()| words.next()) {
            [None, ..] => return Ok(None),
            [Some("a"), Some(size), Some(align), None] => {
                let (size, align) = (number("size", size)?, number("alignment", align)?);
                self.allocations += 1;
                self.live.insert(self.allocations, align);
                request(None, self.allocations, size, align)
            }
            [Some("f"), Some(back), None, _] => {
                let (address, _) = self.block(back)?;
                self.live.remove(&address);
                Entry::Free { address }
            }
            [Some("r"), Some(back), Some(size), None] => {
                let (address, align) = self.block(back)?;
                request(Some(address), address, number("size", size)?, align)
            }
            _ => bail!("expected `a SIZE ALIGN`, `f N` or `r N SIZE`"),
        }))
    }

    /// The number and the alignment of the block that is `back` allocations back.
    fn block(&self, back: &str) -> Result<(u64, u64)> {
        let count = self.allocations;
        let back = back.parse().ok().filter(|it| (1..=count).contains(it));
        let wrong = || format!("N must be from 1 to the number of allocations so far, {count}");
        let number = count + 1 - back.with_context(wrong)?;
        let align = self.live.get(&number);
        Ok((number, *align.context("that block is already freed")?))
    }
}

fn number(what: &str, word: &str) -> Result<u64> {
    let number = word.parse().ok().filter(|&it| it > 0);
    number.with_context(|| format!("the {what} must be a whole number from 1 up"))
}
