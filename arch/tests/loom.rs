//! loom's models of how one CPU or thread reaches another's cache. `.ci/run` has the command.
#![cfg(loom)]

#[path = "../src/hosted/gate.rs"]
mod gate;
#[path = "../src/boards/smp/mailbox.rs"]
mod mailbox;

use std::cell::Cell;
use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::UnsafeCell;
use loom::sync::atomic::fence;
use loom::thread;

use self::gate::Gate;
use self::mailbox::{Mailbox, deliver};

/// A count that loom watches: it fails the test if two uses are not ordered.
#[derive(Default)]
struct Watched(UnsafeCell<usize>);

// SAFETY: loom's threads are coroutines of one real thread.
unsafe impl Sync for Watched {}

impl Watched {
    fn add(&self, more: usize) -> usize {
        // SAFETY: loom stops the test at a use that races.
        self.0.with_mut(|count| unsafe {
            *count += more;
            *count
        })
    }
}

#[test]
fn a_gate_admits_its_owner_or_its_visitor_and_shows_each_what_the_other_wrote() {
    loom::model(|| {
        let scene = Arc::new((Gate::default(), Watched::default()));
        let (gate, slot) = &*scene;
        let theirs = Arc::clone(&scene);
        let owner = thread::spawn(move || {
            let (gate, slot) = &*theirs;
            let entries = (0..2).filter(|_| gate.enter());
            entries.map(|_| (slot.add(1), gate.leave())).count()
        });
        gate.claim();
        fence(SeqCst);
        let has_won = gate.is_claimed() && !gate.is_inside();
        has_won.then(|| slot.add(1));
        gate.unclaim();
        let entries = owner.join().unwrap();
        assert_eq!(slot.add(0), entries + usize::from(has_won));
        assert!(gate.enter());
    });
}

/// Offers `work`, and gives up after so many `turns` of waiting.
fn offer(mailbox: &Mailbox, turns: usize, work: &(dyn Fn() + Sync)) {
    let left = Cell::new(turns);
    let relax = || {
        thread::yield_now();
        left.replace(left.get().saturating_sub(1)) > 0
    };
    deliver(work, iter::once((mailbox, || ())), || (), relax);
}

fn open_mailbox() -> Arc<Mailbox> {
    let mailbox = Arc::new(Mailbox::default());
    mailbox.open();
    mailbox
}

#[test]
fn a_letter_is_run_to_its_end_before_its_sender_returns_or_never() {
    loom::model(|| {
        let (mailbox, runs) = (open_mailbox(), Watched::default());
        let theirs = Arc::clone(&mailbox);
        let owner = thread::spawn(move || (0..2).for_each(|_| theirs.serve()));
        offer(&mailbox, 1, &|| _ = runs.add(1));
        let on_return = runs.add(0);
        owner.join().unwrap();
        mailbox.serve();
        assert!(on_return <= 1 && runs.add(0) == on_return);
        assert!(mailbox.try_close() && !mailbox.is_open());
    });
}

#[test]
fn a_sender_withdraws_no_letter_but_its_own() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(|| {
        let mailbox = open_mailbox();
        let senders = [0, 1].map(|turns| {
            let mailbox = Arc::clone(&mailbox);
            thread::spawn(move || {
                let runs = Watched::default();
                offer(&mailbox, turns, &|| _ = runs.add(1));
                assert!(runs.add(0) <= 1);
            })
        });
        mailbox.serve();
        senders.into_iter().for_each(|it| it.join().unwrap());
        mailbox.serve();
        assert!(!mailbox.has_letter());
    });
}

#[test]
fn nobody_waits_twice_for_an_owner_that_does_not_look() {
    loom::model(|| {
        let mailbox = open_mailbox();
        offer(&mailbox, 1, &|| unreachable!());
        let once = iter::once((&*mailbox, || unreachable!()));
        deliver(&|| unreachable!(), once, || (), || unreachable!());
        mailbox.serve();
        let runs = Watched::default();
        let once = iter::once((&*mailbox, || mailbox.serve()));
        deliver(&|| _ = runs.add(1), once, || (), || unreachable!());
        assert_eq!(runs.add(0), 1);
    });
}
