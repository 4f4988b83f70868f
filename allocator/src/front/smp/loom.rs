//! loom's models of what CPUs share. `.ci/run` has the command.
//!
//! loom sees the atomics and the locked values, but not the bytes of blocks. Where those matter, a
//! cell of loom's stands for them.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::thread::{self, JoinHandle};

use super::{SmpHeap, Totals};
use crate::base::AllocError;
use crate::memory::Block;
use crate::memory::deferred::Deferred;
use crate::platform::{CpuSlot, Cpus, Lock};

const STACK_BYTES: usize = 1 << 17;
const SMALL: Layout = Layout::new::<[u64; 3]>();

loom::thread_local! {
    static CPU: Cell<Option<usize>> = Cell::new(None);
}

/// With no optional method, or with `for_each_slot`.
struct Threads([Mutex<CpuSlot>; 2], bool);

// SAFETY: the slots belong to this value, and each is behind a mutex.
unsafe impl Cpus for Threads {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        let slot = CPU.with(Cell::get).map(|cpu| self.0[cpu].lock().unwrap());
        f(slot.as_deref())
    }

    fn for_each_slot(&self, f: &(dyn Fn(&CpuSlot) + Sync)) {
        let slots = self.0.iter().filter(|_| self.1);
        slots.for_each(|slot| f(&slot.lock().unwrap()));
    }
}

fn threads() -> Threads {
    Threads(Default::default(), false)
}

/// Runs `test` in each order of events that has at most so many preemptions.
fn model(preemptions: Option<usize>, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.max_branches = 100_000;
    // loom's first thread has too small a stack for a heap.
    builder.check(move || {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(test);
        thread.unwrap().join().unwrap();
    });
}

/// loom's threads are coroutines of one real thread, so they can share what is not `Send`.
struct Coroutine<T>(T);

// SAFETY: the value never leaves the real thread.
unsafe impl<T> Send for Coroutine<T> {}

fn spawn<S: 'static, T: Send + 'static>(
    shared: &Rc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let both = Coroutine((Rc::clone(shared), work));
    let thread = thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let whole = both;
            let (shared, work) = whole.0;
            work(&shared)
        });
    thread.unwrap()
}

#[test]
fn the_lock_admits_one_at_a_time_and_shows_each_what_the_last_wrote() {
    model(None, || {
        let lock = Rc::new(Lock::new(0));
        lock.with(&threads(), |_| ());
        let other = spawn(&lock, |lock| lock.with(&threads(), |count| *count += 1));
        lock.with(&threads(), |count| *count += 1);
        other.join().unwrap();
        assert_eq!(lock.try_with(|count| *count), Some(2));
    });
}

#[test]
fn a_try_gets_the_lock_alone_or_leaves_it_with_its_holder() {
    model(Some(3), || {
        let lock = Rc::new(Lock::new(0));
        lock.with(&threads(), |_| ());
        let tries = [(); 2].map(|()| spawn(&lock, |lock| lock.try_with(|count| *count += 1)));
        lock.with(&threads(), |count| *count += 1);
        let successes = tries
            .into_iter()
            .filter_map(|it| it.join().unwrap())
            .count();
        assert_eq!(lock.try_with(|count| *count), Some(1 + successes));
    });
}

#[test]
fn each_deferred_block_is_taken_once_with_what_was_written_to_it() {
    struct Scene {
        stack: Deferred,
        blocks: [Cell<u128>; 2],
        contents: [UnsafeCell<bool>; 2],
    }

    fn take(scene: &Scene) -> Vec<usize> {
        let sizes = scene.stack.take().map(|block| {
            let index = block.size();
            assert_eq!(block.into_raw(), NonNull::from(&scene.blocks[index]).cast());
            // SAFETY: loom fails the test if the write does not come first.
            assert!(scene.contents[index].with(|written| unsafe { *written }));
            index
        });
        sizes.collect()
    }

    model(None, || {
        let scene = Rc::new(Scene {
            stack: Deferred::new(),
            blocks: Default::default(),
            contents: Default::default(),
        });
        assert!(scene.stack.is_empty());
        let pushers = [0, 1].map(|index| {
            // SAFETY: each thread has a block and a cell of its own.
            spawn(&scene, move |scene| unsafe {
                scene.contents[index].with_mut(|written| *written = true);
                let start = NonNull::from(&scene.blocks[index]).cast::<u8>();
                start.as_ptr().expose_provenance();
                let layout = Layout::array::<u8>(index).unwrap();
                scene.stack.push(Block::from_raw(start, layout));
            })
        });
        let mut taken = take(&scene);
        pushers.into_iter().for_each(|it| it.join().unwrap());
        taken.extend(take(&scene));
        taken.sort_unstable();
        assert_eq!(taken, [0, 1]);
    });
}

/// A heap that is large enough for each CPU to have a cache.
struct Machine {
    heap: SmpHeap<Threads>,
    _memory: Vec<u128>,
}

