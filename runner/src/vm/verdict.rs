//! Whether a run passed, and if not, why.

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Result, bail};
use runheap_guest::records::Control;

use super::guest::Guest;
use super::monitor::Sight;
use super::whereabouts;
use crate::base::console;
use crate::wire::{RawRecord, Symbols, short_path};

const MAX_BACKTRACE_FRAMES: usize = 256;
/// What QEMU says on runs that are sound. The second comes from the Cortex-M3 board.
const HARMLESS: [&str; 2] = ["warning:", "Timer with period zero"];
const OPENSBI: &str = "the kernel's verdict can't be known: after OpenSBI's shutdown QEMU exits \
    with 0, even for the reason \"system failure\". To fail a run, write 0x13333 to the 32-bit \
    register at 0x100000";

pub(crate) type Verdict = Result<(), Failure>;

/// Why a kernel that ran did not pass.
pub(crate) struct Failure {
    /// The whole story, with a backtrace if there is one.
    pub(crate) description: String,
    /// If it panicked, what it said.
    pub(crate) panic_message: Option<String>,
}

impl Failure {
    pub(super) fn other(description: impl Into<String>) -> Self {
        Self {
            description: description.into(),
            panic_message: None,
        }
    }
}

/// What the guest has sent that bears on the verdict.
#[derive(Default)]
pub(super) struct Evidence {
    pub(super) guest_ran: bool,
    pub(super) lost_frames: u64,
    pub(super) triple_faulted: bool,
    pub(super) sight: Sight,
    /// The first crash. Any later one is its consequence.
    crash: Option<Failure>,
    crashes: u64,
    backtrace: Vec<u64>,
    passed: Option<bool>,
}

impl Evidence {
    pub(super) fn note(&mut self, record: &RawRecord<'_>) {
        match record.decode() {
            Ok(Some(Control::Exit { passed })) => {
                self.passed = Some(passed && self.passed != Some(false));
            }
            Ok(Some(Control::Panic { message, location })) => {
                let at = location.map_or_else(String::new, |(file, line, column)| {
                    format!(" at {}:{line}:{column}", short_path(file.as_ref()))
                });
                self.crashed(Failure {
                    description: format!("the kernel panicked{at}:\n{message}"),
                    panic_message: Some(message.into()),
                });
            }
            Ok(Some(Control::Fault { message })) => self.crashed(Failure::other(message)),
            Ok(Some(Control::Frame { address })) => {
                if self.crashes == 1 && self.backtrace.len() < MAX_BACKTRACE_FRAMES {
                    self.backtrace.push(address);
                }
            }
            Ok(_) => {}
            Err(_) => self.lost_frames += 1,
        }
    }

    fn crashed(&mut self, failure: Failure) {
        self.crash.get_or_insert(failure);
        self.crashes += 1;
    }

    fn take_crash(&mut self, symbols: &Symbols) -> Option<Failure> {
        let mut crash = self.crash.take()?;
        if !self.backtrace.is_empty() {
            crash.description += "\nbacktrace:";
            crash.description += &symbols.backtrace(&self.backtrace);
        }
        Some(crash)
    }

    /// What a kernel that nobody watches has said of its run, if it has ended or this `is_last` word.
    /// The next run starts afresh.
    pub(super) fn take_own_verdict(&mut self, symbols: &Symbols, is_last: bool) -> Option<Verdict> {
        let passed = self.passed.take();
        let crash = (passed.is_some() || is_last).then(|| self.take_crash(symbols))?;
        (self.crashes, self.backtrace) = (0, Vec::new());
        let failure = || Failure::other("the kernel reported a failure");
        (crash.map(Err)).or(passed.map(|passed| passed.then_some(()).ok_or_else(failure)))
    }

    /// A failure of which the kernel said nothing, with what was seen from outside.
    fn unexplained(&self, mut text: String, guest: &Guest, symbols: &Symbols) -> Failure {
        text += &whereabouts::describe(&self.sight, guest, symbols);
        if !self.guest_ran && !self.sight.screen.is_empty() {
            text += "\nThe VGA screen said:\n  ";
            text += &self.sight.screen.join("\n  ");
        }
        Failure::other(text)
    }

