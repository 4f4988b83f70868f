//! What is really touched: first where the answer is known, and then in a workload.
//!
//! The demo kernel counts pages. Built into `instrumented-demo`, the same code counts cache lines.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::hint::black_box;
use core::mem::MaybeUninit;
use core::time::Duration;

use runheap::SmpHeap;
use runheap::tags::{ByOwner, Tag, Tagged, Tags};
use runheap_arch::working_set::{Config, Mode, Probe, Snapshots, Watched};
use runheap_arch::x86_64::cpu::CpuId;
use runheap_arch::{Boot, Clock, KernelContext, KernelCpus};
use runheap_guest::records::working_set::{Phase, Timing};
use runheap_guest::send;

use crate::switch;

const MIB: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;
const UNIT_BYTES: usize = Mode::FINEST.unit_bytes();

const FIELD_BYTES: usize = 16 * MIB;
const HEAP_BYTES: usize = 4 * MIB;
/// The workload is repeated for at least so long, idle and then measured.
const IDLE_TIME: Duration = Duration::from_millis(200);
const MEASURED_TIME: Duration = Duration::from_millis(700);

type SceneTags = Tags<Watched<KernelContext>, ByOwner<16>>;

static TAGS: SceneTags = Tags::new();
/// In a kernel of your own this is the `#[global_allocator]`. Here the other scenes stay untagged.
static HEAP: Tagged<SmpHeap<KernelCpus>, SceneTags> =
    Tagged::new(SmpHeap::new(KernelCpus::new()), &TAGS);

/// Plays the scene. The global allocator must be a [`Switch`](switch::Switch).
pub fn run(boot: &mut Boot) {
    // Page mode takes a table for each large page of RAM.
    let probe_bytes = 6 * MIB + boot.frames.free_bytes() / 512;
    if boot.frames.free_bytes() < FIELD_BYTES + HEAP_BYTES + probe_bytes + MIB {
        return defmt::warn!("there is too little RAM for this scene");
    }
    let mut probe = Probe::new(boot, probe_bytes).expect("no probe");
    let field = boot.frames.take_region(FIELD_BYTES).expect("no RAM");
    phase(&mut probe, "1 MiB densely", &mut field[..MIB], 1);
    phase(&mut probe, "a byte a page of 16 MiB", field, PAGE_BYTES);

    let region = boot.frames.take_region(HEAP_BYTES).expect("no RAM");
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), HEAP_BYTES) }.expect("it is unfit");
    // SAFETY: the server's blocks are made here and freed below, and nothing resizes them.
    let mut server = unsafe { switch::divert(&HEAP, Server::new) };
    // A task has interrupts unmasked, as the timer needs.
    let task = || workload(&mut probe, &mut server);
    boot.cpus.run_on(CpuId::BOOT, task);
    // SAFETY: as above.
    unsafe { switch::divert(&HEAP, || drop(server)) };
}

/// Writes to one byte in each `stride`.
fn phase(probe: &mut Probe, name: &str, bytes: &mut [MaybeUninit<u8>], stride: usize) {
    let mut config = Config::new().snapshots(Snapshots::Off);
    // Lines are counted everywhere. The pages of the code and the stack would add 4% to 1 MiB.
    if Mode::FINEST == Mode::Pages {
        let start = bytes.as_ptr().addr();
        config = config.within(start..start + FIELD_BYTES);
    }
    let measurement = probe.start(config).expect("no measurement");
    for byte in bytes.iter_mut().step_by(stride) {
        byte.write(1);
    }
    black_box(&mut *bytes);
    let report = measurement.finish();
    send(&Phase {
        name,
        unit_bytes: UNIT_BYTES as u32,
        expected_bytes: (bytes.len() / stride.max(UNIT_BYTES) * UNIT_BYTES) as u64,
        measured_bytes: report.total_bytes() as u64,
    });
}

fn workload(probe: &mut Probe, server: &mut Server) {
    let clock = Clock::calibrate().expect("no clock");
    // An emulator translates the code in the first round.
    server.serve();
    let mut best_round = |time| {
        let (mut spent, mut best) = (Duration::ZERO, Duration::MAX);
        while spent < time {
            let ((), round) = clock.time(|| server.serve());
            (spent, best) = (spent + round, best.min(round));
        }
        best.as_nanos() as u64
    };
    let idle_nanos = best_round(IDLE_TIME);
    let measurement = probe.start(Config::new()).expect("no measurement");
    let measured_nanos = best_round(MEASURED_TIME);
    let mut report = measurement.finish();
    report.send_with_tags("serde_json, BTreeMap and a server's tables", &TAGS);
    defmt::info!(
        "a round: {} ns idle, {} measured",
        idle_nanos,
        measured_nanos
    );
    send(&Timing {
        unit_bytes: UNIT_BYTES as u32,
        idle_nanos,
        measured_nanos,
    });
}

/// Long-lived memory: hot, lukewarm and cold.
struct Server {
    /// All are updated in each round.
    counters: Vec<u64>,
    /// One in sixteen is ever looked up, and those are scattered.
    routes: BTreeMap<u32, String>,
    /// It is never read again.
    _boot_log: Vec<u8>,
}

impl Server {
    const ROUTES: u32 = 4096;

    fn new() -> Self {
        fn under<T>(origin: &str, make: impl FnOnce() -> T) -> T {
            let _scope = TAGS.enter(Tag::new().origin(origin));
            make()
        }
        let route = |key| (key, format!("{key:>240}").as_str().into());
        Self {
            counters: under("stats", || vec![0; 32 << 10]),
            routes: under("routes", || (0..Self::ROUTES).map(route).collect()),
            _boot_log: under("log", || vec![b'.'; MIB]),
        }
    }

    fn serve(&mut self) {
        for program in runheap_workloads::ALL {
            if program.name != "regex" {
                assert_eq!((program.run)(), program.expected, "{}", program.name);
            }
        }
        for key in (0..Self::ROUTES).step_by(16) {
            black_box(self.routes[&key].bytes().fold(0, u8::wrapping_add));
        }
        self.counters.iter_mut().for_each(|counter| *counter += 1);
    }
}
