//! `BTreeMap` and `String`: a full-text index over documents that come and go.
//!
//! The heap sees tree nodes, short keys and growing lists, freed in another order than they came.

use alloc::{borrow::ToOwned, collections::BTreeMap, string::String, vec::Vec};

use crate::{Workload, digest::Digest, random::Random};

pub(crate) const WORKLOAD: Workload = Workload {
    name: "BTreeMap",
    run,
    expected: 0xa0dd_1bbd_4e7f_f939,
};

const SEED: u64 = 3;
const DOCUMENTS: u32 = 3_000;

#[derive(Default)]
struct Index {
    documents: BTreeMap<u32, String>,
    /// For each word, the document of each of its occurrences, in order.
    postings: BTreeMap<String, Vec<u32>>,
}

impl Index {
    fn insert(&mut self, id: u32, text: String) {
        for word in text.split(' ') {
            self.postings.entry(word.to_owned()).or_default().push(id);
        }
        self.documents.insert(id, text);
    }

    fn remove(&mut self, id: u32) {
        let Some(text) = self.documents.remove(&id) else {
            return;
        };
        for word in text.split(' ') {
            if let Some(ids) = self.postings.get_mut(word) {
                ids.retain(|&other| other != id);
                if ids.is_empty() {
                    self.postings.remove(word);
                }
            }
        }
    }
}

/// Each document's number and text, and the document to remove once it is in.
fn edits() -> impl Iterator<Item = (u32, String, u32)> {
    let mut random = Random(SEED);
    (0..DOCUMENTS).map(move |id| (id, random.words(24), random.below(id + 1)))
}

fn run() -> u64 {
    let mut index = Index::default();
    for (id, text, stale) in edits() {
        index.insert(id, text);
        index.remove(stale);
    }
    let mut digest = Digest::new();
    for (word, ids) in &index.postings {
        for id in ids {
            digest.line(format_args!("{word} {id}"));
        }
    }
    digest.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answer_follows_from_sorting_the_surviving_words_without_a_map() {
        let mut texts = Vec::new();
        for (_, text, stale) in edits() {
            texts.push(text);
            texts[stale as usize].clear();
        }
        let mut occurrences = Vec::new();
        for (id, text) in texts.iter().enumerate() {
            occurrences.extend(text.split_whitespace().map(|word| (word, id)));
        }
        occurrences.sort_unstable();
        let mut digest = Digest::new();
        for (word, id) in occurrences {
            digest.line(format_args!("{word} {id}"));
        }
        assert_eq!(digest.finish(), WORKLOAD.expected);
    }
}