impl Machine {
    fn new(has_drain: bool) -> Rc<Self> {
        let mut memory = Vec::<u128>::with_capacity(16 << 10);
        let heap = SmpHeap::new(Threads(Default::default(), has_drain));
        // SAFETY: the memory is the heap's alone, and lives as long.
        unsafe { heap.add_region(memory.as_mut_ptr().cast(), 256 << 10) }.unwrap();
        // Makes each of loom's values, before there is another thread.
        heap.stats();
        heap.take_caches();
        heap.common
            .with(&heap.cpus, |it| heap.orphans.pop(&mut it.adopted));
        let Totals {
            spares, spare_age, ..
        } = &heap.totals;
        for counter in [&heap.drains, &heap.online, spares, spare_age] {
            counter.load(Relaxed);
        }
        Rc::new(Self {
            heap,
            _memory: memory,
        })
    }

    fn free(&self, block: NonNull<u8>) {
        // SAFETY: the tests free each block once, and all have this layout.
        unsafe { self.heap.dealloc(block.as_ptr(), SMALL) };
    }

    /// Takes both CPUs offline, and then expects to find nothing left.
    fn assert_empty(&self) {
        for cpu in 0..2 {
            CPU.with(|here| here.set(Some(cpu)));
            self.heap.check().unwrap();
            self.heap.cpu_offline();
        }
        assert_eq!(self.heap.stats().live_bytes, 0);
        assert_eq!(self.heap.online.load(Relaxed), 0);
        assert_eq!(self.heap.totals.spent.load(Relaxed), 0);
    }
}

/// Runs the two closures at once, as CPUs 0 and 1, each with a live block.
fn on_two_cpus(work: [fn(&Machine, NonNull<u8>); 2]) {
    on_two_cpus_of(&Machine::new(false), work);
}

fn on_two_cpus_of(machine: &Rc<Machine>, work: [fn(&Machine, NonNull<u8>); 2]) {
    let blocks = [0, 1].map(|cpu| (cpu, machine.heap.allocate(SMALL).unwrap()));
    let cpus = blocks.map(|(cpu, block)| {
        spawn(machine, move |machine| {
            CPU.with(|here| here.set(Some(cpu)));
            work[cpu](machine, block);
        })
    });
    cpus.into_iter().for_each(|it| it.join().unwrap());
    machine.assert_empty();
}

fn churn(machine: &Machine, block: NonNull<u8>) {
    let new = machine.heap.allocate(SMALL).unwrap();
    machine.free(block);
    machine.free(new);
}

#[test]
fn a_cpu_comes_online_while_another_comes_and_goes() {
    model(Some(2), || {
        on_two_cpus([churn, |machine, block| {
            churn(machine, block);
            machine.heap.cpu_offline();
        }]);
    });
}

#[test]
fn a_call_to_drain_loses_no_block_of_a_cpu_that_is_busy() {
    model(Some(1), || {
        on_two_cpus([churn, |machine, block| {
            let too_much = Layout::new::<[u8; 1 << 20]>();
            assert_eq!(machine.heap.allocate(too_much), Err(AllocError::NoRoom));
            machine.free(block);
        }]);
    });
}

#[test]
fn the_nowait_calls_lose_no_block_to_a_cpu_that_is_busy() {
    model(Some(2), || {
        // SAFETY: each block is live, and freed once.
        on_two_cpus([churn, |machine, block| unsafe {
            machine.heap.deallocate_nowait(block, SMALL);
            match machine.heap.allocate_nowait(SMALL) {
                Ok(block) => machine.heap.deallocate_nowait(block, SMALL),
                Err(error) => assert_eq!(error, AllocError::Busy),
            }
        }]);
    });
}

#[test]
fn a_cache_that_is_taken_from_a_busy_cpu_loses_no_block() {
    model(Some(1), || {
        on_two_cpus_of(
            &Machine::new(true),
            [churn, |machine, block| {
                churn(machine, block);
                machine.heap.take_caches();
            }],
        );
    });
}

#[test]
fn a_cpu_that_takes_the_caches_finds_them_free_though_another_took_them_first() {
    fn take(machine: &Machine, block: NonNull<u8>) {
        machine.heap.take_caches();
        assert_eq!(machine.heap.totals.spent.load(Relaxed), 0);
        // SAFETY: the block is live, and freed once. This call makes no new cache.
        unsafe { machine.heap.deallocate_nowait(block, SMALL) };
    }

    model(Some(2), || {
        let machine = Machine::new(true);
        for cpu in [Some(0), Some(1), None] {
            CPU.with(|here| here.set(cpu));
            machine.free(machine.heap.allocate(SMALL).unwrap());
        }
        assert!(machine.heap.totals.spent.load(Relaxed) > 0);
        on_two_cpus_of(&machine, [take; 2]);
    });
}
