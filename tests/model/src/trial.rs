//! A run of the model that, if it fails, is shrunk to a few steps.
//!
//! Any list of [`Op`]s is a valid test. So the steps of a failed run are given to quickcheck's
//! shrinker, and each shorter or simpler list that it offers is replayed on a new heap.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::{Duration, Instant};

use fastrand::Rng;
use quickcheck::{Arbitrary, Gen};

use crate::{Mix, Model, Op, Subject};

/// After this long, the shortest failure so far is reported.
const PATIENCE: Duration = Duration::from_secs(60);

/// Makes a model with `build`, lets `drive` take steps on it, and [finishes](Model::finish) it.
///
/// `build` is called again for each replay. It must make all that it uses, such as a platform, and
/// depend on nothing that changes but the generator that it is given.
///
/// # Panics
/// If the run fails. The message lists the fewest steps that were found to fail too.
pub fn trial<S: Subject>(
    rng: &mut Rng,
    build: impl Fn(&mut Rng) -> Model<S>,
    drive: impl FnOnce(&mut Model<S>, &mut Rng),
) {
    let start = rng.clone();
    let mut model = build(rng);
    let history = model.history();
    let Err(panic) = panic::catch_unwind(AssertUnwindSafe(move || {
        drive(&mut model, rng);
        model.finish(rng);
    })) else {
        return;
    };

    let fails = |steps: Vec<Op>| {
        let why = failure_of(|| {
            let mut model = build(&mut start.clone());
            steps.iter().for_each(|&op| model.apply(op));
            model.finish(&mut start.clone());
        })?;
        Some((steps, why))
    };
    let taken = history.borrow().len();
    // An assertion of `drive`'s own does not fail in a replay.
    let Some((mut steps, mut why)) = fails(history.take()) else {
        panic::resume_unwind(panic)
    };
    let deadline = Instant::now() + PATIENCE;
    while let Some(smaller) = (steps.shrink())
        .take_while(|_| Instant::now() < deadline)
        .find_map(fails)
    {
        (steps, why) = smaller;
    }
    let lines: String = steps.iter().map(|op| format!("\n    {op:?}")).collect();
    let kept = steps.len();
    panic!("{why}\nshrunk from {taken} steps to {kept}, after which every block is freed:{lines}");
}

/// The message that `run` panics with, which is not printed.
fn failure_of(run: impl FnOnce()) -> Option<String> {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_QUIET.get() {
                print(info);
            }
        }));
    });

    IS_QUIET.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(run));
    IS_QUIET.set(false);
    result.err().map(|panic| message(&*panic).to_owned())
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("a panic with no message")
}

impl Arbitrary for Op {
    fn arbitrary(source: &mut Gen) -> Self {
        let mut ops = Mix::up_to(source.size().max(1)).ops(Rng::with_seed(u64::arbitrary(source)));
        ops.next().expect("the list is endless")
    }

    /// The same kind of step, with smaller numbers.
    fn shrink(&self) -> Box<dyn Iterator<Item = Self>> {
        fn each<T: Arbitrary>(
            numbers: T,
            op: impl Fn(T) -> Op + 'static,
        ) -> Box<dyn Iterator<Item = Op>> {
            Box::new(numbers.shrink().map(op))
        }
        match *self {
            Self::Allocate {
                size,
                align_log2,
                via,
            } => each((size, align_log2), move |(size, align_log2)| {
                Self::Allocate {
                    size,
                    align_log2,
                    via,
                }
            }),
            Self::Free { block } => each(block, |block| Self::Free { block }),
            Self::Replace { block } => each(block, |block| Self::Replace { block }),
            Self::Reallocate { block, size } => each((block, size), |(block, size)| {
                Self::Reallocate { block, size }
            }),
            Self::Nudge { block, by } => each((block, by), |(block, by)| Self::Nudge { block, by }),
            Self::Extend { by } => each(by, |by| Self::Extend { by }),
            Self::AddRegion {
                offset,
                len,
                zeroed,
            } => each((offset, len, zeroed), |(offset, len, zeroed)| {
                Self::AddRegion {
                    offset,
                    len,
                    zeroed,
                }
            }),
            Self::ProbeLargest | Self::Move | Self::Purge | Self::Decay => {
                quickcheck::empty_shrinker()
            }
        }
    }
}
