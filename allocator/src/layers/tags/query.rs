//! Histograms of the live blocks, grouped as the caller asks.
//!
//! With no memory to sort in, each step looks through the table for the least label after the last
//! one. So groups come in order, and none comes twice, whatever other CPUs do meanwhile.
#![forbid(unsafe_code)]

use core::cmp::Ordering;

use super::cell::Cell;
use super::table::{Table, UNATTRIBUTED};
use super::{Context, Mode, Name, Site, Tags};
use crate::base::*;

/// Which blocks to count, and how to group them. By default: all, by origin and kind, on
/// [`Scale::BLOCKS`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Query<'a> {
    scale: Scale,
    per_task: bool,
    per_device: bool,
    per_site: bool,
    cpus: Option<&'a [usize]>,
}

impl<'a> Query<'a> {
    /// The default.
    pub const fn new() -> Self {
        Self {
            scale: Scale::BLOCKS,
            per_task: false,
            per_device: false,
            per_site: false,
            cpus: None,
        }
    }

    /// Sets the histograms' slots.
    pub const fn scale(mut self, scale: Scale) -> Self {
        self.scale = scale;
        self
    }

    /// A block that has a task is held by that, in place of its origin. Holders of one name are
    /// one group.
    pub const fn per_task(mut self) -> Self {
        self.per_task = true;
        self
    }

    /// A block that has a device is held by that, in place of its origin or its task.
    pub const fn per_device(mut self) -> Self {
        self.per_device = true;
        self
    }

    /// Each call stack is a group of its own.
    pub const fn per_site(mut self) -> Self {
        self.per_site = true;
        self
    }

    /// Counts only the blocks that these CPUs allocated.
    pub const fn cpus(mut self, cpus: &'a [usize]) -> Self {
        self.cpus = Some(cpus);
        self
    }

    pub(super) fn label(&self, table: Table<'_>, key: usize) -> Label {
        let owner = table.tag(key).owner();
        let device = owner.device.filter(|_| self.per_device);
        let task = owner.task.filter(|_| self.per_task).map(|(_, name)| name);
        let site = self.per_site.then(|| table.site(key));
        let holder = device.or(task).unwrap_or(owner.origin);
        (holder, owner.kind, site.unwrap_or(Site::NONE))
    }

    fn cells<'t>(&self, table: Table<'t>, key: usize) -> impl Iterator<Item = &'t Cell> {
        let is_chosen = move |lane| {
            self.cpus
                .is_none_or(|cpus| cpus.iter().any(|cpu| cpu % table.cpus() == lane))
        };
        let cells = table.cells(key).enumerate();
        cells.filter_map(move |(lane, cell)| is_chosen(lane).then_some(cell))
    }

    pub(super) fn bytes(&self, table: Table<'_>, key: usize) -> usize {
        let bytes = self.cells(table, key).map(Cell::bytes);
        bytes.fold(0, usize::saturating_add)
    }

    pub(super) fn blocks(&self, table: Table<'_>, key: usize) -> usize {
        let mut sizes = Histogram::new(self.scale);
        self.cells(table, key)
            .for_each(|cell| cell.add_to(&mut sizes));
        sizes.total()
    }
}

impl Default for Query<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// What tells groups apart, and orders them: holder, kind and site.
pub(super) type Label = (Name, Name, Site);

/// The live blocks of one holder and one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The origin, or the task or device if the query asked for that.
    pub holder: Name,
    /// The kind of data. It is empty if none was given.
    pub kind: Name,
    /// The call stack, if the query asked for it and it is known.
    pub site: Site,
    /// How many blocks there are.
    pub blocks: usize,
    /// The bytes that were asked for, without trailers or rounding.
    pub bytes: usize,
    /// The blocks, by those sizes.
    pub sizes: Histogram,
}

/// What the table had no room to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unattributed {
    /// Live blocks whose owner is not known. They are in no group.
    pub blocks: usize,
    /// Their bytes.
    pub bytes: usize,
    /// Under [`BySite`](super::BySite), the bytes whose owner is known, but not their site.
    pub siteless_bytes: usize,
}

/// Why there is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum QueryError {
    /// The mode is [`Off`](super::Off).
    TagsOff,
    /// Sites were asked for, and the mode is not [`BySite`](super::BySite).
    SitesOff,
    /// A snapshot has more holdings than the room that it was given. One for each key is enough.
    NoRoom,
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TagsOff => "tags are off; choose the mode ByOwner or BySite",
            Self::SitesOff => "call sites are not recorded; choose the mode BySite",
            Self::NoRoom => "the snapshot needs more room",
        })
    }
}

impl core::error::Error for QueryError {}

impl<C: Context, M: Mode> Tags<C, M> {
    /// The groups that have live blocks, in order of holder, kind and site.
    ///
    /// Each step reads the table once, and holds nothing afterwards. The counts are exact unless
    /// other CPUs are changing them.
    ///
    /// # Errors
    /// If the mode does not record what is asked for.
    pub fn histograms<'a>(&'a self, query: Query<'a>) -> Result<Histograms<'a>, QueryError> {
        let table = self.mode.table().ok_or(QueryError::TagsOff)?;
        if query.per_site && !table.has_sites() {
            return Err(QueryError::SitesOff);
        }
        Ok(Histograms {
            table,
            query,
            last: None,
        })
    }
}

/// The answer to a [`Query`], worked out a group at a time.
#[derive(Clone)]
#[must_use]
pub struct Histograms<'a> {
    table: Table<'a>,
    query: Query<'a>,
    last: Option<Label>,
}

impl Histograms<'_> {
    /// The slots of the groups' histograms.
    pub fn scale(&self) -> Scale {
        self.query.scale
    }

    /// What is missing from the groups, because the table was full.
    pub fn unattributed(&self) -> Unattributed {
        let Self { table, query, .. } = *self;
        let mut siteless_bytes = 0usize;
        if table.has_sites() {
            table.for_each_live(|key| {
                if table.site(key) == Site::NONE {
                    siteless_bytes = siteless_bytes.saturating_add(query.bytes(table, key));
                }
            });
        }
        Unattributed {
            blocks: query.blocks(table, UNATTRIBUTED),
            bytes: query.bytes(table, UNATTRIBUTED),
            siteless_bytes,
        }
    }
}

impl Iterator for Histograms<'_> {
    type Item = Group;

    fn next(&mut self) -> Option<Group> {
        let Self { table, query, last } = *self;
        let mut least: Option<Label> = None;
        let (mut bytes, mut sizes) = (0usize, Histogram::new(query.scale));
        table.for_each_live(|key| {
            let (label, held) = (query.label(table, key), query.bytes(table, key));
            if held == 0 || last.is_some_and(|last| label <= last) {
                return;
            }
            match least.map_or(Ordering::Less, |least| label.cmp(&least)) {
                Ordering::Less => {
                    (least, bytes, sizes) = (Some(label), 0, Histogram::new(query.scale));
                }
                Ordering::Equal => {}
                Ordering::Greater => return,
            }
            bytes = bytes.saturating_add(held);
            query
                .cells(table, key)
                .for_each(|cell| cell.add_to(&mut sizes));
        });
        let (holder, kind, site) = least?;
        self.last = least;
        Some(Group {
            holder,
            kind,
            site,
            blocks: sizes.total(),
            bytes,
            sizes,
        })
    }
}

impl fmt::Debug for Histograms<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
