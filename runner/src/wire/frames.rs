//! Splits the serial stream into text and frames. `runheap_guest::wire` describes the format.

use std::mem;

use memchr::memmem;
use runheap_guest::wire::{
    CALLS, Checksum, END, ESCAPE, LOG, MAX_DEPTH, MAX_PAYLOAD_BYTES, RECORD, START,
};

const CHECKSUM_BYTES: usize = size_of::<Checksum>();
/// More than any frame of the recorder's has.
const MAX_CALL_BYTES: usize = 64;

#[derive(Debug, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    Log(Vec<u8>),
    Record(Vec<u8>),
    /// A frame of the recorder's, from its head on. It is empty if it was too long or cut short.
    Call(Vec<u8>),
    /// A frame that was too long, too deeply nested or cut short, or had the wrong checksum.
    Damaged,
}

/// Cuts a stream into pieces.
pub(crate) trait Splitter {
    /// The pieces that `bytes` complete.
    fn feed(&mut self, bytes: &[u8]) -> Vec<Piece>;

    /// Those that a silence on the line completes.
    fn pause(&mut self) -> Vec<Piece> {
        Vec::new()
    }

    /// What is left when the stream ends.
    fn finish(&mut self) -> Vec<Piece>;

    /// How the sender has changed the bytes of its frames, if they bear the signs of that.
    fn tampering(&self) -> Option<&'static str> {
        None
    }
}

/// Takes any bytes, and holds at most `MAX_DEPTH` payloads between calls.
#[derive(Default)]
pub(crate) struct Deframer {
    /// Innermost last.
    open: Vec<OpenFrame>,
    /// Between calls, at most the start of one character.
    text: Vec<u8>,
    pieces: Vec<Piece>,
    /// The last four bytes of text.
    recent: u32,
    tampering: Option<&'static str>,
}

#[derive(Default)]
struct OpenFrame {
    channel: Option<u8>,
    escaped: bool,
    bytes: Vec<u8>,
}

impl Splitter for Deframer {
    fn feed(&mut self, bytes: &[u8]) -> Vec<Piece> {
        bytes.iter().for_each(|&byte| self.push(byte));

        let last = self
            .text
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let held = self
            .text
            .split_off(self.text.len() - if may_go_on { last.len() } else { 0 });
        self.flush_text();
        self.text = held;
        mem::take(&mut self.pieces)
    }

    fn finish(&mut self) -> Vec<Piece> {
        self.flush_text();
        self.pieces.extend(self.open.drain(..).map(OpenFrame::lost));
        mem::take(&mut self.pieces)
    }

    fn tampering(&self) -> Option<&'static str> {
        self.tampering
    }
}

impl Deframer {
    fn push(&mut self, byte: u8) {
        if byte == START {
            if self.open.len() == MAX_DEPTH {
                let outermost = self.open.remove(0);
                self.emit(outermost.lost());
            }
            return self.open.push(OpenFrame::default());
        }
        let Some(frame) = self.open.last_mut() else {
            self.recent = self.recent << 8 | u32::from(byte);
            // `START` and a channel, each as the UTF-8 of a `char`.
            if matches!(self.recent, 0xc3be_c3b8 | 0xc3be_c3b9) {
                self.tampering = Some("sends each byte as a character");
            }
            return self.text.push(byte);
        };
        match (frame.channel, byte) {
            (None, LOG | RECORD) => frame.channel = Some(byte),
            (None, _) if CALLS.contains(&byte) => frame.channel = Some(byte),
            // That was a stray byte, and no frame.
            (None, _) => {
                self.open.pop();
                self.text.push(START);
                self.push(byte);
            }
            (Some(_), END) => {
                let piece = frame.close();
                if piece.is_none() {
                    self.tampering = frame.tampering().or(self.tampering);
                }
                self.open.pop();
                self.emit(piece.unwrap_or(Piece::Damaged));
            }
            (Some(_), ESCAPE) => frame.escaped = true,
            (Some(_), _) if frame.is_full() => {
                let lost = mem::take(frame).lost();
                self.open.pop();
                self.emit(lost);
            }
            (Some(_), _) => frame
                .bytes
                .push(byte | u8::from(mem::take(&mut frame.escaped)) << 7),
        }
    }

    fn emit(&mut self, piece: Piece) {
        self.flush_text();
        self.pieces.push(piece);
    }

    fn flush_text(&mut self) {
        if !self.text.is_empty() {
            self.pieces.push(Piece::Text(
                String::from_utf8_lossy(&self.text).into_owned(),
            ));
            self.text.clear();
        }
    }
}

impl OpenFrame {
    fn head(&self) -> Option<u8> {
        self.channel.filter(|channel| CALLS.contains(channel))
    }

    fn is_full(&self) -> bool {
        let most = MAX_PAYLOAD_BYTES + CHECKSUM_BYTES;
        self.bytes.len() == self.head().map_or(most, |_| MAX_CALL_BYTES)
    }

    /// What it is if it never closes.
    fn lost(self) -> Piece {
        self.head()
            .map_or(Piece::Damaged, |_| Piece::Call(Vec::new()))
    }

