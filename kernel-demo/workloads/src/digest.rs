//! Boils a program's output down to one number.

use core::fmt::{self, Write};

/// 64-bit FNV-1a of a text. It allocates nothing, so it adds nothing to a workload.
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    /// Adds `text` and a newline.
    pub(crate) fn line(&mut self, text: impl fmt::Display) {
        writeln!(self, "{text}").expect("a digest takes any text");
    }

    pub(crate) fn finish(self) -> u64 {
        self.0
    }
}

impl Write for Digest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_fnv_1a() {
        let mut digest = Digest::new();
        digest.write_str("foobar").unwrap();
        assert_eq!(digest.finish(), 0x8594_4171_f739_67e8);
    }
}
