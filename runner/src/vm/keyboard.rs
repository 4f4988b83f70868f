//! Standard input, passed on to the guest's serial line.

use std::io::{self, IsTerminal, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::thread;

pub(crate) use self::terminal::restore as restore_terminal;

/// While this lives, a terminal passes on each key as it is struck, and echoes none.
pub(crate) struct Keyboard {
    typed: Arc<AtomicBool>,
}

impl Keyboard {
    pub(crate) fn connect(line: SyncSender<Vec<u8>>) -> Self {
        let typed = Arc::new(AtomicBool::new(false));
        let at_terminal = io::stdin().is_terminal();
        if !at_terminal || terminal::take() {
            let typed = typed.clone();
            thread::spawn(move || {
                let mut buffer = [0; 256];
                while let Ok(len @ 1..) = io::stdin().read(&mut buffer) {
                    typed.store(at_terminal, Relaxed);
                    if line.send(buffer[..len].to_vec()).is_err() {
                        break;
                    }
                }
            });
        }
        Self { typed }
    }

    /// Whether a person has struck a key.
    pub(crate) fn is_in_use(&self) -> bool {
        self.typed.load(Relaxed)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        restore_terminal();
    }
}

#[cfg(unix)]
mod terminal {
    use std::io::stdin;
    use std::sync::{Mutex, PoisonError};

    use rustix::process::getpgrp;
    use rustix::termios::{
        InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp,
        tcsetattr,
    };

    static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

    /// False in a background job, which the system would stop for touching the terminal.
    pub(super) fn take() -> bool {
        if tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp()) {
            return false;
        }
        let Ok(saved) = tcgetattr(stdin()) else {
            return true;
        };
        // Ctrl-C still ends the run. The other signal keys would leave the terminal as it is here.
        let mut modes = saved.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
        modes.input_modes -= InputModes::ICRNL | InputModes::IXON;
        for (code, value) in [
            (SpecialCodeIndex::VSUSP, libc::_POSIX_VDISABLE),
            (SpecialCodeIndex::VQUIT, libc::_POSIX_VDISABLE),
            (SpecialCodeIndex::VMIN, 1),
            (SpecialCodeIndex::VTIME, 0),
        ] {
            modes.special_codes[code] = value;
        }
        let mut slot = SAVED.lock().unwrap_or_else(PoisonError::into_inner);
        *slot = Some(saved);
        let _ = tcsetattr(stdin(), OptionalActions::Now, &modes);
        true
    }

    pub(crate) fn restore() {
        let mut slot = SAVED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(saved) = slot.take() {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &saved);
        }
    }
}

/// Here a terminal keeps its modes, so keys arrive a line at a time.
#[cfg(not(unix))]
mod terminal {
    pub(super) fn take() -> bool {
        true
    }

    pub(crate) fn restore() {}
}
