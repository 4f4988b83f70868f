//! A guest's text on its way to the user.
//!
//! A terminal is given colour and backspace, with which a guest can change only its own line. Any
//! other control is spelled out, as all are for a pipe or a file.

use std::mem;

use super::console::{Console, inert};

const RESET: &str = "\x1b[0m";
/// More than any style needs.
const MAX_SEQUENCE_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Spelled,
    Terminal { has_colour: bool },
    Raw,
}

/// Leaves the line ended and the colours as they were when it is dropped.
pub(crate) struct Screen {
    console: Console,
    mode: Mode,
    /// What may be the start of a sequence that sets a style.
    held: String,
    is_styled: bool,
    is_mid_line: bool,
}

impl Screen {
    pub(crate) fn new(console: Console, is_raw: bool) -> Self {
        let has_colour = console.has_colour();
        let mode = match (is_raw, console.is_terminal()) {
            (true, _) => Mode::Raw,
            (_, true) => Mode::Terminal { has_colour },
            _ => Mode::Spelled,
        };
        Self {
            console,
            mode,
            held: String::new(),
            is_styled: false,
            is_mid_line: false,
        }
    }

    pub(crate) fn show(&mut self, text: &str) {
        let shown = self.filter(text);
        self.console.verbatim(&shown);
    }

    fn filter(&mut self, text: &str) -> String {
        let mut shown = String::new();
        for character in text.chars() {
            let is_parameter = matches!(character, '0'..='9' | ';' | ':');
            match (self.mode, self.held.len(), character) {
                (Mode::Terminal { .. }, 1, '[') => self.held.push(character),
                (_, 2..MAX_SEQUENCE_BYTES, _) if is_parameter => self.held.push(character),
                (Mode::Terminal { has_colour }, 2.., 'm') => {
                    let sequence = mem::take(&mut self.held) + "m";
                    shown.extend(has_colour.then_some(sequence));
                    self.is_styled |= has_colour;
                }
                _ => {
                    shown += &inert(&mem::take(&mut self.held));
                    match (self.mode, character) {
                        (Mode::Terminal { .. }, '\x1b') => self.held.push(character),
                        (Mode::Terminal { .. }, '\x08') | (Mode::Raw, _) => shown.push(character),
                        _ => shown += &inert(character.encode_utf8(&mut [0; 4])),
                    }
                    if character != '\r' && self.held.is_empty() {
                        self.is_mid_line = character != '\n';
                    }
                }
            }
        }
        shown
    }

    /// Makes way for a line of the runner's.
    pub(crate) fn end_line(&mut self) {
        let mut shown = inert(&mem::take(&mut self.held));
        self.is_mid_line |= !shown.is_empty();
        shown.extend(mem::take(&mut self.is_styled).then_some(RESET));
        shown.extend(mem::take(&mut self.is_mid_line).then_some("\n"));
        if !shown.is_empty() {
            self.console.verbatim(&shown);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.end_line();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is shown of `text`, which must not depend on where a read ends.
    fn shown(mode: Mode, text: &str) -> String {
        let mut results = text.char_indices().map(|(cut, _)| {
            let mut screen = Screen::new(Console::new(false), false);
            screen.mode = mode;
            let shown = screen.filter(&text[..cut]) + &screen.filter(&text[cut..]);
            screen.is_styled = false;
            shown
        });
        let first = results.next().unwrap();
        assert!(results.all(|other| other == first));
        first
    }

    #[test]
    fn a_terminal_gets_colour_and_backspace_and_no_other_control() {
        let text = "\x1b[1;31ma\x08\x1b[2J\x1b\x1b[m\x1b]0;t\x07\x1b[>4;2m\r\n";
        let others = r"\u{1b}]0;t\u{7}\u{1b}[>4;2m";
        assert_eq!(
            shown(Mode::Terminal { has_colour: true }, text),
            format!("\x1b[1;31ma\x08\\u{{1b}}[2J\\u{{1b}}\x1b[m{others}\n")
        );
        assert_eq!(
            shown(Mode::Terminal { has_colour: false }, text),
            format!("a\x08\\u{{1b}}[2J\\u{{1b}}{others}\n")
        );
        assert_eq!(shown(Mode::Spelled, text), inert(text));
        assert_eq!(shown(Mode::Raw, text), text);
    }

    #[test]
    fn a_sequence_that_never_ends_is_not_held() {
        let text = format!("\x1b[{}m\n", "1;".repeat(100));
        assert_eq!(
            shown(Mode::Terminal { has_colour: true }, &text),
            inert(&text)
        );
    }
}
