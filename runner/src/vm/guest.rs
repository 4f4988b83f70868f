//! One boot of a kernel, from QEMU's bytes to a verdict.
//!
//! ```text
//! serial bytes ─ frames ─┬─ text ────────────────────────────► the caller
//!                        ├─ logs ─ defmt's table ────────────► the caller
//!                        └─ records ─┬───────────────────────► the caller
//!                                    └─ crash, exit ─ verdict ◄─ QEMU's exit status
//! ```

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use runheap_guest::records::advice::Checkpoint;

use super::kernel::Kernel;
use super::launch::Launch;
use super::machine::Machine;
use super::qemu::{Input, Progress, Qemu};
use super::resets::ResetLog;
use super::verdict::{Evidence, Failure, Verdict};
use crate::base::console;
use crate::wire::{Deframer, Log, Piece, PlainDefmt, RawRecord, Splitter};

/// Something that the guest sent.
pub(crate) enum Event<'a> {
    Text(&'a str),
    Log(Log),
    Record(RawRecord<'a>),
}

/// A kernel, and the machine to boot it on.
#[derive(Clone)]
pub(crate) struct Guest {
    pub(crate) qemu: PathBuf,
    pub(crate) machine: Machine,
    pub(crate) launch: Launch,
    pub(crate) input: Input,
    pub(crate) kernel: std::sync::Arc<Kernel>,
}

impl Guest {
    /// Boots the kernel with these `words` on its command line, and runs it to its end.
    ///
    /// An error from `listener` stops the guest and fails it. An error from here means that the
    /// kernel never ran.
    pub(crate) fn boot(
        &self,
        words: &str,
        timeout: Duration,
        mut listener: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Verdict> {
        let (machine, kernel) = (&self.machine, &self.kernel);
        let passed_status = self.launch.success_exit_code.map(i32::from);
        let passed_status = passed_status.unwrap_or(machine.board.passed_status);
        let resets = (passed_status == 0 && kernel.image.is_for_pc()).then(ResetLog::new);
        let resets = resets.transpose()?;

        let command_line = self.launch.command_line(words);
        let mut arguments: Vec<OsString> = Vec::new();
        arguments.extend(machine.qemu_arguments().into_iter().map(Into::into));
        arguments.extend(kernel.image.qemu_arguments(&command_line));
        arguments.extend(resets.iter().flat_map(ResetLog::qemu_arguments));
        arguments.extend(self.launch.qemu_arguments().into_iter().map(Into::into));
        if self.launch.sets(&["-append"]) {
            // QEMU keeps only the last.
            arguments.extend(["-append".into(), command_line.into()]);
        }

        let deadline = (!machine.gdb).then_some(timeout);
        let mut qemu = Qemu::start(
            &kernel.image.qemu(&self.qemu),
            &arguments,
            self.input,
            deadline,
        )?;
        if let Some(address) = machine.gdb_address() {
            let attach = kernel.attach_command(address);
            console::status("Waiting", &format!("for a debugger: {attach}"));
        }

        let mut splitter: Box<dyn Splitter> = match kernel.plain_defmt() {
            Some(table) => Box::new(PlainDefmt::new(table)),
            None => Box::new(Deframer::default()),
        };
        let mut evidence = Evidence::default();
        let exit = loop {
            let (pieces, end) = match qemu.wait()? {
                Progress::Serial(bytes) => (splitter.feed(&bytes), None),
                Progress::Quiet => (splitter.pause(), None),
                Progress::Exited { status, stderr } => {
                    (splitter.finish(), Some(Some((status, stderr))))
                }
                Progress::TimedOut => (splitter.finish(), Some(None)),
            };
            for piece in &pieces {
                let mut event = self.decode(piece, &mut evidence);
                if let Some(Event::Record(record)) = &mut event
                    && record.is::<Checkpoint>()
                {
                    record.host_resident_bytes = qemu.pass_checkpoint();
                }
                if let Some(Err(error)) = event.map(&mut listener) {
                    return Ok(Err(Failure::other(format!("{error:#}"))));
                }
            }
            if let Some(exit) = end {
                break exit;
            }
        };
        drop(qemu);

        if evidence.lost_frames > 0 {
            let lost = evidence.lost_frames;
            console::warning(&format!("frames that were damaged or cut short: {lost}"));
        }
        evidence.triple_faulted = resets.is_some_and(|log| log.has_triple_fault());
        match exit {
            Some((status, stderr)) => evidence.after_exit(kernel, passed_status, status, &stderr),
            None => Ok(Err(evidence.after_timeout(kernel, timeout))),
        }
    }

    fn decode<'a>(&self, piece: &'a Piece, evidence: &mut Evidence) -> Option<Event<'a>> {
        let event = match piece {
            Piece::Text(text) => Some(Event::Text(text)),
            Piece::Log(frame) => self.kernel.decode_log(frame).map(Event::Log),
            Piece::Record(frame) => RawRecord::parse(frame).map(Event::Record),
            Piece::Damaged => None,
        };
        evidence.guest_ran = true;
        match &event {
            Some(Event::Record(record)) => evidence.note(record),
            Some(_) => {}
            None => evidence.lost_frames += 1,
        }
        event
    }
}
