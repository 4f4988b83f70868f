//! Counting around a closure.

use runheap_arch::pmu::Event::{self, *};
use runheap_arch::pmu::{Error, Model, Modes, P4Event, P4Group};

use crate::soft::parts::*;
use crate::soft::pmu;

/// Counts the events, of which the first happens once, the second twice, and so on.
fn count<const N: usize>(part: Part, events: [Event; N]) -> Result<[u64; N], Error> {
    let (pmu, soft) = pmu(part, 1);
    let work = || {
        (1..)
            .zip(events)
            .for_each(|(n, event)| soft.happen(event, n))
    };
    let counted = pmu.set_up().unwrap().count(events.map(Into::into), work);
    soft.assert_no_trouble();
    counted.map(|((), counts)| counts)
}

#[test]
fn every_model_counts_each_event_in_the_modes_asked_for_and_only_within_the_closure() {
    const EVENTS: [Event; 5] = [Cycles, Instructions, CacheMisses, Branches, BranchMisses];
    for part in ALL {
        let (pmu, soft) = pmu(part, 2);
        let mut counters = pmu.set_up().unwrap();
        let work = || {
            for (n, event) in (1..).zip(EVENTS) {
                soft.happen_in(true, event, n);
                soft.happen_in(false, event, n << 33);
                soft.on(0, || soft.happen(event, 1000));
            }
        };
        for (n, event) in (1..).zip(EVENTS) {
            for (modes, expected) in [
                (Modes::User, n),
                (Modes::Kernel, n << 33),
                (Modes::Both, (n << 33) + n),
            ] {
                soft.on(1, || soft.happen(event, 77));
                let counted = soft.on(1, || counters.count([event.in_modes(modes)], work));
                assert_eq!(counted, Ok(((), [expected])), "{part:x?} {event} {modes:?}");
            }
        }
        soft.assert_no_trouble();
    }
}

#[test]
fn every_model_counts_two_events_at_once() {
    for part in ALL {
        assert_eq!(count(part, [Instructions, Cycles]), Ok([1, 2]), "{part:x?}");
    }
}

#[test]
fn events_move_to_make_room_for_one_that_has_fewer_choices() {
    let events = [
        Instructions,
        Branches,
        BranchMisses,
        Cycles,
        CacheMisses,
        CacheReferences,
    ];
    assert_eq!(count(BULLDOZER, events), Ok([1, 2, 3, 4, 5, 6]));
    assert_eq!(
        count(V2, [Cycles, Instructions, CacheMisses, Branches]),
        Ok([1, 2, 3, 4])
    );
}

#[test]
fn raw_events_count() {
    assert_eq!(count(V4, [Raw(0x0184_010e)]), Ok([1]));
    assert_eq!(count(ZEN_4, [Raw(0x1_0000_078e)]), Ok([1]));

    let (pmu, soft) = pmu(P4, 1);
    let branches = RawP4(P4Event {
        group: P4Group::Iq,
        escr: 0x3cc,
        select: 5,
        event: 6,
        mask: 0xf,
    });
    let counted = pmu
        .set_up()
        .unwrap()
        .count([branches.into()], || soft.happen(Branches, 9));
    assert_eq!(counted, Ok(((), [9])));
}

#[test]
fn an_event_that_the_model_lacks_is_named() {
    let p4_event = |escr| {
        RawP4(P4Event {
            group: P4Group::Iq,
            escr,
            select: 0,
            event: 0,
            mask: 0,
        })
    };
    for (part, event) in [
        (PENTIUM_3, ReferenceCycles),
        (P4, CacheReferences),
        (P4, Raw(0xc0)),
        // Neither address is an ESCR of this part.
        (P4, p4_event(0x1a)),
        (P4, p4_event(0x3ba)),
        (V4, p4_event(0x3b8)),
        (V4, Raw(0x1_0000_00c0)),
        (V4, Raw(1 << 20)),
        (K8, Raw(0x1_0000_00c0)),
        (
            intel(0x506e3, [0x0730_0404, 1 << 4, 0, 0x603], false),
            CacheMisses,
        ),
        (intel(0x506e3, [0x0530_0404, 0, 0, 0x603], false), Branches),
    ] {
        let error = count(part, [event]).unwrap_err();
        assert!(matches!(error, Error::NoSuchEvent { .. }), "{error}");
        assert!(
            error
                .to_string()
                .ends_with(&format!("no counter for {event}"))
        );
    }
}

