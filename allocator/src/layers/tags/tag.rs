//! What is known of a block: who it is for, and where it was asked for.
#![forbid(unsafe_code)]

use super::name::{Name, Path};
use crate::base::*;

/// The origin of a block that has none.
const SYSTEM: Name = Name::new("system");

/// Words in a tag: four names, and a task's number.
pub(super) const TAG_WORDS: usize = (4 * Name::MAX_LEN + size_of::<u64>()) / WORD;

/// The most frames that a [`Site`] has.
pub(super) const MAX_DEPTH: usize = 16;

/// Who a scope's blocks are for.
///
/// What a tag leaves out, it takes from the scope around it, except that a new origin starts with
/// no kind. So a scheduler can give the task, a driver its origin, and one function the kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    origin: Name,
    kind: Name,
    device: Name,
    task: Name,
    task_id: u64,
}

/// The owner of a block, from its tag and the scopes around that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Owner {
    /// The subsystem or driver, or `system`.
    pub origin: Name,
    /// The kind of data. It is empty if none was given.
    pub kind: Name,
    /// The task's number, and the name that it is shown by.
    pub task: Option<(u64, Name)>,
    /// The device or resource.
    pub device: Option<Name>,
}

impl Tag {
    /// A tag that says nothing.
    pub const fn new() -> Self {
        Self {
            origin: Name::EMPTY,
            kind: Name::EMPTY,
            device: Name::EMPTY,
            task: Name::EMPTY,
            task_id: 0,
        }
    }

    /// Names the subsystem or driver.
    #[must_use]
    pub const fn origin(mut self, name: &str) -> Self {
        self.origin = Name::new(name);
        self
    }

    /// Names the kind of data.
    #[must_use]
    pub const fn kind(mut self, name: &str) -> Self {
        self.kind = Name::new(name);
        self
    }

    /// Names the device or resource.
    #[must_use]
    pub const fn device(mut self, name: &str) -> Self {
        self.device = Name::new(name);
        self
    }

    /// Gives the task, and registers the name that it is shown by for as long as it has blocks.
    /// With an empty name, it is shown as `#` and its number.
    #[must_use]
    pub fn task(mut self, id: u64, name: &str) -> Self {
        self.task = Name::new(name)
            .given()
            .unwrap_or_else(|| Name::numbered(id));
        self.task_id = id;
        self
    }

    pub(super) fn has_origin(&self) -> bool {
        self.origin.given().is_some()
    }

    /// This tag, completed from the one around it.
    pub(super) fn within(self, outer: Self) -> Self {
        let origin = if self.has_origin() { self } else { outer };
        let task = self.task.given().map_or(outer, |_| self);
        Self {
            origin: origin.origin,
            kind: self.kind.given().unwrap_or(origin.kind),
            device: self.device.given().unwrap_or(outer.device),
            task: task.task,
            task_id: task.task_id,
        }
    }

    pub(super) fn owner(self) -> Owner {
        Owner {
            origin: self.origin.given().unwrap_or(SYSTEM),
            kind: self.kind,
            task: self.task.given().map(|name| (self.task_id, name)),
            device: self.device.given(),
        }
    }

    /// An empty tag is all zeros.
    pub(super) fn to_words(self) -> [usize; TAG_WORDS] {
        let mut bytes = [[0; WORD]; TAG_WORDS];
        let (names, id) = bytes.as_flattened_mut().split_at_mut(4 * Name::MAX_LEN);
        names.copy_from_slice(
            [self.origin.0, self.kind.0, self.device.0, self.task.0].as_flattened(),
        );
        id.copy_from_slice(&self.task_id.to_ne_bytes());
        bytes.map(usize::from_ne_bytes)
    }

    pub(super) fn from_words(words: [usize; TAG_WORDS]) -> Self {
        let bytes = words.map(usize::to_ne_bytes);
        let (names, id) = bytes.as_flattened().as_chunks();
        Self {
            origin: Name(names[0]),
            kind: Name(names[1]),
            device: Name(names[2]),
            task: Name(names[3]),
            task_id: u64::from_ne_bytes(id.as_chunks().0[0]),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Path(self.origin, self.kind))?;
        if let Some((id, name)) = self.task {
            write!(f, ", task {id} ({name})")?;
        }
        self.device
            .map_or(Ok(()), |device| write!(f, ", device {device}"))
    }
}

/// A call stack: an address within each call, innermost first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub(super) [usize; MAX_DEPTH]);

impl Site {
    pub(super) const NONE: Self = Self([0; MAX_DEPTH]);

    /// The addresses, up to 16. There are none if the site is not known, or was not asked for.
    pub fn frames(&self) -> &[usize] {
        self.0.split(|&frame| frame == 0).next().unwrap_or_default()
    }
}

/// The addresses with spaces between, as `addr2line` takes them.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut gap = "";
        self.frames()
            .iter()
            .try_for_each(|frame| write!(f, "{}{frame:#x}", core::mem::replace(&mut gap, " ")))
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}
