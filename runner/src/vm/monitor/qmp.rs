//! QEMU's machine protocol, QMP: lines of JSON, in which events come between the answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

pub(super) enum Message {
    Line(Value),
    End(End),
}

/// Why there is nothing more to watch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Reset,
    TurnedOff,
    /// The guest has said so through a device, such as pvpanic.
    Panicked,
    /// The runner has waited long enough.
    TimeIsUp,
    QemuIsGone,
}

pub(super) struct Qmp {
    to_qemu: Box<dyn Write + Send>,
    messages: Receiver<Message>,
    end: Option<End>,
}

/// Passes on what QEMU says, from a thread of its own.
pub(super) fn listen(from_qemu: impl Read + Send + 'static, messages: Sender<Message>) {
    thread::spawn(move || {
        let lines = BufReader::new(from_qemu).lines().map_while(Result::ok);
        for line in lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()) {
            let message = match (line["event"].as_str(), line["data"]["reason"].as_str()) {
                (Some("SHUTDOWN"), Some("guest-reset")) => Message::End(End::Reset),
                (Some("SHUTDOWN"), _) => Message::End(End::TurnedOff),
                (Some("GUEST_PANICKED"), _) if line["data"]["action"] != "run" => {
                    Message::End(End::Panicked)
                }
                (Some(_), _) => continue,
                (None, _) => Message::Line(line),
            };
            let _ = messages.send(message);
        }
        let _ = messages.send(Message::End(End::QemuIsGone));
    });
}

impl Qmp {
    /// Waits for QEMU's greeting, and answers it. `None` if the run ends first.
    pub(super) fn open(
        to_qemu: Box<dyn Write + Send>,
        messages: Receiver<Message>,
    ) -> Option<Self> {
        let Message::Line(_greeting) = messages.recv().ok()? else {
            return None;
        };
        let mut qmp = Self {
            to_qemu,
            messages,
            end: None,
        };
        qmp.execute("qmp_capabilities").map(|_| qmp)
    }

    /// `None` if QEMU refuses, or is gone.
    pub(super) fn execute(&mut self, command: &str) -> Option<Value> {
        self.request(&json!({ "execute": command }))
    }

    /// What a command of the monitor for people prints, with `cpu` as its current CPU.
    pub(super) fn ask(&mut self, cpu: u32, line: &str) -> Option<String> {
        let arguments = json!({ "command-line": line, "cpu-index": cpu });
        let request = json!({ "execute": "human-monitor-command", "arguments": arguments });
        Some(self.request(&request)?.as_str()?.into())
    }

    /// As many of the `len` bytes at `address` as can be read, by the command `x` or `xp`.
    pub(super) fn read(&mut self, cpu: u32, command: &str, address: u64, len: u64) -> Vec<u8> {
        let text = self.ask(cpu, &format!("{command} /{}wx {address:#x}", len / 4));
        let text = text.unwrap_or_default();
        let words = text
            .split_whitespace()
            .filter_map(|it| it.strip_prefix("0x"));
        let words = words.map_while(|digits| u32::from_str_radix(digits, 16).ok());
        words.flat_map(u32::to_le_bytes).collect()
    }

    fn request(&mut self, request: &Value) -> Option<Value> {
        let line = format!("{request}\n");
        self.to_qemu.write_all(line.as_bytes()).ok()?;
        loop {
            match self.messages.recv().ok()? {
                Message::Line(mut answer) => return answer.get_mut("return").map(Value::take),
                Message::End(end) => {
                    self.end.get_or_insert(end);
                    if end == End::QemuIsGone {
                        return None;
                    }
                }
            }
        }
    }

    /// Lets `time` pass, unless the run ends first.
    pub(super) fn wait(&mut self, time: Duration) -> Option<End> {
        self.end.or_else(|| match self.messages.recv_timeout(time) {
            Ok(Message::End(end)) => Some(end),
            Ok(Message::Line(_)) | Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(End::QemuIsGone),
        })
    }
}
