//! The QEMU process: its output, its deadline, and its end.
//!
//! No QEMU outlives the runner. It is killed when its [`Qemu`] is dropped, by the handler for
//! Ctrl-C and other requests to stop, and on Linux by the kernel if the runner is killed outright.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::machine::Machine;
use crate::resident::resident_bytes;

const MAX_STDERR_BYTES: u64 = 16 << 10;
/// What shells give a command that Ctrl-C ended.
const INTERRUPTED_STATUS: i32 = 130;

static RUNNING: Mutex<Vec<Weak<Mutex<Child>>>> = Mutex::new(Vec::new());

/// A running QEMU.
pub(crate) struct Qemu {
    child: Arc<Mutex<Child>>,
    serial: Receiver<Vec<u8>>,
    answers: SyncSender<()>,
    stderr: Receiver<Vec<u8>>,
    deadline: Option<Instant>,
}

/// What happened next.
pub(crate) enum Progress {
    /// The guest sent these bytes.
    Serial(Vec<u8>),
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
        machine: &Machine,
        kernel: &Path,
        command_line: &str,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-display", "none", "-nic", "none", "-serial", "stdio"])
            .args(machine.qemu_arguments())
            .args(["-append", command_line, "-kernel"])
            .arg(kernel)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        stop_all_on_signal();

        // Held from before the process exists, so that the signal handler cannot miss it.
        let mut running = locked(&RUNNING);
        let child = command.spawn();
        let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
        let serial = read_in_pieces(child.stdout.take().expect("it was piped"));
        let answers = write_answers(child.stdin.take().expect("it was piped"));
        let stderr = read_start(child.stderr.take().expect("it was piped"));
        let child = Arc::new(Mutex::new(child));
        running.retain(|child| child.strong_count() > 0);
        running.push(Arc::downgrade(&child));

        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(Self {
            child,
            serial,
            answers,
            stderr,
            deadline,
        })
    }

    /// Reads QEMU's resident size, and then lets the kernel go on from its checkpoint.
    pub(crate) fn pass_checkpoint(&self) -> Option<u64> {
        let bytes = resident_bytes(locked(&self.child).id());
        // The queue is full only if the kernel does not wait for its answers.
        let _ = self.answers.try_send(());
        bytes
    }

    pub(crate) fn wait(&mut self) -> Result<Progress> {
        loop {
            let left = match self.deadline {
                Some(deadline) => deadline.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            // Checked first, or a guest that floods the line would never time out.
            if left.is_zero() {
                return Ok(Progress::TimedOut);
            }
            match self.serial.recv_timeout(left) {
                Ok(bytes) => return Ok(Progress::Serial(bytes)),
                Err(RecvTimeoutError::Timeout) => continue,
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

fn stop_all_on_signal() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // This fails if the program that calls the runner has a handler, which then has the say.
        let _ = ctrlc::set_handler(|| {
            let running = locked(&RUNNING);
            running
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|child| stop(&child));
            process::exit(INTERRUPTED_STATUS);
        });
    });
}

#[cfg(target_os = "linux")]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::{CommandExt, parent_id};

    let runner = process::id();
    let arm = move || {
        // SAFETY: this option takes a signal number, and touches no memory.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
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

/// Writes a byte for each request. A guest that never reads blocks only this thread.
fn write_answers(mut stream: impl Write + Send + 'static) -> SyncSender<()> {
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::spawn(move || receiver.iter().try_for_each(|()| stream.write_all(b"\n")));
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
