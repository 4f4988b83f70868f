//! Sources, rings, the event buffer, and the accounts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use runheap_arch::pmu::{Dead, Error, Event};
use runheap_arch::profiler::{Config, Session, Source, Tally};

use crate::soft::parts::*;
use crate::soft::{CODE, Defect, Soft, profiler};

/// On the timer, with room for so many samples of one address.
fn sized(ring: usize, buffer: usize, watershed: usize) -> Config {
    let mut config = Config::default();
    (config.event, config.max_frames) = (None, 1);
    (config.ring_words, config.buffer_words) = (2 * ring + 1, 2 * buffer);
    config.watershed_words = 2 * watershed;
    config
}

pub(crate) fn started(config: Config) -> (Session<'static, Soft>, &'static Soft) {
    let (profiler, soft) = profiler(V4, 2);
    let mut session = profiler.set_up(config).unwrap();
    session.start().unwrap();
    (session, soft)
}

/// Takes a sample at each of these offsets into the code.
fn tick(soft: &Soft, offsets: impl IntoIterator<Item = usize>) {
    for offset in offsets {
        soft.state().at.ip = CODE.start + offset;
        assert!(soft.nmi());
    }
}

fn flushed(session: &mut Session<'_, Soft>) -> Vec<usize> {
    let mut offsets = Vec::new();
    session.flush(|sample| offsets.push(sample.frames[0] - CODE.start));
    offsets
}

fn accounts(session: &Session<'_, Soft>, cpu: usize) -> [u64; 5] {
    let (_, it): (_, Tally) = session.tallies().nth(cpu).unwrap();
    [
        it.received,
        it.kept,
        it.lost_ring_full,
        it.lost_buffer_full,
        it.unknown_code,
    ]
}

#[test]
fn on_every_model_work_in_the_ratio_three_to_one_gets_those_shares() {
    for part in ALL {
        let (profiler, soft) = profiler(part, 1);
        let mut config = Config::default();
        config.period = 1009;
        let mut session = profiler.set_up(config).unwrap();
        let (event, period) = (Event::Cycles, 1009);
        assert_eq!(session.source(), Source::Pmu { event, period });
        session.start().unwrap();
        for (offset, cycles) in [(0, 750), (1, 250)].repeat(1009) {
            soft.state().at.ip = CODE.start + offset;
            soft.happen(event, cycles);
        }
        session.stop().unwrap();
        let offsets = flushed(&mut session);
        assert_eq!(
            (offsets.len(), offsets.iter().sum()),
            (1000, 250),
            "{part:x?}"
        );
        soft.assert_no_trouble();
    }
}

#[test]
fn without_working_counters_the_timer_is_used_and_the_source_says_why() {
    for (part, defect, why) in [
        (part(0x506e3, Design::None), None, Dead::Absent),
        (CORE_2, Some(Defect::ReadsZero), Dead::Forgetful(0xc1)),
        (CORE_2, Some(Defect::NeverInterrupts), Dead::Silent),
    ] {
        let (profiler, soft) = profiler(part, 1);
        soft.state().defect = defect;
        let mut session = profiler.set_up(Config::default()).unwrap();
        let (hertz, because) = (997, Some(Error::Dead { cpu: 0, why }));
        assert_eq!(session.source(), Source::Timer { hertz, because });
        assert_eq!(session.cpu_type(), "timer");

        assert!(!soft.nmi());
        session.start().unwrap();
        assert_eq!(soft.state().timer_hertz, Some(997));
        tick(soft, [7]);
        assert_eq!(flushed(&mut session), [7]);
        drop(session);
        assert_eq!(soft.state().timer_hertz, None);
        // The last tick may still be in flight, but nothing after it is the timer's.
        assert_eq!([soft.nmi(), soft.nmi()], [true, false]);
    }
}

#[test]
fn a_timer_that_never_ticks_or_ticks_once_is_refused() {
    for (ticks, hint) in [(0, "no NMI"), (1, "kvm-pit.lost_tick_policy=discard")] {
        // More CPUs than the trial wants ticks, as each gets the one tick.
        let (profiler, soft) = profiler(part(0x506e3, Design::None), 4);
        soft.state().clock = Some(0);
        soft.state().timer_ticks_left = ticks;
        let error = profiler.set_up(Config::default()).unwrap_err();
        assert_eq!(error, Error::SilentTimer { ticks });
        assert!(error.to_string().contains(hint), "{error}");
        assert_eq!(soft.state().timer_hertz, None);

        soft.state().timer_ticks_left = u64::MAX;
        assert!(profiler.set_up(Config::default()).is_ok());
    }
}

