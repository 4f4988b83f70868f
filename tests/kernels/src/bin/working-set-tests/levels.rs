//! Snapshots and levels.

use core::time::Duration;

use runheap_arch::Clock;
use runheap_arch::working_set::{KEPT_STEPS, Level, Snapshots, snapshot};
use runheap_arch::x86_64::cpu::{self, CpuId};
use runheap_guest::test;
use x86_64::instructions::{hlt, interrupts};

use crate::{Field, UNIT, probed};

#[track_caller]
fn assert_units(series: Level<'_>, units: impl IntoIterator<Item = usize>) {
    let bytes = units.into_iter().map(|units| units * UNIT);
    assert!(series.bytes().eq(bytes), "{series:?}");
}

#[test]
fn a_level_is_the_union_over_its_window() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 4 * UNIT);
    let [a, b, c, d] = [0, 1, 2, 3];
    let measurement = probe.start(field.config()).unwrap();
    for interval in [&[a, b][..], &[b], &[c], &[], &[a], &[a], &[d], &[a]] {
        interval.iter().for_each(|unit| field.read(unit * UNIT));
        snapshot();
    }
    let report = measurement.finish();
    assert_units(report.levels()[0], [2, 1, 1, 0, 1, 1, 1, 1]);
    assert_units(report.levels()[1], [3, 2]);
    assert_units(report.levels()[2], []);
    assert_eq!((report.total_bytes(), report.snapshots()), (4 * UNIT, 8));
}

#[test]
fn all_eight_levels_agree_with_a_count_of_sets() {
    const SNAPSHOTS: usize = 300;
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 128 * UNIT);
    let mut random = fastrand::Rng::with_seed(7);
    for steps in [2, 3] {
        let mut sets = [0_u128; SNAPSHOTS];
        let measurement = probe.start(field.config().steps_per_level(steps)).unwrap();
        for set in &mut sets {
            for _ in 0..random.usize(..3) {
                let unit = random.usize(..128);
                field.write(unit * UNIT);
                *set |= 1 << unit;
            }
            snapshot();
        }
        let report = measurement.finish();
        for (level, series) in (0..).zip(report.levels()) {
            let window = usize::from(steps).pow(level);
            let union = |sets: &[u128]| sets.iter().fold(0, |all, set| all | set).count_ones();
            assert_eq!(series.snapshots_per_step(), window as u64);
            assert_units(series, sets.chunks_exact(window).map(|s| union(s) as usize));
        }
        assert_eq!(
            report.levels()[7].bytes().count(),
            2 * usize::from(steps == 2)
        );
    }
}

#[test]
fn a_full_ring_keeps_the_latest_steps_and_says_how_many_it_lost() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 2 * UNIT);
    let measurement = probe.start(field.config()).unwrap();
    for step in 0..KEPT_STEPS + 5 {
        (0..step % 3).for_each(|unit| field.read(unit * UNIT));
        snapshot();
    }
    let report = measurement.finish();
    let [finest, next, ..] = report.levels();
    assert_eq!(
        (finest.overwritten_steps(), next.overwritten_steps()),
        (5, 0)
    );
    assert_units(finest, (5..KEPT_STEPS + 5).map(|step| step % 3));
}

#[test]
fn with_snapshots_off_only_the_totals_are_left() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 4 * UNIT);
    let measurement = probe.start(field.config().snapshots(Snapshots::Off));
    field.read(0);
    snapshot();
    field.write(2 * UNIT);
    let report = measurement.unwrap().finish();
    assert_eq!(report.snapshots(), 0);
    assert_eq!(report.total_bytes(), 2 * UNIT);
    assert_eq!(report.written_bytes(), UNIT);
}

#[test]
fn the_timer_takes_snapshots_at_its_period_and_stops_with_the_measurement() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, UNIT);
    let clock = Clock::calibrate().unwrap();
    let period = Duration::from_millis(10);
    interrupts::enable();
    let config = field.config().snapshots(Snapshots::Every(period));
    let (report, time) = clock.time(|| {
        let measurement = probe.start(config).unwrap();
        field.read(0);
        // Nothing else wakes this CPU.
        (0..5).for_each(|_| hlt());
        measurement.finish()
    });
    let ticks = report.snapshots() + report.skipped_ticks();
    assert!(ticks >= 5 && period * ticks as u32 <= time * 11 / 10);
    assert_eq!(report.levels()[0].bytes().sum::<usize>(), UNIT);

    let measurement = probe.start(field.config()).unwrap();
    clock.spin_for(period * 3);
    assert_eq!(measurement.finish().snapshots(), 0);
}

#[test]
fn a_period_shorter_than_a_snapshot_leaves_the_kernel_time_to_run() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 64 << 20);
    let period = Duration::from_micros(100);
    let measurement = probe.start(field.config().snapshots(Snapshots::Every(period)));
    (0..64 << 20).step_by(4096).for_each(|at| field.read(at));
    interrupts::enable();
    (0..20).for_each(|_| hlt());
    assert!(measurement.unwrap().finish().skipped_ticks() > 0);
}

#[test]
fn every_cpu_is_counted_in_every_step() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 2 * UNIT);
    let measurement = probe.start(field.config()).unwrap();
    boot.start_cpus().unwrap();
    let other = cpu::online().find(|&cpu| cpu != CpuId::BOOT);
    let other = other.expect("these tests need --cpus 2");
    for _ in 0..3 {
        boot.cpus
            .run_on_each(|| field.write(cpu::current().index() * UNIT));
        snapshot();
    }
    field.read(0);
    boot.cpus.run_on(other, snapshot);
    assert_units(measurement.finish().levels()[0], [2, 2, 2, 1]);
}

#[test]
fn no_access_is_lost_to_snapshots_on_another_cpu() {
    const UNITS: usize = 2048;
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, UNITS * UNIT);
    boot.start_cpus().unwrap();
    let measurement = probe.start(field.config()).unwrap();
    boot.cpus.run_on_each(|| match cpu::current() {
        CpuId::BOOT => (0..30).for_each(|_| snapshot()),
        _ => (0..UNITS).for_each(|unit| field.write(unit * UNIT)),
    });
    snapshot();
    let report = measurement.finish();
    assert_eq!(report.written_bytes(), UNITS * UNIT);
    assert!(report.levels()[0].bytes().sum::<usize>() >= UNITS * UNIT);
}
