//! A kernel written for linked_list_allocator, with the 100 KiB heap that tutorials start from.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{boxed::Box, collections::BTreeMap, format, rc::Rc, vec, vec::Vec};
use core::hint::black_box;

use foreign::println;
use linked_list_allocator::LockedHeap;

const HEAP_START: usize = 0x40_0000;
const HEAP_SIZE: usize = 100 * 1024;

#[global_allocator]
static ALLOCATOR: LockedHeap = LockedHeap::empty();

#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    // SAFETY: this RAM is mapped, and nothing else uses it.
    unsafe { ALLOCATOR.lock().init(HEAP_START as *mut u8, HEAP_SIZE) };

    let long_lived = Box::new(1);
    for number in 0..HEAP_SIZE {
        assert_eq!(*black_box(Box::new(number)), number);
    }
    let mut numbers = Vec::new();
    (0..1000_u64).for_each(|number| numbers.push(number));
    println!("the sum is {}", numbers.iter().sum::<u64>());
    let names: BTreeMap<_, _> = (0..300)
        .map(|n| (n, Rc::new(format!("task {n}"))))
        .collect();
    println!("the last is {}", names[&299]);
    assert_eq!(*long_lived, 1);
    drop((long_lived, numbers, names));

    drop(black_box(vec![7_u8; 90 * 1024]));
    assert!(Vec::<u8>::new().try_reserve(HEAP_SIZE + 1).is_err());

    // SAFETY: the RAM after the heap is mapped and unused too.
    unsafe { ALLOCATOR.lock().extend(HEAP_SIZE) };
    drop(black_box(vec![7_u8; 150 * 1024]));

    let heap = ALLOCATOR.lock();
    println!("{:p} to {:p}", heap.bottom(), heap.top());
    println!(
        "{} used, {} free of {}",
        heap.used(),
        heap.free(),
        heap.size()
    );
    println!("on {}", core::any::type_name::<LockedHeap>());
    foreign::exit(0x10)
}
