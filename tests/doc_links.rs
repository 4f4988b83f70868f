//! Each link in the README and the manual leads to a file, and to a heading if it names one.
//! The README's index has every page, and those that a newcomer reads stay short.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use runheap_tests::workspace;

/// What GitHub reads, as far as the manual uses it.
const SYNTAX: Options = Options::ENABLE_TABLES;

/// The anchors that GitHub gives a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for event in Parser::new_ext(text, SYNTAX) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(more) | Event::Code(more) => words += &more,
            Event::End(TagEnd::Heading(_)) => {
                let mut plain = words.to_lowercase().replace(' ', "-");
                plain.retain(|c| c.is_alphanumeric() || "-_".contains(c));
                let numbered = (1..).map(|count| format!("{plain}-{count}"));
                let mut names = [plain.clone()].into_iter().chain(numbered);
                anchors.push(names.find(|name| !anchors.contains(name)).unwrap());
            }
            _ => {}
        }
    }
    anchors
}

/// The targets of a page's links and images that lead nowhere. Those on the web are not tried.
fn broken_links(page: &Path) -> Vec<String> {
    let leads_somewhere = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let file = match file {
            "" => page.into(),
            file => page.with_file_name(file),
        };
        let has_anchor = |text: String| anchors(&text).iter().any(|name| name == anchor);
        file.exists() && (anchor.is_empty() || fs::read_to_string(file).is_ok_and(has_anchor))
    };
    let text = fs::read_to_string(page).unwrap();
    let targets = Parser::new_ext(&text, SYNTAX).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    targets
        .filter(|target| !target.contains("://") && !leads_somewhere(target))
        .map(|target| target.to_string())
        .collect()
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = paths.flat_map(|path| match path.extension() {
        _ if path.is_dir() => pages_in(&path),
        Some(extension) if extension == "md" => vec![path],
        _ => vec![],
    });
    pages.collect()
}

#[test]
fn no_link_in_the_readme_or_the_manual_is_broken() {
    let mut pages = pages_in(&workspace().join("docs"));
    assert!(!pages.is_empty());
    pages.push(workspace().join("README.md"));
    let broken = pages.into_iter().map(|page| (broken_links(&page), page));
    let broken: Vec<_> = broken.filter(|(links, _)| !links.is_empty()).collect();
    assert!(broken.is_empty(), "{broken:#?}");
}

/// The pages that the README's index lists under the heading `group`.
fn pages_of(group: &str) -> Vec<PathBuf> {
    let readme = fs::read_to_string(workspace().join("README.md")).unwrap();
    let heading = format!("### {group}");
    let lines = readme.lines().skip_while(|line| *line != heading).skip(1);
    let rows = lines.take_while(|line| !line.starts_with('#'));
    let links = rows.filter_map(|row| row.split_once("](")?.1.split_once(')'));
    links.map(|(page, _)| workspace().join(page)).collect()
}

#[test]
fn every_page_is_in_one_group_of_the_readmes_index() {
    let mut listed = ["Start", "Heap", "Tools", "Internals"]
        .map(pages_of)
        .concat();
    let mut pages = pages_in(&workspace().join("docs"));
    listed.sort();
    pages.sort();
    assert_eq!(listed, pages);
}

#[test]
fn the_pages_on_starting_and_on_the_heap_take_at_most_ten_thousand_words() {
    let readme = vec![workspace().join("README.md")];
    let pages = [readme, pages_of("Start"), pages_of("Heap")].concat();
    // As `wc -w` counts them.
    let count = |page| fs::read_to_string(page).unwrap().split_whitespace().count();
    let words: usize = pages.iter().map(count).sum();
    assert!(words <= 10_000, "{words} words in {pages:#?}");
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.md");
    let text = "# It's `here`\n# Twice\n# Twice\n\
        [a](#its-here) [b](page.md#twice-1) [c](https://example.invalid) `[d](code.md)`\n\
        [e](gone.md) ![f](gone.png) [g](#twice-2)\n\n\
        | A |\n|---|\n| [h](page.md#gone) |";
    fs::write(&page, text).unwrap();
    assert_eq!(
        broken_links(&page),
        ["gone.md", "gone.png", "#twice-2", "page.md#gone"]
    );
}
