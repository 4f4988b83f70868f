//! All that the runner prints.
//!
//! Each function that the rest of the runner can call passes its text through [`inert`], so a guest
//! cannot drive the terminal. A closed pipe is no error: the exit status still gives the verdict.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

/// Where results and the guest's output go: standard output, unless JSON needs that.
#[derive(Clone, Copy)]
pub(crate) struct Console {
    json: bool,
}

impl Console {
    pub(crate) fn new(json: bool) -> Self {
        Self { json }
    }

    pub(crate) fn owns_stdout(self) -> bool {
        !self.json
    }

    pub(super) fn is_terminal(self) -> bool {
        if self.json {
            io::stderr().is_terminal()
        } else {
            io::stdout().is_terminal()
        }
    }

    pub(super) fn has_colour(self) -> bool {
        let choice = if self.json {
            AutoStream::choice(&io::stderr())
        } else {
            AutoStream::choice(&io::stdout())
        };
        choice != ColorChoice::Never
    }

    /// Prints text with all its controls.
    pub(super) fn verbatim(self, text: &str) {
        let out: &mut dyn Write = if self.json {
            &mut io::stderr()
        } else {
            &mut io::stdout()
        };
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    }

    /// Prints pieces of text, each in its style, with no newline added.
    pub(crate) fn styled(self, pieces: &[(Style, &str)]) {
        let paint = |(style, text): &(Style, &str)| format!("{style}{}{style:#}", inert(text));
        let text: String = pieces.iter().map(paint).collect();
        let _ = if self.json {
            anstream::stderr().write_all(text.as_bytes())
        } else {
            let mut out = anstream::stdout().lock();
            out.write_all(text.as_bytes()).and_then(|()| out.flush())
        };
    }

    pub(crate) fn line(self, text: &str) {
        self.styled(&[(Style::new(), text), (Style::new(), "\n")]);
    }

    /// Prints a table, with its first column to the left and the others to the right.
    pub(crate) fn table<const N: usize>(self, header: [&str; N], rows: &[[String; N]]) {
        let cell = |text: &String| inert(text).replace(['\n', '\t'], " ");
        let mut lines = vec![header.map(String::from)];
        lines.extend(rows.iter().map(|row| row.each_ref().map(cell)));
        let width = |column: usize| lines.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));

        self.line("");
        for (index, row) in lines.iter().enumerate() {
            let mut line = String::new();
            for (column, (text, width)) in row.iter().zip(widths).enumerate() {
                let padding = " ".repeat(width - text.chars().count());
                let (left, right) = if column == 0 {
                    (text, &padding)
                } else {
                    (&padding, text)
                };
                line.extend(["  ", left, right]);
            }
            let style = if index == 0 {
                Style::new().bold()
            } else {
                Style::new()
            };
            self.styled(&[(style, &line), (Style::new(), "\n")]);
        }
        self.line("");
    }
}

const STDERR: Console = Console { json: true };

/// A line of progress, in cargo's manner.
pub(crate) fn status(verb: &str, text: &str) {
    notice(AnsiColor::Green, &format!("{verb:>12}"), text);
}

pub(crate) fn warning(text: &str) {
    notice(AnsiColor::Yellow, "warning:", text);
}

pub(crate) fn error(text: &str) {
    notice(AnsiColor::Red, "error:", text);
}

fn notice(colour: AnsiColor, label: &str, text: &str) {
    let text = format!(" {text}\n");
    STDERR.styled(&[(colour.on_default().bold(), label), (Style::new(), &text)]);
}

/// Spells out each character that a terminal would act on, but for newlines and tabs.
pub(crate) fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character {
            '\n' | '\t' => safe.push(character),
            // Serial consoles end their lines with CR LF.
            '\r' => {}
            _ if character.is_control() || reorders => safe.extend(character.escape_unicode()),
            _ => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(
            inert("\x1b[2J\u{9b}\x07\u{202e}"),
            r"\u{1b}[2J\u{9b}\u{7}\u{202e}"
        );
        assert_eq!(inert("größe\t1\r\n"), "größe\t1\n");
    }
}