    /// What drivers for terminals do to bytes, if this frame holds the result.
    fn tampering(&self) -> Option<&'static str> {
        let holds = |bytes: &[u8]| memmem::find(&self.bytes, bytes).is_some();
        if holds(b"\x08 \x08") {
            return Some("turns 0x08 or 0x7f into a backspace, a space and a backspace");
        }
        (holds(b"\r\n") || holds(b"\n\r")).then_some("adds a carriage return to each 0x0a")
    }

    fn close(&self) -> Option<Piece> {
        if let Some(head) = self.head() {
            return Some(Piece::Call([&[head], &self.bytes[..]].concat()));
        }
        let (payload, &checksum) = self.bytes.split_last_chunk()?;
        let piece = if self.channel == Some(LOG) {
            Piece::Log
        } else {
            Piece::Record
        };
        (Checksum::EMPTY.and(payload).0 == u32::from_le_bytes(checksum))
            .then(|| piece(payload.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use runheap_guest::wire;

    use super::*;

    fn frame(channel: u8, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        wire::frame(channel, payload, |byte| bytes.push(byte));
        bytes
    }

    fn pieces(bytes: &[u8]) -> Vec<Piece> {
        let mut deframer = Deframer::default();
        let mut pieces = deframer.feed(bytes);
        pieces.extend(deframer.finish());
        pieces
    }

    #[test]
    fn every_byte_value_survives_between_text() {
        let payload: Vec<u8> = (0..=255).collect();
        let stream = [b"a", &frame(RECORD, &payload)[..], b"b"].concat();
        let text = |text: &str| Piece::Text(text.into());
        assert_eq!(
            pieces(&stream),
            [text("a"), Piece::Record(payload), text("b")]
        );
    }

    #[test]
    fn a_frame_may_interrupt_another_at_any_byte() {
        let (outer, inner) = (frame(LOG, &[1, ESCAPE, END, 2]), frame(RECORD, &[START]));
        for at in 1..outer.len() {
            assert_eq!(
                pieces(&[&outer[..at], &inner, &outer[at..]].concat()),
                [
                    Piece::Record(vec![START]),
                    Piece::Log(vec![1, ESCAPE, END, 2])
                ]
            );
            assert_eq!(
                pieces(&[&outer[..at], &inner].concat()),
                [Piece::Record(vec![START]), Piece::Damaged]
            );
        }
    }

    #[test]
    fn a_character_split_between_reads_stays_whole() {
        let mut deframer = Deframer::default();
        let pieces: Vec<_> = "€"
            .bytes()
            .flat_map(|byte| deframer.feed(&[byte]))
            .collect();
        assert_eq!(pieces, [Piece::Text("€".into())]);
    }

    #[test]
    fn a_driver_that_is_meant_for_text_is_known_by_what_it_does_to_a_frame() {
        let sent_by = |driver: fn(u8) -> Vec<u8>| {
            let mut deframer = Deframer::default();
            for byte in frame(RECORD, b"\r\n\x7f") {
                deframer.feed(&driver(byte));
            }
            deframer.tampering().unwrap_or("raw")
        };
        assert_eq!(sent_by(|byte| vec![byte]), "raw");
        assert!(sent_by(|byte| char::from(byte).to_string().into()).contains("character"));
        let newline = |byte| {
            if byte == b'\n' {
                b"\r\n".into()
            } else {
                vec![byte]
            }
        };
        assert!(sent_by(newline).contains("carriage return"));
        let erase = |byte| {
            if byte == 0x7f {
                b"\x08 \x08".into()
            } else {
                vec![byte]
            }
        };
        assert!(sent_by(erase).contains("backspace"));
    }

    #[test]
    fn a_stray_start_byte_swallows_no_text() {
        assert_eq!(
            pieces(&[START, b'o', b'k']),
            [Piece::Text("\u{fffd}ok".into())]
        );
    }

    #[test]
    fn no_flipped_bit_gives_a_wrong_payload() {
        let whole = frame(LOG, b"payload");
        for bit in 16..whole.len() * 8 {
            let mut stream = whole.clone();
            stream[bit / 8] ^= 1 << (bit % 8);
            assert!(pieces(&stream).contains(&Piece::Damaged), "bit {bit}");
        }
    }

    #[test]
    fn the_longest_payload_is_accepted_and_one_byte_more_is_not() {
        let longest = vec![7; MAX_PAYLOAD_BYTES];
        assert_eq!(
            pieces(&frame(LOG, &[7; MAX_PAYLOAD_BYTES + 1]))[0],
            Piece::Damaged
        );
        assert_eq!(pieces(&frame(LOG, &longest)), [Piece::Log(longest)]);
    }

    #[test]
    fn garbage_takes_bounded_memory_and_the_next_frame_is_read() {
        let mut state = 1_u32;
        let mut deframer = Deframer::default();
        for round in 0..300 {
            // Some rounds close no frame, and some open none.
            let alphabet = &[END, START, LOG, RECORD, ESCAPE, 0xe2, 0x82, b'x'][round % 4..];
            let garbage = [(); 4096].map(|()| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                alphabet[(state >> 16) as usize % alphabet.len()]
            });
            deframer.feed(&garbage);
            assert!(deframer.open.len() <= MAX_DEPTH && deframer.text.len() < 4);
            assert_eq!(
                deframer.feed(&frame(LOG, b"ok")).pop(),
                Some(Piece::Log(b"ok".into()))
            );
        }
    }
}
