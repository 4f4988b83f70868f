//! Short names, held by value.
#![forbid(unsafe_code)]

use core::ops::Deref;

use crate::base::*;

/// The name of an origin, a kind, a task or a device: up to 24 bytes of text.
///
/// It is a copy, so a block can be named after a task or a driver that is long gone.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub(super) [u8; Self::MAX_LEN]);

impl Name {
    /// The most bytes in a name.
    pub const MAX_LEN: usize = 24;

    pub(super) const EMPTY: Self = Self([0; Self::MAX_LEN]);

    /// As many whole characters of `text` as fit, up to any NUL.
    pub const fn new(text: &str) -> Self {
        let mut len = text.len();
        while len > Self::MAX_LEN || !text.is_char_boundary(len) {
            len = if len > Self::MAX_LEN {
                Self::MAX_LEN
            } else {
                len - 1
            };
        }
        let (mut bytes, mut index) = ([0; Self::MAX_LEN], 0);
        while index < len && text.as_bytes()[index] != 0 {
            bytes[index] = text.as_bytes()[index];
            index += 1;
        }
        Self(bytes)
    }

    /// `#` and the number.
    pub(super) fn numbered(mut number: u64) -> Self {
        let mut bytes = [0; Self::MAX_LEN];
        let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
        bytes[0] = b'#';
        for digit in bytes[1..=digits].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        Self(bytes)
    }

    /// The name, unless it is empty.
    pub(super) fn given(self) -> Option<Self> {
        (self.0[0] != 0).then_some(self)
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        let text = self.0.split(|&byte| byte == 0).next();
        text.and_then(|text| str::from_utf8(text).ok())
            .unwrap_or_default()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

/// An origin and a kind, shown as `net/packet`, or as `net` if the kind is empty.
pub(super) struct Path(pub(super) Name, pub(super) Name);

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(origin, kind) = self;
        let slash = if kind.is_empty() { "" } else { "/" };
        write!(f, "{origin}{slash}{kind}")
    }
}
