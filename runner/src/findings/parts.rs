//! What the sections are made of.

use maud::{Markup, Render, html};
use serde::Deserialize;

use crate::base::console::inert;

/// The most characters of one text that are shown.
const LONGEST: usize = 400;

/// Text from a guest, with its control characters spelled out, and of a bounded length.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(crate) struct Text(pub(crate) String);

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(clip(&text))
    }
}

impl Render for Text {
    fn render_to(&self, buffer: &mut String) {
        self.0.render_to(buffer);
    }
}

/// `text` made inert, and without its middle if it is too long.
pub(crate) fn clip(text: &str) -> String {
    let starts = || text.char_indices().map(|(at, _)| at);
    match (starts().nth(LONGEST / 2), starts().nth_back(LONGEST / 2)) {
        (Some(head), Some(tail)) if head < tail => {
            inert(&format!("{}…{}", &text[..head], &text[tail..]))
        }
        _ => inert(text),
    }
}

/// A part of the page, with an entry in its menu.
pub(crate) struct Section {
    pub(crate) id: &'static str,
    pub(crate) title: &'static str,
    pub(crate) body: Markup,
}

impl Section {
    /// A section, unless it would be empty.
    pub(crate) fn new(id: &'static str, title: &'static str, body: Markup) -> Option<Self> {
        (!body.0.is_empty()).then_some(Self { id, title, body })
    }
}

/// A number with commas between its thousands.
pub(crate) fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

pub(crate) fn signed(number: i64) -> String {
    let sign = if number < 0 { "-" } else { "" };
    format!("{sign}{}", count(number.unsigned_abs()))
}

pub(crate) fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// `part` as a percentage of `whole`, up to 100.
pub(crate) fn share(part: u64, whole: u64) -> f64 {
    (part as f64 * 100.0 / whole.max(1) as f64).min(100.0)
}

/// A bar that is full at `most`.
pub(crate) fn bar(class: &str, value: u64, most: u64) -> Markup {
    let width = format!("width:{:.2}%", share(value, most));
    html! { div.bar { @if value > 0 { i class=(class) style=(width) {} } } }
}

/// Figures, each above what it counts.
pub(crate) fn figures(figures: &[(String, &str)]) -> Markup {
    html! {
        div.figures {
            @for (figure, meaning) in figures { div { b { (figure) } span { (meaning) } } }
        }
    }
}

/// The first `most` items, and a note on the rest, which are called `what`.
pub(crate) fn first<'a, T>(items: &'a [T], most: usize, what: &str) -> (&'a [T], Markup) {
    let (shown, rest) = items.split_at(most.min(items.len()));
    let note = html! {
        @if !rest.is_empty() {
            p.note { "The saved run has " (count(rest.len() as u64)) " more " (what) "." }
        }
    };
    (shown, note)
}
