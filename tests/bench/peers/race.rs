//! Rounds in which the contenders take turns, so that a noisy moment hits them all alike.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use crate::{
    arena::Arena,
    contenders::{Contender, LOOP},
    recorded::Recorded,
    replay::{NoRoom, Play, Timing},
    script::Script,
};

/// How long a contender that walks lists may warm up, and may be timed. It also starts no further
/// round of a row once it has spent this long on it.
pub(crate) const CAP: Duration = Duration::from_millis(200);

/// What every section runs on.
pub(crate) struct Track {
    pub(crate) arena: Arena,
    pub(crate) contenders: Vec<&'static Contender>,
    /// The contenders that are no real heaps. Only the recorded traces' times have them.
    pub(crate) limits: Vec<&'static Contender>,
    pub(crate) recorded: &'static [Recorded],
    /// The user's choice, in place of each race's own.
    pub(crate) rounds: Option<NonZeroUsize>,
    /// Leaves out the rows that fill most of the arena, which take most of the time.
    pub(crate) quick: bool,
}

/// The terms of a race.
pub(crate) struct Race<'a> {
    pub(crate) script: &'a Script,
    pub(crate) heap_bytes: usize,
    pub(crate) locked: bool,
    pub(crate) each_call: bool,
    pub(crate) rounds: usize,
}

/// One contender's part in a race.
pub(crate) struct Lane {
    pub(crate) contender: &'static Contender,
    /// At least one timing, unless the heap was too small for this contender.
    pub(crate) rounds: Result<Vec<Timing>, NoRoom>,
    spent: Duration,
}

impl Track {
    /// The contenders, and the loop on its own in last place.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = &'static Contender> {
        self.contenders.iter().copied().chain([&LOOP])
    }

    /// Returns the lanes in the order of [`Track::lanes`].
    pub(crate) fn race(&mut self, race: &Race) -> Vec<Lane> {
        self.race_among(self.lanes().collect::<Vec<_>>(), race)
    }

    /// Returns a lane for each of `contenders`, in their order.
    pub(crate) fn race_among(
        &mut self,
        contenders: impl IntoIterator<Item = &'static Contender>,
        race: &Race,
    ) -> Vec<Lane> {
        let lane = |contender| Lane {
            contender,
            rounds: Ok(Vec::new()),
            spent: Duration::ZERO,
        };
        let mut lanes: Vec<Lane> = contenders.into_iter().map(lane).collect();
        for index in turns(
            lanes.len(),
            self.rounds.map_or(race.rounds, NonZeroUsize::get),
        ) {
            lanes[index].take_turn(&mut self.arena, race);
        }
        lanes
    }
}

/// Whose turn it is: each of `lanes` once in a round.
pub(crate) fn turns(lanes: usize, rounds: usize) -> impl Iterator<Item = usize> {
    let mut order: Vec<usize> = (0..lanes).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    (0..rounds).flat_map(move |_| {
        // Each inherits the caches from another, so nobody always follows the same one.
        rng.shuffle(&mut order);
        order.clone()
    })
}

impl Lane {
    fn take_turn(&mut self, arena: &mut Arena, race: &Race) {
        let Ok(rounds) = &mut self.rounds else { return };
        let cap = self.contender.walks_lists.then_some(CAP);
        if cap.is_some_and(|cap| self.spent >= cap) {
            return;
        }
        let player = match race.locked {
            true => self.contender.locked,
            false => self.contender.unlocked,
        };
        let play = Play {
            script: race.script,
            cap,
            each_call: race.each_call,
        };
        let start = Instant::now();
        match (player.play)(arena.region(race.heap_bytes), play) {
            // Only whole rounds can be compared with one another.
            Ok(timing) if timing.capped && !rounds.is_empty() => {}
            Ok(timing) => rounds.push(timing),
            Err(no_room) => self.rounds = Err(no_room),
        }
        self.spent += start.elapsed();
    }
}
