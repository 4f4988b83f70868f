//! Some work for the heap, and tests beside it.

use alloc::vec::Vec;

pub fn below(limit: u32) -> Vec<u32> {
    let mut primes = Vec::new();
    for number in 2..limit {
        if primes.iter().all(|prime| number % prime != 0) {
            primes.push(number);
        }
    }
    primes
}

#[cfg(test)]
mod tests {
    use runheap_guest::test;

    #[test]
    fn there_are_25_primes_below_100() {
        assert_eq!(super::below(100).len(), 25);
    }

    #[test]
    #[should_panic(expected = "out of bounds")]
    fn there_is_no_prime_below_2() {
        defmt::info!("the first is {}", super::below(2)[0]);
    }
}
