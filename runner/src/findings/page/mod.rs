//! The page around the sections.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::parts::{Section, clip};
use super::saved::Run;

/// The page fetches nothing, whatever is in it.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(crate) fn draw(run: &Run<'_>, sections: &[Section]) -> Markup {
    let kernel = run.kernel.as_ref().map_or("A saved run", |name| &name.0);
    let scenes: Vec<_> = run.scenes.keys().map(|name| clip(name)).collect();

    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (kernel) " · runheap report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { (kernel) }
                    span.verdict.failed[!run.ok] { @if run.ok { "passed" } @else { "failed" } }
                    @if let Some(machine) = &run.machine { span.note { (machine) } }
                    nav { @for it in sections { a href={ "#" (it.id) } { (it.title) } } }
                }
                main {
                    @if let Some(error) = &run.error { pre.error { (error) } }
                    @for section in sections {
                        section id=(section.id) { h2 { (section.title) } (section.body) }
                    }
                    @if sections.is_empty() { p { "This run has nothing to draw." } }
                }
                footer.note {
                    "Drawn by runheap " (env!("CARGO_PKG_VERSION")) "."
                    @if !scenes.is_empty() { " Scenes in the saved run: " (scenes.join(", ")) "." }
                }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}
