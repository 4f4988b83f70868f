//! Random programs, whose every histogram must equal that of a plain list of the live blocks.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;

use fastrand::Rng;
use runheap::Scale;
use runheap::tags::{ByOwner, BySite, Cpu, Holding, Mode, Query, SavedScope, Scope, Tag};
use runheap_model::tags::{Block, CPU, CPUS, OBSERVED, Rig, STACK, Simulated, locked, smp, tagged};

const STACKS: [&[usize]; 4] = [&[], &[0x10], &[0x10, 0x20], &[0x30; 20]];

/// What the model knows of a scope. An empty name is one that was not given.
#[derive(Clone, Copy, Default)]
struct Names {
    origin: &'static str,
    kind: &'static str,
    task: Option<(u64, &'static str)>,
    device: &'static str,
}

impl Names {
    /// Some names are shared between roles, so that groups have to merge.
    fn random(rng: &mut Rng) -> Self {
        let tasks = [
            None,
            None,
            Some((1, "")),
            Some((2, "net")),
            Some((3, "net")),
        ];
        Self {
            origin: rng.choice(["", "net", "fs", "system"]).unwrap(),
            kind: rng.choice(["", "", "buffer"]).unwrap(),
            task: rng.choice(tasks).unwrap(),
            device: rng.choice(["", "", "", "fs"]).unwrap(),
        }
    }

    fn tag(self) -> Tag {
        let tag = Tag::new().origin(self.origin).kind(self.kind);
        let tag = tag.device(self.device);
        self.task.map_or(tag, |(id, name)| tag.task(id, name))
    }

    fn within(mut self, outer: Self) -> Self {
        if self.origin.is_empty() {
            self.origin = outer.origin;
            if self.kind.is_empty() {
                self.kind = outer.kind;
            }
        }
        if self.device.is_empty() {
            self.device = outer.device;
        }
        self.task = self.task.or(outer.task);
        self
    }

