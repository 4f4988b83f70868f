//! What the commands that boot a kernel have in common.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::base::console::{self, Console};
use crate::base::screen::Screen;
use crate::build::{cargo, setup};
use crate::vm::{Event, Guest, Input, Kernel, Launch, Machine};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How many bytes of records a command keeps from one boot.
pub(super) const RECORD_BUDGET_BYTES: usize = 16 << 20;

/// The guest ran, and did not pass. Any other error means that the command or set-up was wrong.
#[derive(Debug)]
pub(crate) struct Failed(pub(super) String);

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failed {}

/// Builds one of runheap's own kernels, and loads it.
pub(super) fn build(machine: &Machine, package: &str, binary: &str) -> Result<Guest> {
    // Any question about QEMU comes before the long build.
    setup::qemu(machine.board)?;
    load(
        machine,
        &cargo::build_kernel(machine.board, package, binary)?,
        Launch::default(),
    )
}

pub(super) fn load(machine: &Machine, file: &Path, launch: Launch) -> Result<Guest> {
    let machine = machine.with(&launch);
    let mut kernel = Kernel::load(file, &machine, &launch)?;
    if let [first, ..] = launch.values(&["-serial"])[..]
        && !["stdio", "mon:stdio", "none", "null"].contains(&first)
    {
        console::warning(&format!(
            "the first serial port is the runner's, so `-serial {first}` is the second"
        ));
    }
    let qemu = setup::qemu(machine.board)?;
    kernel.image.find_loaders(&qemu, &launch)?;
    Ok(Guest {
        kernel: Arc::new(kernel),
        launch,
        input: Input::Nothing,
        qemu,
        machine,
    })
}

/// Boots the guest once, shows its text and logs as they come, and passes on all else.
pub(super) fn watch(
    guest: &Guest,
    command_line: &str,
    console: Console,
    mut listener: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<()> {
    let name = guest
        .kernel
        .path()
        .file_name()
        .unwrap_or_default()
        .display();
    console::status("Booting", &format!("{name} ({})", guest.machine.summary()));

    let start = Instant::now();
    let timeout = guest.machine.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut screen = Screen::new(console, guest.launch.raw);
    let verdict = guest.boot(command_line, timeout, |event| {
        match event {
            Event::Text(text) => screen.show(text),
            Event::Log(log) => {
                screen.end_line();
                log.print(console);
            }
            other => listener(other)?,
        }
        Ok(())
    });
    drop(screen);
    verdict?.map_err(|failure| Failed(failure.description))?;
    console::status(
        "Finished",
        &format!("{name} in {:.1} s", start.elapsed().as_secs_f64()),
    );
    Ok(())
}
