//! Tests that are meant to fail, among others that must pass all the same.

#![no_std]
#![no_main]

use runheap_guest::test;

runheap_arch::entry!(main);

fn main(_: runheap_arch::Boot) {
    runheap_guest::run_tests()
}

#[test]
fn passes() {
    defmt::info!("a passing test's log");
}

#[test]
#[should_panic(expected = "the right words")]
fn passes_by_panicking() {
    panic!("with the right words in it");
}

#[test]
#[ignore = "it fails"]
fn ignored() {
    panic!("the ignored test ran");
}

/// This kernel allocates nothing, but other kernels in the package make cargo link `alloc`.
#[global_allocator]
static UNUSED: runheap::LockedHeap = runheap::LockedHeap::empty();

mod fails {
    use runheap_guest::test;
    use runheap_test_kernels::mishaps;

    #[test]
    fn by_panicking() {
        defmt::warn!("a failing test's log");
        assert_eq!(1 + 1, 3, "\x1b[31mred");
    }

    #[test]
    fn by_returning_an_error() -> Result<(), &'static str> {
        Err("no luck")
    }

    #[test]
    fn by_faulting() {
        mishaps::write_to(0);
    }

    #[test]
    #[timeout(2)]
    fn by_hanging() {
        mishaps::hang();
    }

    #[test]
    fn by_triple_faulting() {
        mishaps::triple_fault();
    }

    #[test]
    #[should_panic]
    fn by_not_panicking() {}

    #[test]
    #[should_panic = "the right words"]
    fn by_panicking_otherwise() {
        panic!("other words");
    }

    #[test]
    #[should_panic]
    fn by_faulting_instead_of_panicking() {
        mishaps::overflow_stack();
    }
}
