//! Bytes to fill memory with, that can be recognised later. None is zero.

use std::sync::LazyLock;

/// A prime, so that a copy that lands a few granules or pages off does not match.
const PERIOD: usize = 16_381;

/// Two periods, so that one can be read from any phase.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    let period: Vec<u8> = (0..PERIOD).map(|_| rng.u8(1..)).collect();
    period.repeat(2)
});

/// Writes `len` bytes of the noise that begins at `phase`.
///
/// # Safety
/// The bytes must be valid to write.
pub unsafe fn fill(start: *mut u8, len: usize, phase: usize) {
    let noise = NOISE[phase % PERIOD..].as_ptr();
    for done in (0..len).step_by(PERIOD) {
        // SAFETY: the caller's promise, and a period can be read from any phase.
        unsafe { noise.copy_to_nonoverlapping(start.add(done), PERIOD.min(len - done)) };
    }
}

/// Whether the bytes are as [`fill`] left them.
///
/// # Safety
/// They must be initialised, and valid to read.
pub unsafe fn matches(start: *const u8, len: usize, phase: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { repeats(start, len, &NOISE[phase % PERIOD..][..PERIOD]) }
}

/// Whether the bytes are all zero.
///
/// # Safety
/// As for [`matches()`].
pub unsafe fn is_zero(start: *const u8, len: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { repeats(start, len, &[0; 4096]) }
}

unsafe fn repeats(start: *const u8, len: usize, pattern: &[u8]) -> bool {
    // SAFETY: the promise of the callers' callers.
    let bytes = unsafe { std::slice::from_raw_parts(start, len) };
    bytes
        .chunks(pattern.len())
        .all(|part| part == &pattern[..part.len()])
}
