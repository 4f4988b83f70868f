//! Overflows, and the NMI handler.

use runheap_arch::pmu::Event::{Cycles, Instructions, Raw};
use runheap_arch::pmu::{Counters, Error, Request};

use crate::soft::parts::*;
use crate::soft::{Soft, pmu};

fn running(part: Part, events: &[(Request, u64)]) -> (Counters<'static, Soft>, &'static Soft) {
    let (pmu, soft) = pmu(part, 2);
    let mut counters = pmu.set_up().unwrap();
    counters.sample(events).unwrap();
    counters.start().unwrap();
    (counters, soft)
}

fn samples(soft: &Soft, cpu: usize) -> [u64; 4] {
    soft.state().threads[cpu].samples
}

#[test]
fn every_model_samples_once_a_period_on_the_cpu_that_did_the_work_and_only_while_started() {
    for part in ALL {
        let (mut counters, soft) =
            running(part, &[(Cycles.into(), 1000), (Instructions.into(), 300)]);
        soft.on(0, || soft.happen(Cycles, 20_999));
        soft.on(1, || soft.happen(Instructions, 3000));
        counters.stop().unwrap();
        soft.on(0, || soft.happen(Cycles, 5000));
        assert_eq!(
            [samples(soft, 0), samples(soft, 1)],
            [[20, 0, 0, 0], [0, 10, 0, 0]],
            "{part:x?}"
        );

        counters.start().unwrap();
        soft.on(0, || soft.happen(Cycles, 1));
        assert_eq!(samples(soft, 0), [21, 0, 0, 0], "{part:x?}");
        soft.state().at.ip += 4;
        let claimed = [soft.nmi(), soft.nmi()];
        assert_eq!(claimed, [part.is_amd(), false], "{part:x?}: others' NMIs");
        soft.assert_no_trouble();
    }
}

#[test]
fn a_long_period_goes_to_a_counter_that_can_hold_it() {
    let (_counters, soft) = running(V4, &[(Cycles.into(), 1 << 40)]);
    soft.happen(Cycles, 3 << 40);
    assert_eq!((samples(soft, 0)[0], soft.peek(0, 0x38f)), (3, 1 << 33));
}

#[test]
fn a_pentium_4_overflow_is_found_without_its_flag() {
    let (_counters, soft) = running(P4, &[(Cycles.into(), 1000)]);
    soft.miss_ovf();
    soft.happen(Cycles, 5000);
    assert_eq!(samples(soft, 0)[0], 5);
}

#[test]
fn two_overflows_in_one_nmi_excuse_one_more_nmi() {
    let twice = [(Instructions.into(), 1000); 2];
    // An Intel CPU's second NMI comes before the next instruction. AMD's may come later.
    for (part, moved, is_excused) in [(V4, 0, true), (V4, 4, false), (V1, 0, true), (ZEN, 4, true)]
    {
        let (_counters, soft) = running(part, &twice);
        soft.happen(Instructions, 1000);
        assert_eq!(samples(soft, 0), [1, 1, 0, 0]);
        soft.state().at.ip += moved;
        assert_eq!([soft.nmi(), soft.nmi()], [is_excused, false], "{part:x?}");
    }
}

#[test]
fn an_overflow_that_an_earlier_nmi_handled_still_has_its_own_nmi_claimed() {
    for part in ALL {
        let (_counters, soft) = running(part, &[(Instructions.into(), 1000)]);
        soft.state().nmi_delay = 1;
        soft.happen(Instructions, 1000);
        // Another source's NMI gets there first, and the counter's is held back until it returns.
        assert!(soft.nmi());
        soft.happen(Instructions, 1);
        assert_eq!(samples(soft, 0)[0], 1, "{part:x?}");
        soft.assert_no_trouble();
    }
}

#[test]
fn an_nmi_that_lands_at_any_step_of_a_stop_is_claimed_and_restarts_nothing() {
    for part in [PENTIUM_3, P4_HT, V4, K8, ZEN, ZEN_4] {
        for delay in (1..12).chain([500]) {
            let (mut counters, soft) = running(part, &[(Instructions.into(), 1000)]);
            soft.state().nmi_delay = delay;
            soft.happen(Instructions, 1000);
            counters.stop().unwrap();
            soft.happen(Instructions, 5000);
            assert_eq!(samples(soft, 0)[0], 1, "{part:x?} {delay}");
            drop(counters);
            soft.assert_no_trouble();
        }
    }
}

#[test]
fn the_interrupt_is_unmasked_at_the_time_that_the_core_needs() {
    for (part, while_frozen) in [(HASWELL, false), (TREMONT, true)] {
        let (_counters, soft) = running(part, &[(Cycles.into(), 1000)]);
        soft.happen(Cycles, 1000);
        assert_eq!(soft.state().unmasked_while_frozen, Some(while_frozen));
    }
}

#[test]
fn a_period_out_of_range_is_named_and_sampling_goes_on_as_it_was() {
    for (part, event, period, rule) in [
        (K8, Cycles, 0, "from 2 to 140737488355327"),
        (K8, Cycles, 1, "from 2 to 140737488355327"),
        (K8, Cycles, 1 << 47, "from 2 to 140737488355327"),
        (PENTIUM_3, Cycles, 1 << 31, "from 2 to 2147483647"),
        (P4, Cycles, u64::MAX, "from 2 to 549755813887"),
        (V4, Raw(0xc4), 1 << 31, "from 2 to 2147483647"),
        (NEHALEM, Cycles, 31, "from 32 to 140737488355327"),
        (HASWELL, Raw(0x1c0), 127, "from 128 to 140737488355327"),
        (
            BROADWELL,
            Raw(0x1c0),
            129,
            "from 128 to 140737488355327, and a multiple of 64",
        ),
    ] {
        let (mut counters, soft) = running(part, &[(Instructions.into(), 100)]);
        assert_eq!(
            counters
                .sample(&[(event.into(), period)])
                .unwrap_err()
                .to_string(),
            format!("the period {period} for {event} is out of range: it must be {rule}")
        );
        soft.happen(Instructions, 100);
        assert_eq!(samples(soft, 0)[0], 1);
    }
}

#[test]
fn counting_waits_until_sampling_has_ended() {
    let (mut counters, soft) = running(V4, &[(Instructions.into(), 100)]);
    let work = || soft.happen(Instructions, 500);
    assert_eq!(
        counters.count([Instructions.into()], work),
        Err(Error::Busy)
    );
    counters.sample(&[]).unwrap();
    assert_eq!(counters.count([Instructions.into()], work), Ok(((), [500])));
    assert_eq!(samples(soft, 0), [0; 4]);
}
