//! regex: a web server's log is split into fields, searched, and stripped of personal data.
//!
//! The heap sees the compiler's trees and tables, then short-lived captures among strings that stay.

use alloc::{borrow::ToOwned, format, string::String, vec::Vec};

use regex::Regex;

use crate::{Workload, digest::Digest, random::Random};

pub(crate) const WORKLOAD: Workload = Workload {
    name: "regex",
    run,
    expected: 0x2bf4_01f8_54d2_b1e6,
};

const SEED: u64 = 2;
const LINES: usize = 2_500;

const LINE: &str = r#"(?x-u)
    ^(?<client>\d{1,3}(?:\.\d{1,3}){3})
    \ "(?<method>GET|POST|PUT|DELETE)\ (?<url>[!\#-~]+)"
    \ (?<status>[1-5]\d\d)
    \ (?<message>[\ -~]*)$"#;
const PARAMETER: &str = r"(?-u)[?&](\w+)=(\w+)";
const MAIL: &str = r"(?-u)\b[a-z]+@(?<domain>[a-z]+\.(?:example|test))\b";
const LAST_OCTET: &str = r"(?-u)\.\d+$";
const SERVER_ERROR: &str = r"(?-u)^5\d{2}$";

/// What the server knew when it wrote a line.
struct Request {
    client: [u32; 4],
    method: &'static str,
    path: String,
    query: Vec<(String, u32)>,
    status: u32,
    message: String,
    mail: Option<(String, String)>,
}

impl Request {
    fn new(random: &mut Random) -> Self {
        Self {
            client: [10, random.below(4), random.below(256), random.below(256)],
            method: random.pick(&["GET", "GET", "GET", "POST", "PUT", "DELETE"]),
            path: format!("/{}/{}", random.word(), random.word()),
            query: (0..random.below(4))
                .map(|_| (random.word(), random.below(1000)))
                .collect(),
            status: random.pick(&[200, 200, 200, 204, 301, 404, 500, 503]),
            message: random.words(6),
            mail: (random.below(3) == 0).then(|| (random.word(), random.word())),
        }
    }

    fn to_line(&self) -> String {
        let [a, b, c, d] = self.client;
        let mut line = format!("{a}.{b}.{c}.{d} \"{} {}", self.method, self.path);
        for (n, (key, value)) in self.query.iter().enumerate() {
            line += &format!("{}{key}={value}", if n == 0 { '?' } else { '&' });
        }
        line += &format!("\" {} {}", self.status, self.message);
        if let Some((user, host)) = &self.mail {
            line += &format!(" for {user}@{host}.example");
        }
        line
    }
}

/// What is kept of a line.
struct Entry {
    network: String,
    method: String,
    parameters: Vec<(String, String)>,
    failed: bool,
    message: String,
}

fn requests() -> impl Iterator<Item = Request> {
    let mut random = Random(SEED);
    (0..LINES).map(move |_| Request::new(&mut random))
}

fn digest(entries: &[Entry]) -> u64 {
    let mut digest = Digest::new();
    for entry in entries {
        digest.line(format_args!("{} {}", entry.network, entry.method));
        for (key, value) in &entry.parameters {
            digest.line(format_args!("{key} {value}"));
        }
        digest.line(format_args!("{} {}", entry.failed, entry.message));
    }
    digest.finish()
}

fn run() -> u64 {
    let log: Vec<String> = requests().map(|request| request.to_line()).collect();
    let [line, parameter, mail, last_octet, server_error] =
        [LINE, PARAMETER, MAIL, LAST_OCTET, SERVER_ERROR]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"));

    let mut entries = Vec::new();
    for fields in log.iter().filter_map(|text| line.captures(text)) {
        let parameters = parameter.captures_iter(&fields["url"]);
        entries.push(Entry {
            network: last_octet.replace(&fields["client"], ".0/24").into_owned(),
            method: fields["method"].to_owned(),
            parameters: parameters
                .map(|pair| (pair[1].to_owned(), pair[2].to_owned()))
                .collect(),
            failed: server_error.is_match(&fields["status"]),
            message: mail
                .replace_all(&fields["message"], "someone at $domain")
                .into_owned(),
        });
    }
    digest(&entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(request: Request) -> Entry {
        let [a, b, c, _] = request.client;
        let query = request.query.into_iter();
        Entry {
            network: format!("{a}.{b}.{c}.0/24"),
            method: request.method.to_owned(),
            parameters: query
                .map(|(key, value)| (key, format!("{value}")))
                .collect(),
            failed: request.status >= 500,
            message: match request.mail {
                Some((_, host)) => format!("{} for someone at {host}.example", request.message),
                None => request.message,
            },
        }
    }

    #[test]
    fn the_known_answer_follows_from_the_requests_without_regex() {
        let entries: Vec<Entry> = requests().map(entry).collect();
        assert_eq!(digest(&entries), WORKLOAD.expected);
    }
}
