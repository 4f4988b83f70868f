//! Folded stacks, and the flame graph that is drawn from them.

use std::io;

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::calls::Calls;

/// A line for each stack: its functions from the outermost, a space, and its samples.
pub(super) fn folded(calls: &Calls) -> String {
    // The format has no escape for its separator, which Rust has in types such as `[u8; 4]`.
    let names: Vec<_> = (calls.functions.iter())
        .map(|name| name.replace(';', ","))
        .collect();
    let line = |(functions, samples): (Vec<usize>, u64)| {
        let stack: Vec<_> = functions.iter().map(|&at| names[at].as_str()).collect();
        format!("{} {samples}\n", stack.join(";"))
    };
    let mut lines: Vec<_> = calls.by_functions().into_iter().map(line).collect();
    lines.sort();
    lines.concat()
}

/// There must be at least one stack.
pub(super) fn graph(folded: &str, title: &str, subtitle: &str) -> io::Result<Vec<u8>> {
    let mut options = Options::default();
    options.title = title.into();
    options.subtitle = Some(subtitle.into());
    options.deterministic = true;
    // The end of a path says more than its start.
    options.text_truncate_direction = TextTruncateDirection::Left;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, folded.lines(), &mut svg)?;
    Ok(svg)
}
