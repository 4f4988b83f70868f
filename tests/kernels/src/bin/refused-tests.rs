//! Tests that have each of their allocations refused in turn. Those in `fails` are meant to.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::collections::TryReserveError;
use alloc::vec::Vec;

use runheap::limits::Failing;
use runheap_arch::fail_each_allocation;
use runheap_guest::test;

runheap::static_heap!(static INNER: [u8; 4096]);

#[global_allocator]
static HEAP: Failing<runheap::StaticHeap<4096>> = Failing::new(&INNER);

runheap_arch::entry!(main);

fn main(_: runheap_arch::Boot) {
    runheap_guest::run_tests()
}

#[inline(never)]
fn packet(bytes: usize) -> Result<Vec<u8>, TryReserveError> {
    let mut packet = Vec::new();
    packet.try_reserve_exact(bytes)?;
    Ok(core::hint::black_box(packet))
}

#[test]
fn a_request_and_its_reply_survive_any_refusal() {
    fail_each_allocation(&HEAP, || {
        let (_request, _reply) = (packet(100)?, packet(200)?);
        Ok::<_, TryReserveError>(())
    });
}

mod fails {
    use core::hint::black_box;
    use core::mem::ManuallyDrop;

    use runheap_guest::test;

    use super::*;

    #[test]
    fn by_panicking() {
        let _set_up = packet(10);
        fail_each_allocation(&HEAP, || drop(packet(20)));
        fail_each_allocation(&HEAP, || {
            let _header = packet(30);
            black_box(Vec::<u8>::with_capacity(40));
        });
    }

    #[test]
    fn by_leaking() {
        fail_each_allocation(&HEAP, || {
            let header = ManuallyDrop::new(packet(50)?);
            let _body = packet(60)?;
            drop(ManuallyDrop::into_inner(header));
            Ok::<_, TryReserveError>(())
        });
    }

    #[test]
    fn with_nothing_refused() {
        fail_each_allocation(&HEAP, || packet(1 << 20).map(drop));
    }
}
