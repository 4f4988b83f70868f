//! Sizes and times, as the terminal and the report write them.

/// A size in the largest unit that it fills, once it is rounded.
pub(crate) fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    let in_unit = |shift: u32| bytes as f64 / (1_u64 << shift) as f64;
    // From here up, the next smaller unit would show 1024.0.
    match units
        .into_iter()
        .find(|&(shift, _)| in_unit(shift - 10) >= 1023.95)
    {
        Some((shift, unit)) if bytes.trailing_zeros() >= shift => {
            format!("{} {unit}", bytes >> shift)
        }
        Some((shift, unit)) => format!("{:.1} {unit}", in_unit(shift)),
        None => format!("{bytes} B"),
    }
}

/// A size for the head of a narrow column, such as `16K`.
pub(crate) fn short_size(bytes: u64) -> String {
    size(bytes).trim_end_matches(['i', 'B']).replace(' ', "")
}

/// A time in a column whose rows are compared.
pub(crate) fn millis(nanos: u64) -> String {
    format!("{:.1} ms", nanos as f64 / 1e6)
}

/// A time in the largest unit that it fills.
pub(crate) fn duration(nanos: f64) -> String {
    let units = [(60e9, "min"), (1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let unit = units.into_iter().find(|(length, _)| nanos >= *length);
    let (length, unit) = unit.unwrap_or((1.0, if nanos == 0.0 { "s" } else { "ns" }));
    format!("{} {unit}", (nanos / length * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_a_decimal_only_when_they_are_not_exact() {
        assert_eq!([0, 1536, 64 << 20].map(size), ["0 B", "1.5 KiB", "64 MiB"]);
        assert_eq!([512, 16 << 10].map(short_size), ["512", "16K"]);
    }

    #[test]
    fn no_size_is_rounded_up_to_1024_of_a_unit() {
        let sizes = [1023, (1 << 20) - 100, (1 << 20) - 32].map(size);
        assert_eq!(sizes, ["1023 B", "1023.9 KiB", "1.0 MiB"]);
    }
}
