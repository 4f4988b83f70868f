//! A kernel test that is run again for each allocation that it makes.

use core::alloc::Layout;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use runheap::limits::Failing;
use runheap_guest::harness::TestResult;
use runheap_guest::records::failing::{ARGUMENT, Attempt};
use runheap_guest::{argument, send};

/// Runs `work`, and has the runner boot this test again for each request that it made of `heap`, with
/// that one refused. The test fails if `work` panics or leaks in any of those boots, and the runner
/// says which request was refused, and where it was made.
///
/// `work` returns `()` or a `Result`. An error is what a refusal should lead to, so it fails the test
/// only if nothing was refused. It must free all that it allocates, and make the same requests in each
/// boot. What the test does before and after it is not counted.
pub fn fail_each_allocation<H, R: TestResult>(heap: &Failing<'_, H>, work: impl FnOnce() -> R) {
    /// The requests of this test's earlier calls.
    static EARLIER: AtomicUsize = AtomicUsize::new(0);

    let chosen = argument(ARGUMENT).and_then(|n| n.parse::<usize>().ok());
    let nth = chosen.unwrap_or(0).saturating_sub(EARLIER.load(Relaxed));
    let (blocks, bytes) = (heap.live_blocks(), heap.live_bytes());
    heap.on_refusal(&(report as fn(Layout)));
    heap.fail_nth(nth);
    let result = work();
    let requests = heap.requests();
    heap.fail_nth(0);
    match (1..=requests).contains(&nth) {
        true => drop(result),
        false => result.check(),
    }

    EARLIER.store(EARLIER.load(Relaxed).saturating_add(requests), Relaxed);
    let gain = |now: usize, before| now.wrapping_sub(before).cast_signed() as i64;
    send(&Attempt::Ended {
        requests: requests as u64,
        kept_blocks: gain(heap.live_blocks(), blocks),
        kept_bytes: gain(heap.live_bytes(), bytes),
    });
}

fn report(request: Layout) {
    let mut frames = [0; 24];
    for (frame, call) in frames.iter_mut().zip(crate::backtrace()) {
        *frame = call as u64;
    }
    let bytes = request.size() as u64;
    send(&Attempt::Refused { bytes, frames });
}
