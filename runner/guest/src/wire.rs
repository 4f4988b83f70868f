//! How logs and records share one serial line with plain text.
//!
//! ```text
//! text… START channel payload… checksum END text…
//! ```
//!
//! The markers never occur in UTF-8, so text needs no framing. A marker within a payload or its
//! checksum is sent as `ESCAPE`, then the byte less its top bit.
//!
//! Frames nest. An exception may cut into a frame at any byte and send whole frames of its own;
//! if it returns, the first frame goes on where it stopped.

/// Opens a frame.
pub const START: u8 = 0xfe;
/// Closes the innermost open frame.
pub const END: u8 = 0xff;
/// Sets the top bit of the next byte.
pub const ESCAPE: u8 = 0xfd;
/// The channel whose payloads are defmt frames, with no further encoding.
pub const LOG: u8 = 0xf8;
/// The channel whose payloads are a record's kind and then the record, both in postcard.
pub const RECORD: u8 = 0xf9;

/// The channels of `runheap::record`. Their frames have a check of their own, and no checksum.
pub const CALLS: core::ops::RangeInclusive<u8> = 0x80..=0xbf;

/// How many frames may be open at once.
pub const MAX_DEPTH: usize = 4;
/// The longest payload that the runner accepts.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 10;

/// The 32-bit FNV-1a hash of a payload so far.
#[derive(Clone, Copy, Debug)]
pub struct Checksum(pub u32);

impl Checksum {
    /// That of no bytes.
    pub const EMPTY: Self = Self(0x811c_9dc5);

    /// The checksum after `bytes` more.
    #[must_use]
    pub fn and(self, bytes: &[u8]) -> Self {
        let step = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        Self(bytes.iter().fold(self.0, step))
    }
}

/// Opens a frame on `channel`.
pub fn open(channel: u8, mut out: impl FnMut(u8)) -> Checksum {
    out(START);
    out(channel);
    Checksum::EMPTY
}

/// Adds `bytes` to the open frame.
#[must_use]
pub fn append(checksum: Checksum, bytes: &[u8], mut out: impl FnMut(u8)) -> Checksum {
    for &byte in bytes {
        if matches!(byte, START | END | ESCAPE) {
            out(ESCAPE);
            out(byte & 0x7f);
        } else {
            out(byte);
        }
    }
    checksum.and(bytes)
}

/// Closes the open frame.
pub fn close(checksum: Checksum, mut out: impl FnMut(u8)) {
    let _ = append(checksum, &checksum.0.to_le_bytes(), &mut out);
    out(END);
}

/// Sends a whole frame.
pub fn frame(channel: u8, payload: &[u8], mut out: impl FnMut(u8)) {
    let checksum = open(channel, &mut out);
    close(append(checksum, payload, &mut out), out);
}