#[test]
fn the_first_event_that_does_not_fit_is_named() {
    let too_many = |event, model| Some(Error::TooManyEvents { event, model });
    assert_eq!(
        count(PENTIUM_3, [Cycles, Instructions, Branches]).err(),
        too_many(Branches, Model::P6)
    );
    assert_eq!(
        count(P4_HT, [Cycles, CacheMisses]).err(),
        too_many(CacheMisses, Model::P4HyperThreaded)
    );
    assert_eq!(count(P4, [Cycles, CacheMisses]), Ok([1, 2]));

    let (events, aborts) = (
        [Raw(1), Raw(2), Raw(3), Raw(4)],
        Part {
            features: 1 << 13,
            ..V4
        },
    );
    assert_eq!(count(V4, events), Ok([1, 2, 3, 4]));
    assert_eq!(
        count(aborts, events).err(),
        too_many(Raw(4), Model::IntelArchitectural)
    );
    assert_eq!(
        count(V5, [Cycles; 40]).unwrap_err().to_string(),
        "too many events: intel-arch has no counter left for cycles"
    );
}

#[test]
fn reference_cycles_come_from_the_fixed_counter_and_bus_cycles_stay_raw() {
    for part in [V2, HASWELL, V4, V5] {
        assert_eq!(count(part, [ReferenceCycles, Raw(0x013c)]), Ok([1, 2]));
        let second = count(part, [ReferenceCycles; 2]);
        assert!(matches!(second, Err(Error::TooManyEvents { .. })));
    }
    let with_no_fixed_counter = count(V1, [ReferenceCycles]);
    assert!(matches!(
        with_no_fixed_counter,
        Err(Error::NoSuchEvent { .. })
    ));
}

#[test]
fn a_raw_event_gets_a_counter_that_is_wired_to_it() {
    for part in [PENTIUM_3, CORE_2, V1, V2] {
        assert_eq!(count(part, [Raw(0x12), Raw(0x14)]), Ok([1, 2]), "{part:x?}");
    }
    for (part, code) in [
        (NEHALEM, 0x0151),
        (HASWELL, 0x0148),
        (HASWELL, 0x01cd),
        (BROADWELL, 0x0100_0148),
        (V4, 0x01c0),
        (BULLDOZER, 0xff03),
    ] {
        assert_eq!(count(part, [Raw(code)]), Ok([1]), "{part:x?}");
        let last = count(part, [Branches, CacheMisses, BranchMisses, Raw(code)]);
        assert_eq!(last, Ok([1, 2, 3, 4]), "{part:x?}");
    }
    let events = [Branches, CacheMisses, BranchMisses, Raw(1), Raw(0x01d1)];
    assert_eq!(count(V5, events), Ok([1, 2, 3, 4, 5]));
}

#[test]
fn a_raw_event_whose_counter_is_not_to_be_had_is_refused() {
    let tied = Raw(0x0148);
    let twice = count(HASWELL, [tied; 2]);
    assert!(matches!(twice, Err(Error::TooManyEvents { .. })));
    let mut counters = pmu(HASWELL, 1).0.set_up().unwrap();
    let elsewhere = counters.count([tied.in_modes(Modes::Both).on_counter(0)], || ());
    assert!(matches!(elsewhere, Err(Error::NoSuchEvent { .. })));
}

#[test]
fn a_guest_that_is_told_of_an_old_amd_part_gets_no_cache_events_from_a_zen() {
    let on_zen = |part| Part {
        under_hypervisor: true,
        has_zen_host: true,
        ..part
    };
    for event in [CacheReferences, CacheMisses] {
        let refused = count(on_zen(K8), [event]);
        assert!(matches!(refused, Err(Error::NoSuchEvent { .. })));
        assert_eq!(count(on_zen(ZEN), [event]), Ok([1]));
    }
    assert_eq!(count(on_zen(K8), [Cycles, Branches]), Ok([1, 2]));
}
