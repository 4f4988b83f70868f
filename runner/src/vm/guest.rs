//! One boot of a kernel, from QEMU's bytes to a verdict.
//!
//! ```text
//! serial bytes ─ frames ─┬─ text ────────────────────────────► the caller
//!                        ├─ logs ─ defmt's table ────────────► the caller
//!                        └─ records ─┬───────────────────────► the caller
//!                                    └─ crash, exit ─ verdict ◄─ QEMU's exit status and monitor
//! ```

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use runheap_guest::records::advice::Checkpoint;

use super::kernel::Kernel;
use super::launch::{Launch, Words};
use super::machine::Machine;
use super::monitor::{Plan, Task};
use super::qemu::{Input, Progress, Qemu};
use super::reception::{Event, Reception};
use super::resets::ResetLog;
use super::verdict::{Failure, Verdict};
use crate::base::console;
use crate::wire::{self, Symbols};

/// How long a PC may send nothing before the user is told where else its output may be.
const PATIENCE: Duration = Duration::from_secs(10);
const SILENCE: &str = "the kernel has sent nothing on its first serial port. If it writes to VGA \
    or a framebuffer, see that with --qemu-args '-vga std -display gtk'";

/// A kernel, and the machine to boot it on.
#[derive(Clone)]
pub(crate) struct Guest {
    pub(crate) qemu: PathBuf,
    pub(crate) machine: Machine,
    pub(crate) launch: Launch,
    pub(crate) input: Input,
    pub(crate) kernel: Arc<Kernel>,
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
        listener: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Verdict> {
        let offset = self.scout(words, timeout)?;
        let task = if self.launch.sample {
            Task::Sample
        } else {
            Task::Wait
        };
        self.run(
            words,
            timeout,
            (task, offset),
            &self.kernel.symbols(),
            listener,
        )
    }

    /// If a debugger has to know how far the loader moves the kernel, boots it once to see.
    fn scout(&self, words: &str, timeout: Duration) -> Result<u64> {
        if !self.machine.gdb || !self.kernel.elf().is_some_and(|elf| elf.is_relocatable) {
            return Ok(0);
        }
        console::status("Locating", "the kernel, in a boot of its own");
        let mut scout = self.clone();
        (scout.machine.gdb, scout.input) = (false, Input::Nothing);
        scout.launch.qemu_args.push(Words(vec!["-snapshot".into()]));
        let symbols = self.kernel.symbols();
        let _ = scout.run(words, timeout, (Task::Locate, 0), &symbols, |_| Ok(()))?;
        Ok(symbols.offset.get().unwrap_or_else(|| {
            console::warning("the kernel was not seen to run, so its symbols may be misplaced");
            0
        }))
    }

    pub(super) fn passed_status(&self) -> i32 {
        let own = self.launch.success_exit_code.map(i32::from);
        own.unwrap_or(self.machine.board.passed_status)
    }

    /// `offset` is for the debugger.
    fn run(
        &self,
        words: &str,
        timeout: Duration,
        (task, offset): (Task, u64),
        symbols: &Symbols,
        mut listener: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Verdict> {
        let (machine, launch, kernel) = (&self.machine, &self.launch, &*self.kernel);
        let is_pc = kernel.image.is_for_pc();
        let resets = (self.passed_status() == 0 && is_pc).then(|| ResetLog::new(launch));
        let resets = resets.transpose()?;

        let command_line = launch.command_line(words);
        let (of_image, _files) = kernel.image.qemu_arguments(&command_line, launch)?;
        let mut arguments: Vec<OsString> = Vec::new();
        arguments.extend(machine.qemu_arguments(launch).into_iter().map(Into::into));
        arguments.extend(of_image);
        let users = launch.qemu_arguments(kernel.path());
        arguments.extend(users.into_iter().map(Into::into));
        arguments.extend(resets.iter().flat_map(ResetLog::qemu_arguments));

        let waits = machine.gdb || launch.sets(&["-S"]);
        let plan = Plan {
            program: kernel.program.clone(),
            task,
            waits,
            has_screen: is_pc && !kernel.image.needs_uefi(),
        };
        let (program, deadline) = (kernel.image.qemu(&self.qemu), (!waits).then_some(timeout));
        let mut qemu = Qemu::start(&program, &arguments, self.input, deadline, plan)?;
        if let Some(address) = machine.gdb_address() {
            let attach = kernel.attach_command(address, offset);
            console::status("Waiting", &format!("for a debugger: {attach}"));
        }

        let mut splitter = wire::splitter(kernel.logs.as_ref(), kernel.uses_our_wire);
        let mut reception =
            Reception::new(kernel.logs.as_ref(), symbols, kernel.image.needs_uefi());
        let is_watched = is_pc && !waits && self.input != Input::Nothing;
        let mut silent_since = (is_watched && !launch.sets(&["-display"])).then(Instant::now);
        let exit = loop {
            let (pieces, end) = match qemu.wait()? {
                Progress::Serial(bytes) => (splitter.feed(&reception.after_preamble(bytes)), None),
                Progress::Quiet => (splitter.pause(), None),
                Progress::Exited { status, stderr } => {
                    (splitter.finish(), Some(Some((status, stderr))))
                }
                Progress::TimedOut => (splitter.finish(), Some(None)),
            };
            for piece in &pieces {
                silent_since = None;
                let mut event = reception.decode(piece);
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
            if silent_since.take_if(|it| it.elapsed() > PATIENCE).is_some() {
                console::warning(SILENCE);
            }
        };

        let mut sight = qemu.finish();
        symbols.offset.set(symbols.offset.get().or(sight.offset));
        if task == Task::Locate {
            return Ok(Ok(()));
        }
        let mut evidence = reception.finish(splitter.tampering());
        let samples = sight.samples.take();
        let sampled = samples.map(|samples| listener(Event::Samples(samples, symbols)));
        evidence.triple_faulted = resets.is_some_and(|log| log.has_triple_fault());
        evidence.sight = sight;
        let verdict = match exit {
            Some((status, stderr)) => evidence.after_exit(self, symbols, status, &stderr)?,
            None => Err(evidence.after_timeout(self, symbols, timeout)),
        };
        if silent_since.is_some() {
            console::warning(SILENCE);
        }
        let sampled = sampled.unwrap_or(Ok(()));
        Ok(verdict.and(sampled.map_err(|error| Failure::other(format!("{error:#}")))))
    }
}
