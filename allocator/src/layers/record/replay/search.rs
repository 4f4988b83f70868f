//! Which sizes of heap to try.
//!
//! A heap that is a little larger places its blocks otherwise, and may fail where the smaller one did
//! not. So bisecting would miss both the smallest size and the last one that fails.
#![forbid(unsafe_code)]

/// What [`search`] has found, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Each size that was tried is a multiple of this.
    pub step: u64,
    /// The least multiple that fits.
    pub smallest: u64,
    /// This fits, and so does every larger size that was tried.
    pub safe: u64,
    /// The largest of those.
    pub largest_tried: u64,
    /// How many replays there were.
    pub replays: u64,
}

/// A step is between a 512th and a 1,024th of the answer, unless it is the least there is.
const STEPS: u64 = 512;

/// Tries sizes from above `floor`, which is too small, up to `most`. `None` if none fits.
///
/// Every step is tried until an eighth more has fitted without a break. From there, sizes rise by a
/// 32nd, up to three times the smallest. One that fails starts the single steps again.
pub fn search(
    floor: u64,
    granule: u64,
    most: u64,
    mut fits: impl FnMut(u64) -> bool,
) -> Option<Sizes> {
    let mut replays = 0;
    let mut fits = |size| {
        replays += 1;
        fits(size)
    };
    let step_at = |size: u64| 1 << (size / STEPS).max(granule).max(1).ilog2();
    let mut enough = floor;
    loop {
        let next = enough.saturating_add((enough / 8).max(64));
        let next = next.checked_next_multiple_of(step_at(next))?;
        enough = Some(next).filter(|&next| next <= most)?;
        if fits(enough) {
            break;
        }
    }

    let step: u64 = step_at(enough);
    let mut size = floor - floor % step + step;
    let (mut smallest, mut safe, mut largest_tried) = (None, None, 0);
    while size <= most {
        match fits(size) {
            true => (_, _) = (smallest.get_or_insert(size), safe.get_or_insert(size)),
            false => safe = None,
        }
        largest_tried = size;
        let stride = match smallest.zip(safe) {
            Some((_, safe)) if size - safe < (safe / 8).max(16 * step) => step,
            Some((smallest, _)) if size / 3 >= smallest => break,
            Some(_) => (size / 32).next_multiple_of(step),
            None => step,
        };
        size = size.checked_add(stride)?;
    }
    Some(Sizes {
        step,
        smallest: smallest?,
        safe: safe?,
        largest_tried,
        replays,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_fits_below_others_that_fail_is_the_smallest_and_is_not_safe() {
        let fits = |size| matches!(size, 1008 | 1104..1200 | 1240..1900 | 2100..);
        let sizes = search(1000, 8, 1 << 20, fits).unwrap();
        assert_eq!((sizes.step, sizes.smallest, sizes.safe), (8, 1008, 2104));
        assert!(sizes.largest_tried >= 3 * 1008);
    }

    #[test]
    fn the_replays_are_few_however_far_the_answer_is_from_the_floor() {
        for least in [100, 12_345, 1 << 20, 3 << 30] {
            let sizes = search(1, 16, 1 << 34, |size| size >= least).unwrap();
            assert_eq!(sizes.smallest, least.next_multiple_of(sizes.step));
            assert!(sizes.step <= (least / 400).max(16) && sizes.replays < 1400);
        }
        assert_eq!(search(1, 16, 1 << 20, |_| false), None);
    }
}
