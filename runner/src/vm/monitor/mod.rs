//! Looks into a machine from outside, through QEMU's monitor. It needs no code in the guest.
//!
//! QEMU starts stopped, and stays when the machine resets or turns off. A thread here lets it run,
//! takes samples if those are wanted, looks at a machine that has hung or reset, and tells QEMU
//! to quit.

mod cpu;
mod qmp;
mod rules;
mod walk;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub(super) use self::cpu::Cpu;
use self::qmp::{End, Message, Qmp};
use self::walk::{Memory, Walker};
use crate::wire::Program;

/// How long the machine runs between two samples. No usual timer's period is a multiple of it.
const SAMPLE_TIME: Duration = Duration::from_micros(3_700);
const MAX_STACKS: usize = 100_000;
/// A PC's screen in text mode: rows of cells, each a character and its colours.
const SCREEN: u64 = 0xb_8000;
const ROW_BYTES: u64 = 80 * 2;
const ROWS: u64 = 25;

/// What to do while a machine runs.
pub(super) struct Plan {
    pub(super) program: Option<Arc<Program>>,
    pub(super) task: Task,
    /// Whether it is left to a debugger to start the machine.
    pub(super) waits: bool,
    pub(super) has_screen: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Task {
    Wait,
    Sample,
    /// End the run as soon as it is known where the kernel was loaded.
    Locate,
}

/// What was seen of one boot.
#[derive(Default)]
pub(super) struct Sight {
    pub(super) was_reset: bool,
    pub(super) was_turned_off: bool,
    pub(super) has_panicked: bool,
    /// How far the loader moved the kernel.
    pub(super) offset: Option<u64>,
    /// After a hang or a reset, each CPU and its stack, innermost first.
    pub(super) cpus: Vec<(Cpu, Vec<u64>)>,
    /// The lines of text that were on the screen then.
    pub(super) screen: Vec<String>,
    pub(super) samples: Option<Samples>,
}

/// Where the CPUs were, each time that the machine was stopped for a moment.
#[derive(Default)]
pub(crate) struct Samples {
    /// How often each stack was seen, by its CPU and its addresses, innermost first.
    pub(crate) stacks: BTreeMap<(u32, Vec<u64>), u64>,
    /// For each CPU, how often it was outside the kernel, and how often there was no room.
    pub(crate) missed: BTreeMap<u32, [u64; 2]>,
    pub(crate) pointer_bytes: u8,
    rounds: u32,
    /// For how long the machine ran in those.
    time: Duration,
}

impl Samples {
    pub(crate) fn hertz(&self) -> u64 {
        (f64::from(self.rounds) / self.time.as_secs_f64().max(1e-9)).round() as u64
    }

    fn add(&mut self, cpu: &Cpu, stack: Option<Vec<u64>>) {
        let [outside, no_room] = self.missed.entry(cpu.index).or_default();
        match stack.map(|stack| (cpu.index, stack)) {
            None => *outside += 1,
            Some(key) if self.stacks.len() < MAX_STACKS || self.stacks.contains_key(&key) => {
                *self.stacks.entry(key).or_default() += 1;
                self.pointer_bytes = self.pointer_bytes.max(cpu.word_bytes as u8);
            }
            Some(_) => *no_room += 1,
        }
    }
}

pub(super) struct Monitor {
    thread: JoinHandle<Sight>,
    messages: Sender<Message>,
}

impl Monitor {
    pub(super) fn start(
        from_qemu: impl Read + Send + 'static,
        to_qemu: impl Write + Send + 'static,
        plan: Plan,
    ) -> Self {
        let (messages, received) = mpsc::channel();
        qmp::listen(from_qemu, messages.clone());
        let thread = thread::spawn(move || {
            let qmp = Qmp::open(Box::new(to_qemu), received);
            qmp.map_or_else(Sight::default, |qmp| watch(qmp, plan))
        });
        Self { thread, messages }
    }

    /// Asks for a last look at the machine, if it is still there.
    pub(super) fn time_is_up(&self) {
        let _ = self.messages.send(Message::End(End::TimeIsUp));
    }

    pub(super) fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until the last look is over, or QEMU is gone.
    pub(super) fn sight(self) -> Sight {
        drop(self.messages);
        self.thread.join().unwrap_or_default()
    }
}

fn watch(mut qmp: Qmp, plan: Plan) -> Sight {
    let mut walker = Walker::new(plan.program);
    let mut samples = Samples::default();
    let period = match plan.task {
        Task::Wait => Duration::MAX,
        Task::Sample | Task::Locate => SAMPLE_TIME,
    };
    let end = loop {
        if !plan.waits {
            qmp.execute("cont");
        }
        let resumed = Instant::now();
        if let Some(end) = qmp.wait(period) {
            break end;
        }
        let ran = resumed.elapsed();
        let cpus = look(&mut qmp, &mut walker);
        if !walker.has_started() || cpus.is_empty() {
            continue;
        }
        if plan.task == Task::Locate {
            break End::TurnedOff;
        }
        (samples.rounds, samples.time) = (samples.rounds + 1, samples.time + ran);
        for cpu in &cpus {
            let is_inside = walker.is_code(cpu.frame.pc);
            let stack = is_inside.then(|| walker.walk(&mut Memory::new(&mut qmp, cpu)));
            samples.add(cpu, stack);
        }
    };

    let mut sight = Sight {
        was_reset: end == End::Reset,
        was_turned_off: end == End::TurnedOff,
        has_panicked: end == End::Panicked,
        samples: (plan.task == Task::Sample).then_some(samples),
        ..Sight::default()
    };
    if matches!(end, End::Reset | End::Panicked | End::TimeIsUp) {
        for cpu in look(&mut qmp, &mut walker) {
            let stack = walker.walk(&mut Memory::new(&mut qmp, &cpu));
            sight.cpus.push((cpu, stack));
        }
        if plan.has_screen {
            sight.screen = screen(&qmp.read(0, "xp", SCREEN, ROWS * ROW_BYTES));
        }
    }
    qmp.execute("quit");
    sight.offset = walker.offset;
    sight
}

/// Stops the machine, and gives its CPUs.
fn look(qmp: &mut Qmp, walker: &mut Walker) -> Vec<Cpu> {
    qmp.execute("stop");
    let cpus = Cpu::parse_all(&qmp.ask(0, "info registers -a").unwrap_or_default());
    for cpu in &cpus {
        walker.locate(&mut Memory::new(qmp, cpu));
    }
    cpus
}

/// The rows that have any text.
fn screen(cells: &[u8]) -> Vec<String> {
    let letter = |&byte: &u8| {
        if byte.is_ascii_graphic() {
            byte.into()
        } else {
            ' '
        }
    };
    let row = |cells: &[u8]| cells.iter().step_by(2).map(letter).collect::<String>();
    let rows = cells.chunks(ROW_BYTES as usize).map(row);
    let rows = rows.map(|row| row.trim_end().to_owned());
    rows.filter(|row| !row.is_empty()).collect()
}
