//! What a failed trial reports.

use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;

use fastrand::Rng;
use runheap::{Contents, Heap, PageAdvice, Refused};
use runheap_model::{KIB, Mix, Model, Platform, Region, Temper, trial};

/// Says that every page comes back zero, though none does.
struct Liar(Platform);

// SAFETY: the lie is about contents alone. Every byte of a region is initialised, and the model only
// compares those of a zeroed block.
unsafe impl PageAdvice for Liar {
    fn page_size(&self) -> usize {
        self.0.page_size()
    }

    unsafe fn make_volatile(&self, bytes: NonNull<[u8]>) -> Result<(), Refused> {
        // SAFETY: the caller's promise.
        unsafe { self.0.make_volatile(bytes) }
    }

    unsafe fn make_non_volatile(&self, bytes: NonNull<[u8]>) -> Result<Contents, Refused> {
        // SAFETY: the caller's promise.
        unsafe { self.0.make_non_volatile(bytes) }.map(|_| Contents::Zero)
    }
}

fn message_of(run: impl FnOnce(&mut Rng)) -> String {
    let run = AssertUnwindSafe(|| run(&mut Rng::with_seed(0)));
    *panic::catch_unwind(run).unwrap_err().downcast().unwrap()
}

#[test]
fn a_long_run_that_fails_is_shrunk_to_a_few_steps() {
    // A checked heap writes every zero itself, so the lie would do no harm.
    if runheap::CHECKED {
        return;
    }
    let build = |_: &mut Rng| {
        let temper = Temper {
            protect: true,
            ..Temper::default()
        };
        let platform = Platform::new(4 * KIB, temper, 0);
        Model::new(Heap::with_advice(Liar(platform.clone())), Some(platform))
            .with_init(Region::new(0, 512 * KIB, 0))
    };
    let message = message_of(|rng| {
        trial(rng, build, |model, rng| {
            model.run(rng, Mix::up_to(64), 500);
            model.run(rng, Mix::up_to(64 * KIB).allocating(45), 5000);
        });
    });
    let (why, report) = message.split_once("\nshrunk from ").expect(&message);
    let taken: usize = report.split(' ').next().unwrap().parse().unwrap();
    assert!(why.contains("is not zero"), "{message}");
    assert!(taken > 500 && report.lines().count() <= 8, "{message}");
}

#[test]
fn a_tests_own_assertion_keeps_its_message() {
    let message = message_of(|rng| {
        let build = |_: &mut Rng| Model::plain(0, 4 * KIB, 0);
        trial(rng, build, |model, rng| {
            model.run(rng, Mix::up_to(64), 20);
            panic!("{} bytes are too few", model.stats().total_bytes);
        });
    });
    assert_eq!(message, "4096 bytes are too few");
}
