//! The QEMU process: its output, its deadline, and its end.
//!
//! No QEMU outlives the runner. It is killed when its [`Qemu`] is dropped, by the handler for
//! Ctrl-C and other requests to stop, and on Linux by the kernel if the runner is killed outright.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::interrupt;
use super::keyboard::Keyboard;
use super::monitor::{Monitor, Plan, Sight};
use super::resident::resident_bytes;

const MAX_STDERR_BYTES: u64 = 16 << 10;
const QUIET_TIME: Duration = Duration::from_millis(200);
/// Setting up a UART drops what it has received, so input waits for a guest's first output, or
/// for this long.
const INPUT_DELAY: Duration = Duration::from_secs(2);
/// How long QEMU's monitor may take to say where a machine was.
const LAST_LOOK_TIME: Duration = Duration::from_secs(10);

static RUNNING: Mutex<Vec<Weak<Mutex<Child>>>> = Mutex::new(Vec::new());

/// A running QEMU.
pub(crate) struct Qemu {
    child: Arc<Mutex<Child>>,
    serial: Receiver<Vec<u8>>,
    to_guest: SyncSender<Vec<u8>>,
    input: Input,
    keyboard: Option<Keyboard>,
    started: Instant,
    stderr: Receiver<Vec<u8>>,
    deadline: Option<Instant>,
    monitor: Option<Monitor>,
}

/// What the guest can read from its serial line, besides the answers to its checkpoints.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    Nothing,
    /// Standard input.
    Keyboard,
    /// The same, and the first key struck at a terminal lifts the deadline.
    KeyboardWithoutDeadline,
}

/// What happened next.
pub(crate) enum Progress {
    /// The guest sent these bytes.
    Serial(Vec<u8>),
    /// It has sent nothing for a moment.
    Quiet,
    /// QEMU has exited, and all that the guest sent has been delivered.
    Exited {
        status: ExitStatus,
        stderr: String,
    },
    TimedOut,
}

impl Qemu {
    /// Starts QEMU. On Linux it dies with the calling thread.
    pub(crate) fn start(
        program: &Path,
        arguments: &[OsString],
        input: Input,
        timeout: Option<Duration>,
        plan: Plan,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-display", "none", "-nic", "none", "-serial", "stdio"]);
        let monitor = connect_monitor(&mut command, plan).context("cannot make a socket")?;
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        interrupt::handle();

        // Held from before the process exists, so that the signal handler cannot miss it.
        let mut running = locked(&RUNNING);
        let child = command.spawn();
        let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
        let serial = read_in_pieces(child.stdout.take().expect("it was piped"));
        let to_guest = write_in_pieces(child.stdin.take().expect("it was piped"));
        let stderr = read_start(child.stderr.take().expect("it was piped"));
        let child = Arc::new(Mutex::new(child));
        running.retain(|child| child.strong_count() > 0);
        running.push(Arc::downgrade(&child));

        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(Self {
            child,
            serial,
            to_guest,
            input,
            keyboard: None,
            started: Instant::now(),
            stderr,
            deadline,
            monitor,
        })
    }

    /// Reads QEMU's resident size, and then lets the kernel go on from its checkpoint.
    pub(crate) fn pass_checkpoint(&self) -> Option<u64> {
        let bytes = resident_bytes(locked(&self.child).id());
        // The queue is full only if the kernel does not wait for its answers.
        let _ = self.to_guest.try_send(b"\n".into());
        bytes
    }

    fn connect_keyboard(&mut self) {
        if self.input != Input::Nothing && self.keyboard.is_none() {
            self.keyboard = Some(Keyboard::connect(self.to_guest.clone()));
        }
    }

