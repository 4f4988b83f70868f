//! What each site holds at one time, and how that changes: the way to find a leak.
#![forbid(unsafe_code)]

use super::name::Path;
use super::query::Label;
use super::{Context, Mode, Name, Query, QueryError, Site, Tags};
use crate::base::*;

/// What one origin holds of one kind, from one site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// The subsystem or driver.
    pub origin: Name,
    /// The kind of data.
    pub kind: Name,
    /// The call stack, if it is known.
    pub site: Site,
    /// Live blocks.
    pub blocks: usize,
    /// Their bytes.
    pub bytes: usize,
}

impl Holding {
    /// What to fill a snapshot's room with.
    pub const EMPTY: Self = Self::nothing((Name::EMPTY, Name::EMPTY, Site::NONE));

    const fn nothing((origin, kind, site): Label) -> Self {
        Self {
            origin,
            kind,
            site,
            blocks: 0,
            bytes: 0,
        }
    }

    fn label(&self) -> Label {
        (self.origin, self.kind, self.site)
    }
}

/// How a [`Holding`] differs between two snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The subsystem or driver.
    pub origin: Name,
    /// The kind of data.
    pub kind: Name,
    /// The call stack, if it is known.
    pub site: Site,
    /// Blocks gained.
    pub blocks: isize,
    /// Bytes gained.
    pub bytes: isize,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, blocks, .. } = self;
        let path = Path(self.origin, self.kind);
        write!(f, "{bytes:+} bytes in {blocks:+} blocks: {path}")?;
        if self.site != Site::NONE {
            write!(f, " at {}", self.site)?;
        }
        Ok(())
    }
}

/// What was held at one time. It is a copy, in the caller's memory.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    holdings: &'a [Holding],
    unattributed_bytes: usize,
}

impl<C: Context, M: Mode> Tags<C, M> {
    /// Writes what each origin holds into `room`: by kind, and under [`BySite`](super::BySite) by
    /// site. Tasks, devices and CPUs are summed.
    ///
    /// # Errors
    /// If tags are off, or `room` is too short.
    pub fn snapshot<'a>(&self, room: &'a mut [Holding]) -> Result<Snapshot<'a>, QueryError> {
        let table = self.mode.table().ok_or(QueryError::TagsOff)?;
        let query = Query::new().per_site();
        let (mut len, mut fits) = (0, true);
        table.for_each_live(|key| {
            let label = query.label(table, key);
            let index = match room[..len].binary_search_by_key(&label, Holding::label) {
                Ok(index) => index,
                Err(_) if len == room.len() => return fits = false,
                Err(index) => {
                    room.copy_within(index..len, index + 1);
                    room[index] = Holding::nothing(label);
                    len += 1;
                    index
                }
            };
            let Holding { blocks, bytes, .. } = &mut room[index];
            *blocks = blocks.saturating_add(query.blocks(table, key));
            *bytes = bytes.saturating_add(query.bytes(table, key));
        });
        let snapshot = Snapshot {
            holdings: &room[..len],
            unattributed_bytes: query.bytes(table, super::table::UNATTRIBUTED),
        };
        fits.then_some(snapshot).ok_or(QueryError::NoRoom)
    }
}

impl<'a> Snapshot<'a> {
    /// The holdings, in order of origin, kind and site.
    pub fn holdings(&self) -> &'a [Holding] {
        self.holdings
    }

    /// Bytes that are in no holding, because the table was full.
    pub fn unattributed_bytes(&self) -> usize {
        self.unattributed_bytes
    }

    /// Each holding that has grown or shrunk since `earlier`, in the same order.
    pub fn since(&self, earlier: &Snapshot<'a>) -> impl Iterator<Item = Change> + Clone + use<'a> {
        let (mut now, mut then) = (self.holdings, earlier.holdings);
        let changes = iter::from_fn(move || {
            let firsts = now.first().into_iter().chain(then.first());
            let label @ (origin, kind, site) = firsts.map(Holding::label).min()?;
            let [now, then] = [&mut now, &mut then].map(|rest| match rest.split_first() {
                Some((first, others)) if first.label() == label => {
                    *rest = others;
                    *first
                }
                _ => Holding::EMPTY,
            });
            Some(Change {
                origin,
                kind,
                site,
                blocks: now.blocks.wrapping_sub(then.blocks).cast_signed(),
                bytes: now.bytes.wrapping_sub(then.bytes).cast_signed(),
            })
        });
        changes.filter(|change| change.blocks != 0 || change.bytes != 0)
    }
}
