//! Programs for a heap of 4 KiB: what a sensor's firmware might do.

use alloc::{collections::BTreeMap, string::String, vec::Vec};

use crate::{Workload, digest::Digest, random::Random};

pub(crate) const ALL: &[Workload] = &[
    Workload {
        name: "serde_json",
        run: relay,
        expected: 0xae4a_d8f1_70d9_287a,
    },
    Workload {
        name: "BTreeMap",
        run: window,
        expected: 0x4b4b_60ca_a682_b0b7,
    },
];

const MESSAGES: u32 = 500;
/// How many of the latest messages [`window`] keeps.
const KEPT: u32 = 20;

fn messages() -> impl Iterator<Item = String> {
    let mut random = Random(4);
    (0..MESSAGES).map(move |id| {
        if id % 2 == 0 {
            random.word()
        } else {
            random.words(5)
        }
    })
}

/// Sends each message as a JSON list of its words, and reads it back.
fn relay() -> u64 {
    let mut digest = Digest::new();
    for message in messages() {
        let words: Vec<_> = message.split(' ').collect();
        let json = serde_json::to_vec(&words).expect("any list of strings is JSON");
        let words: Vec<String> = serde_json::from_slice(&json).expect("it was just written");
        digest.line(words.join(" "));
    }
    digest.finish()
}

/// Keeps the latest messages in a map, and reports each as it leaves.
fn window() -> u64 {
    let (mut latest, mut digest) = (BTreeMap::new(), Digest::new());
    for (id, message) in (0_u32..).zip(messages()) {
        latest.insert(id, message);
        if let Some(oldest) = latest.remove(&id.wrapping_sub(KEPT)) {
            digest.line(oldest);
        }
    }
    digest.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answers_follow_from_the_messages_alone() {
        let answers = [MESSAGES, MESSAGES - KEPT].map(|count| {
            let mut digest = Digest::new();
            (messages().take(count as usize)).for_each(|message| digest.line(message));
            digest.finish()
        });
        assert_eq!(answers, [ALL[0].expected, ALL[1].expected]);
        assert_eq!(answers, [relay(), window()]);
    }
}
