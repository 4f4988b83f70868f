//! The rounding functions that `linked_list_allocator` exports.
#![forbid(unsafe_code)]

/// Rounds `size` down to a multiple of `align`. An `align` of zero leaves it as it is.
///
/// # Panics
/// If `align` is neither zero nor a power of two.
pub fn align_down_size(size: usize, align: usize) -> usize {
    assert!(
        align == 0 || align.is_power_of_two(),
        "`align` must be a power of two"
    );
    size & !align.saturating_sub(1)
}

/// Rounds `size` up to a multiple of `align`.
///
/// # Panics
/// As [`align_down_size`] does.
pub fn align_up_size(size: usize, align: usize) -> usize {
    align_down_size(size + align.saturating_sub(1), align)
}

/// Rounds `addr` up to a multiple of `align`, and keeps its provenance.
///
/// # Panics
/// If `align` is not a power of two.
pub fn align_up(addr: *mut u8, align: usize) -> *mut u8 {
    assert!(align.is_power_of_two(), "`align` must be a power of two");
    addr.wrapping_add(super::gap_to(addr.addr(), align))
}
