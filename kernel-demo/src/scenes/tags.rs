//! Three subsystems run on every CPU, and one leaks. Two snapshots say where.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::mem;

use runheap::tags::{BySite, Holding, Query, Tag, Tagged, Tags};
use runheap::{Scale, SmpHeap};
use runheap_arch::cpu::{self, MAX_CPUS};
use runheap_arch::tags::{send_changes, send_chunks, send_histograms};
use runheap_arch::{Boot, KernelContext, KernelCpus};
use runheap_demo::switch;
use runheap_guest::records::tags::Part;
use runheap_guest::send;
use spin::Mutex;

const KEYS: usize = 256;
const STEPS: usize = 1000;

type SceneTags = Tags<KernelContext, BySite<KEYS>>;

static TAGS: SceneTags = Tags::new();
/// In a kernel of your own this is the `#[global_allocator]`. Here the other scenes stay untagged.
static HEAP: Tagged<SmpHeap<KernelCpus>, SceneTags> =
    Tagged::new(SmpHeap::new(KernelCpus::new()), &TAGS);

static SUBSYSTEMS: [Mutex<Option<Subsystems>>; MAX_CPUS] = [const { Mutex::new(None) }; MAX_CPUS];

pub(super) fn run(boot: &mut Boot) {
    let bytes = (cpu::online().count() + 3) << 19;
    let region = boot.frames.take_region(bytes).expect("no RAM for the heap");
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), bytes) }.expect("the region is unfit");
    let [mut first, mut second] = [(); 2].map(|()| vec![Holding::EMPTY; KEYS]);

    let work = |boot: &mut Boot| {
        let step_each = || {
            let mut slot = SUBSYSTEMS[cpu::current().index()].lock();
            let subsystems = slot.get_or_insert_default();
            (0..STEPS).for_each(|_| subsystems.step());
        };
        // SAFETY: the subsystems touch only their own blocks, and `SUBSYSTEMS` keeps those.
        unsafe { switch::divert(&HEAP, || boot.cpus.run_on_each(step_each)) };
    };
    defmt::info!("CPUs that run net, fs and audio: {}", cpu::online().count());
    work(boot);
    let before = TAGS
        .snapshot(&mut first)
        .expect("there is room for each key");
    work(boot);
    let after = TAGS
        .snapshot(&mut second)
        .expect("there is room for each key");

    for (title, query) in [
        ("by origin", Query::new()),
        (
            "by device, or else task",
            Query::new().per_task().per_device(),
        ),
        ("by origin, on CPU 0", Query::new().cpus(&[0])),
    ] {
        send_histograms(title, TAGS.histograms(query).expect("tags are on"));
    }
    send_chunks("chunk", HEAP.chunks(Scale::RUNS));
    send_changes("between two snapshots", after.since(&before));

    // SAFETY: the request fails, or its block is freed at once. Then only the subsystems' are.
    let report = unsafe {
        switch::divert(&HEAP, || {
            let _ = core::hint::black_box(Vec::<u8>::new()).try_reserve(bytes);
            let report = HEAP.last_failure();
            SUBSYSTEMS.iter().for_each(|slot| *slot.lock() = None);
            report
        })
    };
    let report = report.expect("a request for the whole region was met");
    send(&Part::OutOfMemory(&report.to_string()));
    HEAP.check().expect("the heap failed its audit");
}

/// One CPU's share of a small kernel's state. Each part is bounded, or is meant to be.
#[derive(Default)]
struct Subsystems {
    steps: usize,
    packets: VecDeque<Vec<u8>>,
    paths: BTreeMap<usize, String>,
    pages: VecDeque<Box<[u8; 4096]>>,
    samples: Vec<i16>,
}

impl Subsystems {
    fn step(&mut self) {
        self.steps += 1;
        let random = self.steps.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let _task = TAGS.enter(match self.steps % 3 {
            0 => Tag::new().task(1, "init"),
            _ => Tag::new().task(2, "httpd"),
        });
        self.receive(random);
        self.open(random);
        self.mix(random);
    }

    fn receive(&mut self, random: usize) {
        let _net = TAGS.enter(Tag::new().origin("net").kind("packet").device("eth0"));
        let packet = vec![random as u8; 60 + random % 1440];
        if packet[0] < 16 {
            let _ = request_again(&packet);
        }
        self.packets.push_front(packet);
        self.packets.truncate(64);
    }

    fn open(&mut self, random: usize) {
        let _fs = TAGS.enter(Tag::new().origin("fs").kind("path"));
        let path = format!("/srv/www/{:0width$}.html", random, width = random % 160);
        self.paths.insert(random % 200, path);

        let _page = TAGS.enter(Tag::new().kind("page").device("sda"));
        self.pages.push_front(Box::new([random as u8; 4096]));
        self.pages.truncate(16);
    }

    fn mix(&mut self, random: usize) {
        let _audio = TAGS.enter(Tag::new().origin("audio").kind("samples"));
        if self.steps % 250 == 1 {
            self.samples = Vec::new();
        }
        self.samples.extend([random as i16; 32]);
    }
}

/// Asks again for a packet that came damaged. This is the bug: the copy is never freed.
fn request_again(packet: &[u8]) -> usize {
    let copy = core::hint::black_box(packet.to_vec());
    let len = copy.len();
    mem::forget(copy);
    len
}
