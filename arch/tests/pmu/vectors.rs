//! Known answers: the registers that each CPU has, and the values that each event gives them.

use runheap_arch::pmu::Event::{CacheMisses, Cycles, Instructions, Raw};
use runheap_arch::pmu::{Modes, Request};

use crate::soft::parts::*;
use crate::soft::pmu;

#[track_caller]
fn has(part: Part, cpu: usize, names: [&str; 2], counters: &[u32], controls: &[u32]) {
    let (pmu, soft) = pmu(part, 2);
    let session = pmu.set_up().unwrap();
    let cpu = session.cpus().nth(cpu).unwrap();
    assert_eq!([cpu.model().name(), cpu.cpu_type()], names);
    assert_eq!(cpu.counters().collect::<Vec<_>>(), counters);
    assert_eq!(cpu.controls().collect::<Vec<_>>(), controls);
    assert_eq!(cpu.health().is_ok(), !counters.is_empty());
    soft.assert_no_trouble();
}

#[test]
fn amd_parts_have_their_registers() {
    let counters = [0xc0010004, 0xc0010005, 0xc0010006, 0xc0010007];
    let controls = [0xc0010000, 0xc0010001, 0xc0010002, 0xc0010003];
    for (signature, cpu_type) in [
        (0x681, "i386/athlon"),
        (0x60fb1, "x86-64/hammer"),
        (0x100f23, "x86-64/family10"),
        (0x800f12, "timer"),
    ] {
        let part = part(signature, Design::AmdLegacy);
        has(part, 0, ["amd-legacy", cpu_type], &counters, &controls);
    }

    let counters = [
        0xc0010201, 0xc0010203, 0xc0010205, 0xc0010207, 0xc0010209, 0xc001020b,
    ];
    let controls = [
        0xc0010200, 0xc0010202, 0xc0010204, 0xc0010206, 0xc0010208, 0xc001020a,
    ];
    let hygon = Part {
        vendor: b"HygonGenuine",
        signature: 0x900f01,
        ..ZEN
    };
    for part in [ZEN, hygon] {
        has(part, 0, ["amd-ext-core", "timer"], &counters, &controls);
    }
    let five = part(0xa10f11, Design::AmdV2 { counters: 5 });
    has(
        five,
        0,
        ["amd-perfmon-v2", "timer"],
        &counters[..5],
        &controls[..5],
    );
}

#[test]
fn intel_parts_have_their_registers() {
    has(
        CORE_2,
        0,
        ["p6", "i386/core_2"],
        &[0xc1, 0xc2],
        &[0x186, 0x187],
    );
    has(
        PENTIUM_3,
        0,
        ["p6", "i386/piii"],
        &[0xc1, 0xc2],
        &[0x186, 0x187],
    );
    has(
        V1,
        0,
        ["intel-arch", "i386/core"],
        &[0xc1, 0xc2],
        &[0x186, 0x187],
    );
    has(part(0x506e3, Design::None), 0, ["none", "timer"], &[], &[]);
    has(
        Part {
            vendor: b"CentaurHauls",
            ..CORE_2
        },
        0,
        ["none", "timer"],
        &[],
        &[],
    );

    let (names, controls) = (
        ["intel-arch", "i386/arch_perfmon"],
        [0x186, 0x187, 0x188, 0x189, 0x38d],
    );
    has(
        V4,
        0,
        names,
        &[0xc1, 0xc2, 0xc3, 0xc4, 0x309, 0x30a, 0x30b],
        &controls,
    );
    let gapped = intel(0x606a6, [0x07300405, 0, 0b100, 0x601], false);
    has(
        gapped,
        0,
        names,
        &[0xc1, 0xc2, 0xc3, 0xc4, 0x309, 0x30b],
        &controls,
    );
}

#[test]
fn unlisted_fixed_counters_are_assumed_except_under_a_hypervisor() {
    let (names, part) = (
        ["intel-arch", "i386/core_2"],
        intel(0x6fb, [0x07280202, 0, 0, 0], false),
    );
    has(
        part,
        0,
        names,
        &[0xc1, 0xc2, 0x309, 0x30a, 0x30b],
        &[0x186, 0x187, 0x38d],
    );
    has(
        Part {
            under_hypervisor: true,
            ..part
        },
        0,
        names,
        &[0xc1, 0xc2],
        &[0x186, 0x187],
    );
}