#[test]
fn the_timers_trial_leaves_no_samples_and_no_counts() {
    let (profiler, soft) = profiler(V4, 2);
    soft.state().clock = Some(0);
    let mut session = profiler.set_up(sized(2, 10, 0)).unwrap();
    assert!(soft.state().timer_ticks_left < u64::MAX);
    assert_eq!(soft.state().timer_hertz, None);
    session.start().unwrap();
    tick(soft, [7]);
    assert_eq!(flushed(&mut session), [7]);
    assert_eq!(
        [0, 1].map(|cpu| accounts(&session, cpu)),
        [[1, 1, 0, 0, 0], [0; 5]]
    );
}

#[test]
fn it_tells_its_cpu_type() {
    let (session, _) = started(Config::default());
    assert_eq!(session.cpu_type(), "i386/arch_perfmon");
}

#[test]
fn a_setting_out_of_range_is_named() {
    type Change = fn(&mut Config);
    let cases: [(Change, &str); 9] = [
        (|it| it.max_frames = 0, "max_frames"),
        (|it| it.max_frames = 129, "max_frames"),
        (|it| it.ring_words = 128, "ring_words"),
        (|it| it.ring_words = usize::MAX, "out of memory"),
        (|it| it.buffer_words = 0, "buffer_words"),
        (|it| it.watershed_words = it.buffer_words, "watershed_words"),
        (|it| it.period = 1, "period 1"),
        (
            |it| it.event = Some(Event::ReferenceCycles.into()),
            "reference-cycles",
        ),
        (|it| (it.event, it.timer_hertz) = (None, 0), "0 Hz"),
    ];
    let (profiler, _) = profiler(K8, 1);
    for (change, name) in cases {
        let mut config = Config::default();
        change(&mut config);
        let message = profiler.set_up(config).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn a_full_ring_drops_the_newest_samples_and_counts_each() {
    let (mut session, soft) = started(sized(5, 100, 0));
    for round in 1..=4 {
        tick(soft, 0..8);
        assert_eq!(flushed(&mut session), [0, 1, 2, 3, 4]);
        assert_eq!(
            accounts(&session, 0),
            [8 * round, 5 * round, 3 * round, 0, 0]
        );
    }
    assert_eq!(accounts(&session, 1), [0; 5]);
}

#[test]
fn the_buffer_asks_to_be_read_at_its_watershed_and_counts_what_it_then_cannot_hold() {
    let (mut session, soft) = started(sized(50, 10, 3));
    tick(soft, 0..6);
    assert!(!session.drain());
    tick(soft, [6]);
    assert!(session.drain());
    soft.on(1, || tick(soft, 7..12));
    session.drain();

    let mut read = Vec::new();
    session.read(|sample| read.push((sample.cpu, sample.frames[0] - CODE.start)));
    assert!(read.into_iter().eq((0..10).map(|n| (n / 7, n))));
    assert_eq!(
        [0, 1].map(|cpu| accounts(&session, cpu)),
        [[7, 7, 0, 0, 0], [5, 3, 0, 2, 0]]
    );
    assert!(!session.drain());
}

#[test]
fn a_flush_loses_nothing_to_a_small_buffer() {
    let (mut session, soft) = started(sized(50, 2, 0));
    tick(soft, 0..50);
    assert!(flushed(&mut session).into_iter().eq(0..50));
}

#[test]
fn a_sample_in_no_known_code_is_counted_and_takes_no_room() {
    let (mut session, soft) = started(sized(1, 10, 0));
    tick(soft, [CODE.len(), CODE.len(), 3]);
    assert_eq!(flushed(&mut session), [3]);
    assert_eq!(accounts(&session, 0), [3, 1, 0, 0, 2]);
}

#[test]
fn a_cpu_that_leaves_and_returns_keeps_its_samples_and_its_accounts() {
    let (mut session, soft) = started(sized(2, 10, 0));
    soft.on(1, || tick(soft, 0..3));
    session.remove_cpu(1).unwrap();
    soft.on(1, || tick(soft, [9]));
    session.add_cpu(1).unwrap();
    soft.on(1, || tick(soft, [3]));
    assert_eq!(flushed(&mut session), [0, 1, 3]);
    assert_eq!(accounts(&session, 1), [4, 3, 1, 0, 0]);
}

#[test]
fn samples_stay_whole_and_in_order_while_another_thread_drains() {
    const SAMPLES: usize = 20_000;
    let (mut session, soft) = started(sized(16, 8, 2));
    let (done, mut offsets) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            tick(soft, 0..SAMPLES);
            done.store(true, Relaxed);
        });
        while !done.load(Relaxed) {
            offsets.extend(flushed(&mut session));
        }
    });
    offsets.extend(flushed(&mut session));
    assert!(offsets.is_sorted_by(|a, b| a < b));
    let (all, kept) = (SAMPLES as u64, offsets.len() as u64);
    assert_eq!(accounts(&session, 0), [all, kept, all - kept, 0, 0]);
}
