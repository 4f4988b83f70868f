//! The soak on `HostedHeap`. Its one argument is how many blocks to allocate or free.

#[cfg(unix)]
fn main() {
    use runheap_arch::hosted::HostedHeap;
    use runheap_soak::{Table, Trend};

    const THREADS: u64 = 4;

    #[global_allocator]
    static HEAP: HostedHeap = HostedHeap::new();

    let wanted = std::env::args().nth(1).and_then(|word| word.parse().ok());
    let wanted: u64 = wanted.expect("the argument is a number of operations");
    let (table, mut trend) = (&Table::new(1 << 16), Trend::default());
    let (mut cycles, mut operations) = (0, 0);
    while operations < wanted {
        // Each cycle has new threads, so caches are made and given back all the time.
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                scope.spawn(move || table.cycle(cycles * THREADS + thread, 50_000));
            }
        });
        HEAP.decay();
        HEAP.check().unwrap();
        let stats = HEAP.stats();
        trend.sample(&stats);
        cycles += 1;
        operations = stats.allocations + stats.deallocations;
    }
    let levels = trend.levels().expect("the run was too short to judge");
    println!("{operations} operations in {cycles} cycles on {THREADS} threads; {levels}");
    // Chunks come in steps of 256 MiB here, so their total follows the threads, not the blocks.
    assert!(levels.pages_are_flat(), "fragmentation crept");
}

#[cfg(not(unix))]
fn main() {
    eprintln!("HostedHeap needs Unix, so this half of the soak is left out");
}
