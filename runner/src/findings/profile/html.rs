//! The flame graph. It is drawn here, not by inferno, so as to follow the page's colours and to set
//! the allocator's frames apart.

use std::iter;

use anyhow::{Result, ensure};
use maud::{Markup, html};
use serde::Deserialize;

use super::KEY;
use crate::findings::parts::{Section, Text, bar, count, first, share, sum};
use crate::findings::saved::Run;

const MAX_PROFILES: usize = 10;
const MAX_WARNINGS: usize = 10;
const MAX_DEPTH: usize = 200;
/// When a graph would have more frames than this, its narrowest go.
const MAX_FRAMES: usize = 5000;

#[derive(Deserialize)]
struct Profile {
    source: Text,
    event: Option<Text>,
    hertz: Option<u64>,
    emulated: bool,
    #[serde(default)]
    warnings: Vec<Text>,
    top: Vec<Share>,
    functions: Vec<Text>,
    stacks: Vec<Stack>,
}

#[derive(Deserialize)]
struct Share {
    function: Text,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
}

#[derive(Deserialize)]
struct Stack {
    /// Indices into `functions`, outermost first.
    frames: Vec<usize>,
    samples: u64,
}

/// A box in the graph, placed in samples.
#[derive(Debug, PartialEq)]
struct Frame {
    function: usize,
    depth: usize,
    left: u64,
    samples: u64,
}

pub(crate) fn section(run: &Run<'_>) -> Result<Option<Section>> {
    let mut names: Vec<_> = run.scenes.keys().collect();
    names.retain(|name| name.split('-').next() == Some(KEY));
    names.sort_by_key(|name| name.len());
    let (names, more) = first(&names, MAX_PROFILES, "profiles");

    let mut profiles = Vec::new();
    for name in names {
        profiles.extend(run.scene(name)?.map(draw).transpose()?);
    }
    let body = html! { @for profile in profiles { (profile) } (more) };
    Ok(Section::new("profile", "Flame graph", body))
}

fn draw(mut profile: Profile) -> Result<Markup> {
    let mut indices = profile.stacks.iter().flat_map(|stack| &stack.frames);
    ensure!(
        indices.all(|&index| index < profile.functions.len()),
        "a stack in its profile has a frame that is not in `functions`"
    );
    let total = sum(profile.stacks.iter().map(|stack| stack.samples));
    let shared = cut_trunk(&mut profile.stacks);
    let frames = lay_out(&mut profile.stacks);
    let rows = frames
        .iter()
        .map(|frame| frame.depth + 1)
        .max()
        .unwrap_or(0);
    let (top, _) = first(&profile.top, 15, "functions");
    let percent = |samples| format!("{:.1}%", share(samples, total));

    Ok(html! {
        p.note {
            (count(total)) " samples from "
            @match (&profile.event, profile.hertz) {
                (Some(event), _) => { "the PMU, counting " (event) }
                (_, Some(hertz)) if profile.source.0 == "monitor" => {
                    "QEMU's monitor at " (count(hertz)) " Hz"
                }
                (_, Some(hertz)) => { "a timer at " (count(hertz)) " Hz" }
                _ => (profile.source),
            }
            @if profile.emulated { ", on an emulated CPU" }
            ". Callers are above what they call. Click a frame to zoom, and the top one to go back."
        }
        @for warning in profile.warnings.iter().take(MAX_WARNINGS) {
            p.note { "Warning: " (warning) "." }
        }
        @if total > 0 { div.card {
            ul.legend {
                li { i.heap {} "runheap" } li { i.std {} "core and alloc" } li { i.own {} "other" }
            }
            div.scroll { div.flame style={ "--rows:" (rows + 1) } {
                div.std style="--x:0;--w:100;--y:0" {
                    "all" @if shared > 0 { ", below " (shared) " callers that every sample shares" }
                }
                @for frame in &frames {
                    @let name = &profile.functions[frame.function].0;
                    @let (x, w) = (share(frame.left, total), share(frame.samples, total));
                    div class=(family(name))
                        style=(format!("--x:{x:.4};--w:{w:.4};--y:{}", frame.depth + 1))
                        title={ (name) "\n" (count(frame.samples)) " samples, " (percent(frame.samples)) }
                    { (brief(name)) }
                }
            } }
            table {
                tr { th { "function" } th.held {} th.n { "self" } th.n { "total" } }
                @for row in top {
                    tr {
                        td.name { code { (row.function) } }
                        td { (bar("b", row.own, top[0].own)) }
                        td.n { (percent(row.own)) }
                        td.n { (percent(row.total)) }
                    }
                }
            }
        } }
    })
}

