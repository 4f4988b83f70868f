//! The kernel's half of the test framework.
//!
//! `#[test]` puts a [`Test`] in the linker section `runheap_tests`. The runner boots the kernel
//! once for the list, and once more for each test, so no test can spoil another. It judges panics
//! and deadlines from outside.

use core::fmt::Debug;
use core::{hint, ptr, slice};

use crate::marks;
use crate::platform::argument;
use crate::records::{Control, TEST_ARGUMENT, TestInfo};
use crate::sender::{exit, send};

/// One entry of the section.
pub struct Test {
    /// What its attributes say.
    pub info: TestInfo<'static>,
    /// Returns if the test passed.
    pub run: fn(),
}

/// What a test may return.
pub trait TestResult {
    /// Returns only if this is a success.
    fn check(self);
}

impl TestResult for () {
    fn check(self) {}
}

impl<E: Debug> TestResult for Result<(), E> {
    fn check(self) {
        if let Err(error) = self {
            crate::report_fault(format_args!("the test returned an error: {error:?}"), []);
        }
    }
}

/// Hands the kernel over to the runner, which lists and runs its [`test`](macro@crate::test)s.
///
/// Call it once the kernel has set up what its tests need.
pub fn run_tests() -> ! {
    marks::leave(marks::TESTS);
    let Some(index) = argument(TEST_ARGUMENT) else {
        send(&Control::TestCount(tests().len() as u32));
        for test in tests() {
            send(&Control::Test(test.info));
        }
        exit(true)
    };
    let test = index.parse().ok().and_then(|at: usize| tests().get(at));
    let test = test.expect("the runner asks only for tests that were listed");
    send(&Control::TestStarted);
    (test.run)();
    exit(true)
}

fn tests() -> &'static [Test] {
    let (start, stop) = section();
    let len = (stop - start) / size_of::<Test>();
    // SAFETY: the linker puts those two addresses around the section, which holds nothing but
    // immutable `Test`s. They need no padding, since a type's size is a multiple of its alignment.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), len) }
}

#[cfg(not(target_os = "uefi"))]
fn section() -> (usize, usize) {
    /// Makes the section exist in a kernel that has no tests yet.
    #[unsafe(link_section = "runheap_tests")]
    static NONE: [Test; 0] = [];
    hint::black_box(&NONE);

    unsafe extern "Rust" {
        static __start_runheap_tests: [Test; 0];
        static __stop_runheap_tests: [Test; 0];
    }
    let (start, stop) = (
        &raw const __start_runheap_tests,
        &raw const __stop_runheap_tests,
    );
    (start.addr(), stop.addr())
}

/// COFF has no symbols for a section's ends, but its linker sorts the parts by what follows a `$`.
#[cfg(target_os = "uefi")]
fn section() -> (usize, usize) {
    #[unsafe(link_section = ".rdata$runheap_tests_a")]
    static START: [Test; 0] = [];
    #[unsafe(link_section = ".rdata$runheap_tests_z")]
    static STOP: [Test; 0] = [];
    hint::black_box((START.as_ptr().addr(), STOP.as_ptr().addr()))
}