    pub(crate) fn wait(&mut self) -> Result<Progress> {
        loop {
            if self.input == Input::KeyboardWithoutDeadline
                && self.keyboard.as_ref().is_some_and(Keyboard::is_in_use)
            {
                self.deadline = None;
            }
            let left = match self.deadline {
                Some(deadline) => deadline.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            // Checked first, or a guest that floods the line would never time out.
            if left.is_zero() {
                return Ok(Progress::TimedOut);
            }
            match self.serial.recv_timeout(left.min(QUIET_TIME)) {
                Ok(bytes) => {
                    self.connect_keyboard();
                    return Ok(Progress::Serial(bytes));
                }
                Err(RecvTimeoutError::Timeout) => {
                    if self.started.elapsed() >= INPUT_DELAY {
                        self.connect_keyboard();
                    }
                    return Ok(Progress::Quiet);
                }
                Err(RecvTimeoutError::Disconnected) => {}
            }
            let status = locked(&self.child)
                .try_wait()
                .context("cannot wait for QEMU")?;
            if let Some(status) = status {
                let stderr = self
                    .stderr
                    .recv_timeout(Duration::from_secs(5))
                    .unwrap_or_default();
                let stderr = String::from_utf8_lossy(&stderr).into_owned();
                return Ok(Progress::Exited { status, stderr });
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Ends QEMU, after a last look at the machine if that still runs.
    pub(super) fn finish(mut self) -> Sight {
        let Some(monitor) = self.monitor.take() else {
            return Sight::default();
        };
        monitor.time_is_up();
        let asked = Instant::now();
        while !monitor.is_finished() && asked.elapsed() < LAST_LOOK_TIME {
            // Some UARTs hold up all of QEMU while nobody reads them.
            self.serial.try_iter().take(64).for_each(drop);
            thread::sleep(Duration::from_millis(1));
        }
        drop(self);
        monitor.sight()
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        stop(&self.child);
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stop(child: &Mutex<Child>) {
    let mut child = locked(child);
    // Either call fails only if the process is gone already.
    let _ = child.kill();
    let _ = child.wait();
}

/// Kills every QEMU. No other starts while the result lives.
pub(super) fn stop_all() -> impl Sized {
    let running = locked(&RUNNING);
    (running.iter().filter_map(Weak::upgrade)).for_each(|child| stop(&child));
    running
}

/// Gives QEMU one end of a pair of sockets as its monitor. It has no name, so nobody else can join.
#[cfg(unix)]
#[expect(unsafe_code, reason = "only `pre_exec` runs code in the child")]
fn connect_monitor(command: &mut Command, plan: Plan) -> io::Result<Option<Monitor>> {
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::CommandExt;

    use rustix::io::{FdFlags, fcntl_setfd};

    let (ours, theirs) = UnixStream::pair()?;
    let socket = format!("socket,id=runheap,fd={}", theirs.as_raw_fd());
    command
        .args(["-chardev", &socket, "-mon", "chardev=runheap,mode=control"])
        .args(["-S", "-no-shutdown"]);
    let keep_open = move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?);
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(keep_open) };
    Ok(Some(Monitor::start(ours.try_clone()?, ours, plan)))
}

#[cfg(not(unix))]
fn connect_monitor(_: &mut Command, _: Plan) -> io::Result<Option<Monitor>> {
    Ok(None)
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only `pre_exec` runs code in the child")]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::{CommandExt, parent_id};

    use rustix::process::{Signal, set_parent_process_death_signal};

    let runner = process::id();
    let arm = move || {
        // Where a sandbox refuses this, the other two ways still hold.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        // The runner may have died before that took effect.
        if parent_id() == runner {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) };
}

/// Delivers a stream as it comes. The queue is bounded, so a slow reader holds the guest back.
fn read_in_pieces(mut stream: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::sync_channel(64);
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        loop {
            match stream.read(&mut buffer) {
                Ok(len @ 1..) if sender.send(buffer[..len].to_vec()).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
    });
    receiver
}

/// Writes what it is sent. A guest that never reads blocks only this thread.
fn write_in_pieces(mut stream: impl Write + Send + 'static) -> SyncSender<Vec<u8>> {
    let (sender, receiver) = mpsc::sync_channel::<Vec<u8>>(4);
    thread::spawn(move || {
        receiver
            .iter()
            .try_for_each(|bytes| stream.write_all(&bytes))
    });
    sender
}

/// Delivers the start of a stream, and throws the rest away.
fn read_start(mut stream: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut start = Vec::new();
        let _ = stream
            .by_ref()
            .take(MAX_STDERR_BYTES)
            .read_to_end(&mut start);
        let _ = sender.send(start);
        let _ = io::copy(&mut stream, &mut io::sink());
    });
    receiver
}
