//! A real board's bytes: from a serial device, a pipe or a file.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use runheap_guest::wire::{END, START};

use super::interrupt;
use super::reception::{Event, Reception};
use super::verdict::Verdict;
use crate::wire::{self, LogTable, Program, Symbols};

const QUIET_TIME: Duration = Duration::from_millis(200);

pub(crate) enum Heard<'a> {
    Event(Event<'a>),
    End(Verdict),
}

pub(crate) struct Capture {
    reads: Receiver<io::Result<Vec<u8>>>,
    /// A device has no end, so the kernel's closing record stands for one.
    is_device: bool,
    logs: Option<LogTable>,
    program: Option<Arc<Program>>,
}

impl Capture {
    /// `source` is `-` for standard input. `elf` is the kernel's file.
    pub(crate) fn open(source: &Path, baud: Option<u32>, elf: Option<&Path>) -> Result<Self> {
        let read = |elf: &Path| {
            let program = Program::read(&std::path::absolute(elf)?)?;
            let logs = program
                .pe
                .is_none()
                .then(|| LogTable::parse(&program.bytes));
            let logs = logs.transpose().context("its defmt table cannot be read")?;
            anyhow::Ok((Arc::new(program), logs.flatten()))
        };
        let named = |elf: &Path| {
            read(elf).with_context(|| format!("cannot use --symbols {}", elf.display()))
        };
        let (program, logs) = elf.map(named).transpose()?.unzip();

        let open = || {
            let file = (source != Path::new("-"))
                .then(|| open(source))
                .transpose()?;
            let device = file.as_ref().filter(|file| file.is_terminal());
            ensure!(
                baud.is_none() || device.is_some(),
                "--baud is for a serial device, and this is none"
            );
            device.map_or(Ok(()), |device| make_raw(device, baud))?;
            Ok((device.is_some(), file))
        };
        let (is_device, file) =
            open().with_context(|| format!("cannot listen to {}", source.display()))?;
        let mut input: Box<dyn Read + Send> = match file {
            Some(file) => Box::new(file),
            None => Box::new(io::stdin()),
        };
        let (sender, reads) = mpsc::sync_channel(1024);
        thread::spawn(move || {
            let mut bytes = vec![0; 16 << 10];
            loop {
                let read = match input.read(&mut bytes) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Ok(0) => break,
                    // That is how a device says that it has been unplugged.
                    Err(_) if is_device => break,
                    read => read.map(|len| bytes[..len].to_vec()),
                };
                if sender.send(read).is_err() {
                    break;
                }
            }
        });
        Ok(Self {
            reads,
            is_device,
            logs: logs.flatten(),
            program,
        })
    }

    /// Reads to the end, the `timeout` or Ctrl-C. `listener` gets each event, and the verdict of each
    /// run that gives one.
    pub(crate) fn listen(
        self,
        timeout: Option<Duration>,
        mut listener: impl FnMut(Heard<'_>),
    ) -> Result<()> {
        interrupt::defer();
        let uses_our_wire = self.program.as_deref().is_some_and(Program::uses_our_wire);
        let mut splitter = wire::splitter(self.logs.as_ref(), uses_our_wire);
        let symbols = Symbols::new(self.program.clone());
        let mut reception = Reception::new(self.logs.as_ref(), &symbols, false);
        let (start, mut is_first) = (Instant::now(), self.logs.is_none() || uses_our_wire);
        let mut ending = None;
        while ending.is_none() {
            let is_over = interrupt::has_come() || timeout.is_some_and(|it| start.elapsed() > it);
            let read = (!is_over).then(|| self.reads.recv_timeout(QUIET_TIME));
            let pieces = match read.unwrap_or(Err(RecvTimeoutError::Disconnected)) {
                Ok(Ok(bytes)) if std::mem::take(&mut is_first) => {
                    splitter.feed(after_fragment(&bytes))
                }
                Ok(Ok(bytes)) => splitter.feed(&bytes),
                Err(RecvTimeoutError::Timeout) => splitter.pause(),
                last => {
                    ending = Some(last.map_or(Ok(()), |read| read.map(drop)));
                    splitter.finish()
                }
            };
            for piece in &pieces {
                reception
                    .decode(piece)
                    .into_iter()
                    .for_each(|event| listener(Heard::Event(event)));
                if let Some(verdict) = reception.evidence.take_own_verdict(&symbols, false) {
                    listener(Heard::End(verdict));
                    symbols.offset.set(None);
                    ending = ending.or(self.is_device.then_some(Ok(())));
                }
            }
        }
        let verdict = reception
            .finish(splitter.tampering())
            .take_own_verdict(&symbols, true);
        verdict
            .into_iter()
            .for_each(|verdict| listener(Heard::End(verdict)));
        ending.unwrap_or(Ok(())).context("cannot read on")
    }
}

/// `bytes`, without the end of any frame that began before them.
fn after_fragment(bytes: &[u8]) -> &[u8] {
    match bytes.iter().position(|&byte| matches!(byte, START | END)) {
        Some(at) if bytes[at] == END => &bytes[at + 1..],
        _ => bytes,
    }
}

/// A serial device would wait for a modem's carrier, and could become the controlling terminal.
#[cfg(unix)]
fn open(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

    let kind = path.metadata()?.file_type();
    if kind.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let flags = libc::O_NOCTTY
        | if kind.is_char_device() {
            libc::O_NONBLOCK
        } else {
            0
        };
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    rustix::io::ioctl_fionbio(&file, false)?;
    Ok(file)
}

#[cfg(not(unix))]
fn open(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// A terminal's driver would change some bytes, and echo all of them to the board.
#[cfg(unix)]
fn make_raw(device: &File, baud: Option<u32>) -> Result<()> {
    use rustix::termios::{ControlModes, OptionalActions, tcgetattr, tcsetattr};

    let mut settings = tcgetattr(device)?;
    settings.make_raw();
    settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    baud.map_or(Ok(()), |baud| settings.set_speed(baud))?;
    tcsetattr(device, OptionalActions::Now, &settings).context("its settings were refused")
}

#[cfg(not(unix))]
fn make_raw(_: &File, baud: Option<u32>) -> Result<()> {
    ensure!(baud.is_none(), "on this system, set the speed with `mode`");
    Ok(())
}
