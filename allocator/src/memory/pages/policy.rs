//! How many dirty pages a heap may keep.
#![forbid(unsafe_code)]

use crate::base::*;

/// When a heap purges without being asked.
///
/// It keeps dirty pages up to a threshold: the floor or a share of the pages in use, whichever is
/// more, plus *slack*. Past that, it purges down to half the threshold. Slack is earned when pages
/// purged this way are needed again, so a heap that breathes soon stops purging; it decays when it
/// goes unused.
///
/// ```
/// use runheap::PurgePolicy;
///
/// const EAGER: PurgePolicy = PurgePolicy::DEFAULT.floor_bytes(64 << 10).max_slack_bytes(0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PurgePolicy {
    floor: usize,
    pub(super) dirty_percent: usize,
    max_slack: usize,
}

impl PurgePolicy {
    /// A floor of 1 MiB, 12 dirty pages to 100 in use, and up to 64 MiB of slack.
    pub const DEFAULT: Self = Self {
        floor: (1 << 20) / PAGE,
        dirty_percent: 12,
        max_slack: (64 << 20) / PAGE,
    };

    /// No threshold: pages go back only through `purge` and `decay`.
    pub const MANUAL: Self = Self::DEFAULT.floor_bytes(usize::MAX);

    /// Sets the dirty bytes that are always allowed.
    #[must_use]
    pub const fn floor_bytes(mut self, bytes: usize) -> Self {
        self.floor = bytes / PAGE;
        self
    }

    /// Sets the dirty pages that are allowed for each 100 pages in use.
    #[must_use]
    pub const fn dirty_percent(mut self, percent: u16) -> Self {
        self.dirty_percent = percent as usize;
        self
    }

    /// Sets the most slack that the heap can earn. A loop that builds and drops more than this
    /// purges each time round.
    #[must_use]
    pub const fn max_slack_bytes(mut self, bytes: usize) -> Self {
        self.max_slack = bytes / PAGE;
        self
    }
}

impl Default for PurgePolicy {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Frees that dirty a page, between two steps of decay when no timer drives it.
const FREES_PER_DECAY: usize = 1 << 16;

/// A policy, and what it has learned. All counts are of page-map entries.
pub(super) struct Threshold {
    pub(super) policy: PurgePolicy,
    slack: usize,
    /// Pages lately purged for being over the threshold, and not needed since.
    forced: usize,
    /// Pages that the platform would not take. They don't count until the next decay.
    excused: usize,
    /// The most dirty pages since the last decay.
    peak: usize,
    frees: usize,
    purging: bool,
}

impl Threshold {
    pub(super) const fn new(policy: PurgePolicy) -> Self {
        Self {
            policy,
            slack: 0,
            forced: 0,
            excused: 0,
            peak: 0,
            frees: 0,
            purging: false,
        }
    }

    /// The dirty pages to purge down to, if a purge is under way or due.
    pub(super) fn target(&mut self, dirty: usize, active: usize) -> Option<usize> {
        let share = active.saturating_mul(self.policy.dirty_percent) / 100;
        let limit = share.max(self.policy.floor).saturating_add(self.slack);
        let counted = dirty.saturating_sub(self.excused);
        self.purging = counted > if self.purging { limit / 2 } else { limit };
        self.purging.then_some(limit / 2)
    }

    /// A free has brought the dirty pages to `dirty`.
    pub(super) fn dirtied(&mut self, dirty: usize) {
        self.peak = self.peak.max(dirty);
        self.frees += 1;
        if self.frees == FREES_PER_DECAY {
            self.decay(dirty);
        }
    }

    pub(super) fn forced_out(&mut self, pages: usize) {
        self.forced = self.forced.saturating_add(pages);
    }

    /// The platform refused a purge. Asking again at the next free would only waste time.
    pub(super) fn refused(&mut self, dirty: usize) {
        self.excused = dirty;
        self.purging = false;
    }

    /// Volatile pages were needed again. If the threshold forced them out, it was too low.
    pub(super) fn refaulted(&mut self, pages: usize) {
        let early = pages.min(self.forced);
        self.forced -= early;
        self.slack = (self.slack + 2 * early).min(self.policy.max_slack);
        self.purging &= early == 0;
    }

    /// Gives up a quarter of the slack that the last period had no use for.
    pub(super) fn decay(&mut self, dirty: usize) {
        self.slack -= self.slack.saturating_sub(2 * self.peak).div_ceil(4);
        self.forced -= self.forced.div_ceil(4);
        (self.excused, self.peak, self.frees) = (0, dirty, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purge_starts_past_the_threshold_and_runs_to_half_of_it() {
        let mut threshold = Threshold::new(PurgePolicy::DEFAULT);
        assert_eq!(threshold.target(1200, 10_000), None);
        assert_eq!(threshold.target(1201, 10_000), Some(600));
        assert_eq!(threshold.target(601, 10_000), Some(600));
        assert_eq!(threshold.target(600, 10_000), None);
        assert_eq!(threshold.target(1200, 10_000), None);
    }

    #[test]
    fn slack_is_earned_by_early_purges_alone_and_decays() {
        let mut threshold = Threshold::new(PurgePolicy::DEFAULT);
        threshold.refaulted(2000);
        assert_eq!(threshold.slack, 0);
        threshold.forced_out(2000);
        threshold.refaulted(2000);
        assert_eq!(threshold.target(2256, 0), None);
        (0..40).for_each(|_| threshold.decay(0));
        assert_eq!(threshold.target(257, 0), Some(128));
    }

    #[test]
    fn slack_stops_at_its_cap() {
        let mut threshold = Threshold::new(PurgePolicy::DEFAULT.max_slack_bytes(100 * PAGE));
        threshold.forced_out(2000);
        threshold.refaulted(2000);
        assert_eq!(threshold.target(356, 0), None);
        assert_eq!(threshold.target(357, 0), Some(178));
    }
}