    fn holder(self, per_task: bool, per_device: bool) -> String {
        match self.task {
            _ if per_device && !self.device.is_empty() => self.device.into(),
            Some((id, "")) if per_task => format!("#{id}"),
            Some((_, name)) if per_task => name.into(),
            _ if self.origin.is_empty() => "system".into(),
            _ => self.origin.into(),
        }
    }
}

#[derive(Clone, Copy)]
struct Birth {
    names: Names,
    cpu: usize,
    stack: &'static [usize],
}

struct Task<'a, M: Mode> {
    scopes: Vec<(Names, Scope<'a, Simulated, M>)>,
    saved: SavedScope,
}

/// Holder, kind and site; and bytes and counts.
type Groups = BTreeMap<(String, String, Vec<usize>), (usize, Vec<usize>)>;

fn run<H: GlobalAlloc + Sync, M: Mode>(heap: &Rig<H, M>, has_sites: bool, seed: u64) {
    let (tags, rng) = (heap.tags(), &mut Rng::with_seed(seed));
    let mut live: Vec<(Block, Birth)> = Vec::new();
    let mut tasks = [(); 3].map(|()| Task::<M> {
        scopes: Vec::new(),
        saved: SavedScope::NONE,
    });
    let (mut running, mut failures) = (0, 0);
    for step in 1..=3000 {
        // Two CPUs are past the table's own, and count as the first two.
        let cpu = rng.usize(..CPUS + 2);
        CPU.set([Cpu::Exclusive, Cpu::Shared][usize::from(rng.u8(..8) == 0)](cpu));
        STACK.set(rng.choice(STACKS).unwrap());
        let scopes = &mut tasks[running].scopes;
        let birth = Birth {
            names: scopes.last().map(|scope| scope.0).unwrap_or_default(),
            cpu: cpu % CPUS,
            stack: &STACK.get()[..STACK.get().len().min(16)],
        };
        let power = 1 << rng.u32(..17);
        let size = match rng.u8(..20) {
            0 => 8 << 20,
            1..6 => (power + rng.usize(..3) - 1).max(1),
            _ => rng.usize(1..=power),
        };
        match rng.u8(..12) {
            0 if scopes.len() < 4 => {
                let names = Names::random(rng);
                scopes.push((names.within(birth.names), tags.enter(names.tag())));
            }
            1 => drop(scopes.pop()),
            2 => {
                tasks[running].saved = tags.switch(SavedScope::NONE);
                running = rng.usize(..tasks.len());
                tags.switch(std::mem::take(&mut tasks[running].saved));
            }
            3..6 if !live.is_empty() => drop(live.swap_remove(rng.usize(..live.len()))),
            6..8 if !live.is_empty() => {
                let (block, born) = rng.choice(&mut live).unwrap();
                match block.resize(size) {
                    true => *born = birth,
                    false => failures += 1,
                }
            }
            _ => {
                let layout = Layout::from_size_align(size, 1 << rng.u32(..8)).unwrap();
                live.extend(Block::try_new(heap, layout, rng.bool()).map(|block| (block, birth)));
            }
        }
        if step % 250 == 0 {
            compare(heap, &live, has_sites, rng);
        }
    }
    assert!(failures > 0 && live.len() > 100);
    live.clear();
    compare(heap, &live, has_sites, rng);
    tasks[running].saved = tags.switch(SavedScope::NONE);
    for mut task in tasks {
        tags.switch(task.saved);
        while task.scopes.pop().is_some() {}
    }
}

fn compare<H: GlobalAlloc>(
    heap: &Rig<H, impl Mode>,
    live: &[(Block, Birth)],
    has_sites: bool,
    rng: &mut Rng,
) {
    let tags = heap.tags();
    for flags in 0..if has_sites { 16 } else { 8 } {
        let [per_task, per_device, chosen, per_site] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
        let (start, width) = (1 << rng.u32(..12), rng.usize(1..=32));
        let cpus: Vec<_> = (0..CPUS).filter(|_| !chosen || rng.bool()).collect();
        let mut query = Query::new().scale(Scale::new(start, width).unwrap());
        query = if per_task { query.per_task() } else { query };
        query = if per_device {
            query.per_device()
        } else {
            query
        };
        query = if per_site { query.per_site() } else { query };
        query = if chosen { query.cpus(&cpus) } else { query };

        let (mut expected, mut siteless) = (Groups::new(), 0);
        for (block, birth) in live.iter().filter(|(_, birth)| cpus.contains(&birth.cpu)) {
            let size = block.layout.size();
            let label = (
                birth.names.holder(per_task, per_device),
                birth.names.kind.into(),
                if per_site { birth.stack } else { &[] }.to_vec(),
            );
            let (bytes, counts) = expected.entry(label).or_insert((0, vec![0; width]));
            let slot = (0..width - 1).find(|&slot| (size as u64) < (start as u64) << slot);
            counts[slot.unwrap_or(width - 1)] += 1;
            *bytes += size;
            siteless += usize::from(has_sites && birth.stack.is_empty()) * size;
        }

        let groups = tags.histograms(query).unwrap();
        let missing = groups.unattributed();
        assert_eq!((missing.bytes, missing.siteless_bytes), (0, siteless));
        let found = groups.map(|group| {
            assert_eq!(group.blocks, group.sizes.counts().iter().sum());
            let (holder, kind) = (group.holder.to_string(), group.kind.to_string());
            let label = (holder, kind, group.site.frames().to_vec());
            (label, (group.bytes, group.sizes.counts().to_vec()))
        });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{query:?}");
    }

    let mut room = vec![Holding::EMPTY; 256];
    let holdings = tags.snapshot(&mut room).unwrap().holdings().iter();
    let query = [Query::new(), Query::new().per_site()][usize::from(has_sites)];
    let groups = tags.histograms(query).unwrap();
    let groups = groups.map(|it| (it.holder, it.kind, it.site, it.blocks, it.bytes));
    assert!(groups.eq(holdings.map(|it| (it.origin, it.kind, it.site, it.blocks, it.bytes))));

    let observed = OBSERVED.with_borrow(Clone::clone);
    assert_eq!(observed.len(), live.len());
    for (block, birth) in live {
        // SAFETY: the block is live.
        let owner = unsafe { heap.owner_of(block.start, block.layout) }.unwrap();
        assert_eq!(*owner.origin, birth.names.holder(false, false));
        assert_eq!(owner.task.map(|it| it.0), birth.names.task.map(|it| it.0));
        let (size, key) = observed[&block.start.addr().get()];
        assert_eq!((size, tags.owner(key)), (block.layout.size(), Some(owner)));
    }
}

#[test]
fn histograms_by_owner_equal_the_models_in_every_grouping() {
    type Table = ByOwner<72, CPUS>;
    for seed in 0..3 {
        let heap = tagged::<Table, _>(locked(4 << 20));
        run(&heap, false, seed);
        assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
        let heap = tagged::<Table, _>(smp(4 << 20));
        run(&heap, false, seed + 10);
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn histograms_by_site_equal_the_models_in_every_grouping() {
    type Table = BySite<200, CPUS>;
    // A table is made on the stack before it is boxed.
    let thread = std::thread::Builder::new().stack_size(16 << 20).spawn(|| {
        for seed in 20..22 {
            run(&tagged::<Table, _>(locked(4 << 20)), true, seed);
            run(&tagged::<Table, _>(smp(4 << 20)), true, seed + 10);
        }
    });
    thread.unwrap().join().unwrap();
}