    pub(super) fn after_timeout(
        mut self,
        guest: &Guest,
        symbols: &Symbols,
        timeout: Duration,
    ) -> Failure {
        self.take_crash(symbols).unwrap_or_else(|| {
            let silent = if self.guest_ran {
                ""
            } else {
                ", having sent nothing"
            };
            let text = format!(
                "the kernel timed out after {} s{silent}: it hangs, or needs a longer timeout",
                timeout.as_secs_f64()
            );
            self.unexplained(text, guest, symbols)
        })
    }

    /// An error means that QEMU never ran the kernel.
    pub(super) fn after_exit(
        mut self,
        guest: &Guest,
        symbols: &Symbols,
        status: ExitStatus,
        stderr: &str,
    ) -> Result<Verdict> {
        if let Some(crash) = self.take_crash(symbols) {
            return Ok(Err(crash));
        }
        if let Some(sight) = whereabouts::lockup(stderr) {
            self.sight = sight;
            let text = "the CPU locked up: it faulted where it could not take a fault".into();
            return Ok(Err(self.unexplained(text, guest, symbols)));
        }
        let (kernel, passed_status) = (&guest.kernel, guest.passed_status());
        let complaints = stderr
            .lines()
            .filter(|line| HARMLESS.iter().all(|words| !line.contains(words)));
        let complaints: String = complaints.map(|line| format!("\n  {line}")).collect();

        let description = match (status.code(), self.passed) {
            (None, _) => format!("QEMU was killed ({status}){complaints}"),
            // It catches the signals that it can, and then exits as if all were well.
            _ if ["terminating on signal", "Terminated via GDB"]
                .iter()
                .any(|it| complaints.contains(it)) =>
            {
                format!("QEMU was killed:{complaints}")
            }
            (_, Some(false)) => "the kernel reported a failure".into(),
            _ if self.sight.has_panicked => "the kernel told QEMU that it has panicked".into(),
            (_, None) if self.sight.was_reset && !kernel.image.is_for_pc() => {
                "the machine reset before the kernel gave a verdict".into()
            }
            _ if self.triple_faulted => "the machine reset after a triple fault".into(),
            // This is QEMU's own status for an error, whatever the kernel means by it.
            (Some(1), _) if !self.guest_ran && !complaints.is_empty() => {
                bail!("QEMU refused to start:{complaints}")
            }
            (Some(code), passed) if code == passed_status => {
                if code == 0 && kernel.image.runs_on_opensbi() && !kernel.sends_verdict {
                    console::warning(OPENSBI);
                }
                if passed.is_some() || !kernel.sends_verdict {
                    return Ok(Ok(()));
                }
                "the kernel exited as if it had passed, but sent no closing record".into()
            }
            (Some(0), _) => {
                let (what, why) = match (self.sight.was_reset, self.sight.was_turned_off) {
                    (true, _) if !self.guest_ran && symbols.offset.get().is_none() => {
                        ("reset", ": its loader gave up, or there was a triple fault")
                    }
                    (true, _) => ("reset", ": most likely a triple fault"),
                    (_, true) => ("turned off", ""),
                    _ => ("reset or turned off", ""),
                };
                let hint = if kernel.sends_verdict || self.sight.was_reset {
                    ""
                } else {
                    ". If it passes by turning the machine off, use --success-exit-code 0"
                };
                format!("the machine {what} before the kernel gave a verdict{why}{hint}")
            }
            (Some(code), _) if complaints.is_empty() => format!(
                "the kernel made QEMU exit with status {code}, where {passed_status} means a pass"
            ),
            (Some(code), _) => format!("QEMU failed with status {code}:{complaints}"),
        };
        Ok(Err(self.unexplained(description, guest, symbols)))
    }
}
