//! Making a probe, and starting and ending measurements.

use core::time::Duration;

use runheap_arch::working_set::{Config, Error, Mode, Probe, Snapshots, snapshot};
use runheap_guest::test;

use crate::{Field, MIB, UNIT, probed, take_boot};

#[test]
fn there_is_one_probe_and_it_needs_memory() {
    let mut boot = take_boot();
    let free = boot.frames.free_bytes();
    for bytes in [0, Probe::MIN_BYTES - 1, usize::MAX] {
        let error = Probe::new(&mut boot, bytes).unwrap_err();
        assert_eq!(error, Error::TooLittleMemory);
    }
    Probe::new(&mut boot, MIB).unwrap();
    assert_eq!(Probe::new(&mut boot, MIB).unwrap_err(), Error::SecondProbe);
    assert_eq!(boot.frames.free_bytes(), free - MIB);
}

#[test]
fn wrong_settings_are_refused_by_name() {
    let (_boot, mut probe) = probed();
    let mut error = |config| probe.start(config).err();
    let every = |period| Config::new().snapshots(Snapshots::Every(period));
    assert_eq!(error(every(Duration::ZERO)), Some(Error::NoTimer));
    assert_eq!(error(every(Duration::MAX)), Some(Error::NoTimer));
    assert_eq!(error(Config::new().within(5..5)), Some(Error::EmptyRange));
    for (steps, expected) in [(1, Some(Error::TooFewSteps)), (255, None)] {
        assert_eq!(error(Config::new().steps_per_level(steps)), expected);
    }
    assert_eq!(
        error(Config::new().mode(Mode::CacheLines)),
        (!cfg!(runheap_working_set)).then_some(Error::NotInstrumented)
    );
}

#[test]
fn each_measurement_starts_from_nothing_however_the_last_one_ended() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 4 * UNIT);
    for forget in [false, true] {
        let measurement = probe.start(field.config()).unwrap();
        field.write(0);
        snapshot();
        if forget {
            core::mem::forget(measurement);
        } else {
            drop(measurement);
        }
        field.write(UNIT);
        snapshot();

        let measurement = probe.start(field.config()).unwrap();
        field.read(2 * UNIT);
        let report = measurement.finish();
        assert_eq!((report.total_bytes(), report.written_bytes()), (UNIT, 0));
        assert_eq!(report.snapshots(), 0);
    }
}

#[test]
fn a_range_counts_the_units_that_it_overlaps() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 4 * UNIT);
    let middle = field.0.start + 2 * UNIT;
    let measurement = probe.start(field.config().within(middle - 1..middle + 1));
    (0..4).for_each(|unit| field.read(unit * UNIT + 8));
    assert_eq!(measurement.unwrap().finish().total_bytes(), 2 * UNIT);
}