#[test]
fn pentium_4_siblings_split_the_registers() {
    let even = [
        0x360, 0x362, 0x364, 0x366, 0x368, 0x36a, 0x36c, 0x36e, 0x370, 0x3a0, 0x3a2, 0x3a4, 0x3a6,
        0x3a8, 0x3aa, 0x3ac, 0x3ae, 0x3b0, 0x3b2, 0x3b4, 0x3b6, 0x3b8, 0x3bc, 0x3be, 0x3c0, 0x3c2,
        0x3c4, 0x3c8, 0x3ca, 0x3cc, 0x3e0,
    ];
    let odd = [
        0x361, 0x363, 0x365, 0x367, 0x369, 0x36b, 0x36d, 0x36f, 0x371, 0x3a1, 0x3a3, 0x3a5, 0x3a7,
        0x3a9, 0x3ab, 0x3ad, 0x3af, 0x3b1, 0x3b3, 0x3b5, 0x3b7, 0x3b9, 0x3bd, 0x3c1, 0x3c3, 0x3c5,
        0x3c9, 0x3cb, 0x3cd, 0x3e1,
    ];
    let counters = [0x300, 0x304, 0x308, 0x310, 0x302, 0x306, 0x30a, 0x311];
    has(P4_HT, 0, ["p4-ht", "i386/p4-ht"], &counters[..4], &even);
    has(P4_HT, 1, ["p4-ht", "i386/p4-ht"], &counters[4..], &odd);

    let mut all = [&even[..], &odd].concat();
    all.sort();
    assert_eq!(all.len(), 18 + 43);
    has(P4, 0, ["p4", "i386/p4"], &counters, &all);
    all.extend([0x3ba, 0x3bb]);
    all.sort();
    has(
        Part {
            signature: 0xf27,
            ..P4
        },
        0,
        ["p4", "i386/p4"],
        &counters,
        &all,
    );
}

#[track_caller]
fn runs_with(part: Part, cpu: usize, events: &[(Request, u64)], registers: &[(u32, u64)]) {
    let (pmu, soft) = pmu(part, 2);
    let mut counters = pmu.set_up().unwrap();
    counters.sample(events).unwrap();
    counters.start().unwrap();
    for &(msr, value) in registers {
        assert_eq!(soft.peek(cpu, msr), value, "MSR {msr:#x}");
    }
    soft.assert_no_trouble();
}

#[test]
fn events_give_their_register_values() {
    let cycles = [(Cycles.into(), 100000)];
    runs_with(
        PENTIUM_3,
        0,
        &cycles,
        &[(0x186, 0x530079), (0x187, 0x2e), (0xc1, 0xfffffe7960)],
    );
    runs_with(
        V4,
        0,
        &cycles,
        &[(0x186, 0x53003c), (0x38f, 1), (0xc1, 0xfffffffe7960)],
    );
    runs_with(
        V4_WIDE,
        0,
        &cycles,
        &[(0x186, 0x53003c), (0x4c1, 0xfffffffe7960)],
    );
    runs_with(
        K8,
        0,
        &cycles,
        &[(0xc0010000, 0x530076), (0xc0010004, 0xfffffffe7960)],
    );
    runs_with(
        P4_HT,
        0,
        &cycles,
        &[
            (0x3a2, 0x2600020c),
            (0x360, 0x0403d000),
            (0x300, 0xfffffe7960),
        ],
    );
    runs_with(
        P4_HT,
        1,
        &cycles,
        &[
            (0x3a3, 0x26000203),
            (0x362, 0x0803d000),
            (0x302, 0xfffffe7960),
        ],
    );

    let misses = [(CacheMisses.in_modes(Modes::Kernel), 0x7fffffff)];
    runs_with(V4, 0, &misses, &[(0x186, 0x52412e), (0xc1, 0xffff80000001)]);
    let fixed_1 = [(Request::from(Cycles).on_counter(5), 100000)];
    runs_with(
        V4,
        0,
        &fixed_1,
        &[(0x38d, 0xb0), (0x38f, 0x200000000), (0x30a, 0xfffffffe7960)],
    );
    let raw = [(
        Raw(0x1000000c0).in_modes(Modes::User).on_counter(3),
        1000000,
    )];
    runs_with(
        ZEN,
        0,
        &raw,
        &[(0xc0010206, 0x1005100c0), (0xc0010207, 0xfffffff0bdc0)],
    );
    let retired = [(Instructions.into(), 1000000)];
    runs_with(
        P4_HT,
        0,
        &retired,
        &[
            (0x3b8, 0x04000a0c),
            (0x370, 0x04039000),
            (0x310, 0xfffff0bdc0),
        ],
    );
}

#[test]
fn all_seven_counters_of_version_4_can_run() {
    let reference = runheap_arch::pmu::Event::ReferenceCycles;
    let events = [
        Instructions,
        Cycles,
        reference,
        Raw(1),
        Raw(2),
        Raw(3),
        Raw(4),
    ];
    runs_with(
        V4,
        0,
        &events.map(|event| (event.into(), 100000)),
        &[(0x38f, 0x70000000f)],
    );
}

#[test]
fn a_stopped_p6_counter_keeps_its_event() {
    let (pmu, soft) = pmu(PENTIUM_3, 1);
    let mut counters = pmu.set_up().unwrap();
    counters.sample(&[(Cycles.into(), 100000)]).unwrap();
    counters.start().unwrap();
    counters.stop().unwrap();
    assert_eq!(soft.peek(0, 0x186), 0x130079);
}