/// Takes away the callers that every stack starts with, but for the last, and counts them. A
/// kernel's way from its entry point would fill the first screen.
fn cut_trunk(stacks: &mut [Stack]) -> usize {
    let trunk = stacks.first().map_or(&[][..], |stack| &stack.frames);
    let shared = |stack: &Stack| {
        iter::zip(trunk, &stack.frames)
            .take_while(|(a, b)| a == b)
            .count()
    };
    let len = stacks
        .iter()
        .map(shared)
        .min()
        .unwrap_or(0)
        .saturating_sub(1);
    for stack in stacks {
        stack.frames.drain(..len);
    }
    len
}

fn lay_out(stacks: &mut [Stack]) -> Vec<Frame> {
    stacks.sort_by(|a, b| a.frames.cmp(&b.frames));
    let mut frames = Vec::new();
    // In a row, no more frames than the limit can have this many samples each.
    let least = sum(stacks.iter().map(|stack| stack.samples)).div_ceil(MAX_FRAMES as u64);
    add_callees(stacks, 0, 0, least.max(1), &mut frames);
    frames.sort_by_key(|frame| (u64::MAX - frame.samples, frame.depth));
    frames.truncate(MAX_FRAMES);
    frames
}

/// Adds the frames from `depth` down of sorted `stacks`, which agree above it.
fn add_callees(stacks: &[Stack], depth: usize, mut left: u64, least: u64, frames: &mut Vec<Frame>) {
    for alike in stacks.chunk_by(|a, b| a.frames.get(depth) == b.frames.get(depth)) {
        let samples = sum(alike.iter().map(|stack| stack.samples));
        let Some(end) = left.checked_add(samples) else {
            return;
        };
        let function = alike[0].frames.get(depth);
        if let Some(&function) = function.filter(|_| samples >= least && depth < MAX_DEPTH) {
            frames.push(Frame {
                function,
                depth,
                left,
                samples,
            });
            add_callees(alike, depth + 1, left, least, frames);
        }
        left = end;
    }
}

/// The class that colours a function, by the crate that its path starts with.
fn family(name: &str) -> &'static str {
    match name.trim_start_matches(['<', '&']).split("::").next() {
        Some("runheap") => "heap",
        Some("core" | "alloc") => "std",
        _ => "own",
    }
}

/// The last two parts of a path, with no generic arguments, since boxes are narrow.
fn brief(name: &str) -> String {
    // `<Type as Trait>::method` goes by its type.
    let qualified = name.strip_prefix('<').and_then(|rest| {
        let (owner, method) = rest
            .rsplit_once(">::")
            .filter(|(_, it)| !it.starts_with('<'))?;
        Some(format!("{}::{method}", owner.split(['<', ' ']).next()?))
    });
    let mut depth = 0_usize;
    let mut plain = qualified.unwrap_or_else(|| name.into());
    plain.retain(|character| {
        let was = depth;
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was + depth == 0
    });
    let parts: Vec<_> = plain.split("::").filter(|part| !part.is_empty()).collect();
    match parts.len() {
        0 => name.into(),
        len => parts[len.saturating_sub(2)..].join("::"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_share_the_frames_that_they_start_with() {
        let mut stacks = [(vec![0, 2], 3), (vec![1], 4), (vec![0], 1), (vec![0, 1], 2)]
            .map(|(frames, samples)| Stack { frames, samples });
        let frames = lay_out(&mut stacks).into_iter();
        let frames: Vec<_> = frames
            .map(|it| (it.function, it.depth, it.left, it.samples))
            .collect();
        assert_eq!(
            frames,
            [(0, 0, 0, 6), (1, 0, 6, 4), (2, 1, 3, 3), (1, 1, 1, 2)]
        );
    }

    #[test]
    fn of_the_callers_that_all_stacks_share_only_the_last_stays() {
        let mut stacks =
            [vec![0, 1, 2, 3], vec![0, 1, 2]].map(|frames| Stack { frames, samples: 1 });
        assert_eq!(cut_trunk(&mut stacks), 2);
        assert_eq!(stacks.map(|stack| stack.frames), [vec![2, 3], vec![2]]);
    }

    #[test]
    fn a_frame_goes_by_the_end_of_its_path() {
        for (name, label) in [
            ("main", "main"),
            ("alloc::vec::Vec<T,A>::push", "Vec::push"),
            ("<a::Map<K,V> as core::ops::Drop>::drop", "Map::drop"),
            ("core::ptr::drop_in_place::<a::B<C>>", "ptr::drop_in_place"),
            ("<script>", "<script>"),
        ] {
            assert_eq!(brief(name), label);
        }
    }
}
