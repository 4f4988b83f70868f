//! The host's share of the code in `docs/tags.md`.

use runheap::tags::{ByOwner, Context, Cpu, SavedScope, Tag, Tags};
use runheap_model::tags::{SCOPE, STACK};

struct MyKernel;

// SAFETY: no method unwinds.
unsafe impl Context for MyKernel {
    fn scope_word() -> usize {
        this_cpu().scope.get()
    }

    fn set_scope_word(word: usize) {
        this_cpu().scope.set(word);
    }

    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        without_interrupts(|| f(Cpu::Exclusive(this_cpu().number)))
    }

    fn callers(frames: &mut [usize]) {
        for (frame, call) in frames.iter_mut().zip(backtrace()) {
            *frame = call;
        }
    }
}

static TAGS: Tags<MyKernel, ByOwner<16, 2>> = Tags::new();

fn on_interrupt(handler: fn()) {
    let interrupted = TAGS.switch(SavedScope::NONE);
    handler();
    TAGS.switch(interrupted);
}

fn on_task_switch(last: &mut Task, next: &mut Task) {
    last.scope = TAGS.switch(core::mem::take(&mut next.scope));
}

#[derive(Default)]
struct Task {
    scope: SavedScope,
}

struct PerCpu {
    scope: &'static std::thread::LocalKey<std::cell::Cell<usize>>,
    number: usize,
}

fn this_cpu() -> PerCpu {
    PerCpu {
        scope: &SCOPE,
        number: 0,
    }
}

fn without_interrupts<T>(f: impl FnOnce() -> T) -> T {
    f()
}

fn backtrace() -> impl Iterator<Item = usize> {
    STACK.get().iter().copied()
}

fn current() -> String {
    TAGS.current().unwrap().to_string()
}

#[test]
fn the_manuals_scopes_nest_and_stay_out_of_handlers_and_other_tasks() {
    let _task = TAGS.enter(Tag::new().task(7, "sshd"));
    let _driver = TAGS.enter(Tag::new().origin("net").device("eth0"));
    let _data = TAGS.enter(Tag::new().kind("packet"));
    on_interrupt(|| assert_eq!(current(), "system"));

    let [mut first, mut second] = [Task::default(), Task::default()];
    on_task_switch(&mut first, &mut second);
    assert_eq!(current(), "system");
    on_task_switch(&mut second, &mut first);
    assert_eq!(current(), "net/packet, task 7 (sshd), device eth0");
}

#[test]
fn a_holding_has_the_size_that_the_manual_gives() {
    let bytes = if usize::BITS == 64 { 192 } else { 120 };
    assert_eq!(size_of::<runheap::tags::Holding>(), bytes);
}
