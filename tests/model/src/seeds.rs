//! Seeded runs of a test.

use fastrand::Rng;

/// Runs `case` on each of `count` seeds, and names the seed that fails.
///
/// `RUNHEAP_SEED=n` runs that seed alone, and `RUNHEAP_SOAK=n` runs `n` times as many.
pub fn for_seeds(count: u64, case: impl Fn(&mut Rng)) {
    struct Report(u64);
    impl Drop for Report {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("to repeat this, set RUNHEAP_SEED={}", self.0);
            }
        }
    }
    let setting = |name| {
        let value = std::env::var(name).ok()?;
        Some(
            value
                .parse::<u64>()
                .unwrap_or_else(|_| panic!("{name} must be a number")),
        )
    };
    let seeds = match setting("RUNHEAP_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..count * setting("RUNHEAP_SOAK").unwrap_or(1),
    };
    for seed in seeds {
        let _report = Report(seed);
        case(&mut Rng::with_seed(seed).fork());
    }
}
