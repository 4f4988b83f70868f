//! The options that describe the virtual machine.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use object::Architecture;

use super::launch::Launch;
use crate::base::board::{BOARDS, Board, CORTEX_M3};
use crate::base::units::size;

const GDB_ADDRESS: &str = "127.0.0.1:1234";
/// The most that Arm's `virt` can have with its default interrupt controller.
const GIC_V2_CPUS: u8 = 8;
/// Without this, KVM's PIT holds back each tick until the last has had an end of interrupt. The
/// profiler takes its ticks as NMIs, which have none.
const STEADY_KVM_PIT: &str = "kvm-pit.lost_tick_policy=discard";

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = Machine::HEADING)]
pub(crate) struct Machine {
    /// The board to emulate
    #[arg(long, global = true, default_value = BOARDS[0].name, value_parser = board_parser())]
    pub(crate) board: &'static Board,

    /// The CPUs that are present [default: 1, and 2 for the demo]
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    cpus: Option<u8>,

    /// The CPUs that the firmware lists as possible [default: as many as --cpus]
    #[arg(long, global = true, value_name = "N")]
    max_cpus: Option<u8>,

    /// The CPU model, as QEMU names it
    #[arg(long, global = true, value_name = "MODEL")]
    cpu: Option<String>,

    /// RAM, such as 64M or 2G; a bare number is in MiB [default: 512M]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,

    /// Leave out the virtio-balloon device, which gives free pages to the host
    #[arg(long, global = true)]
    no_balloon: bool,

    /// How QEMU runs the guest's code
    #[arg(long, global = true, default_value = "tcg")]
    accel: Accelerator,

    /// The deadline of each boot [default: 120, and 60 for a test]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = parse_seconds)]
    pub(crate) timeout: Option<Duration>,

    /// Wait for a debugger before the first instruction, with no deadline
    #[arg(long, global = true)]
    pub(crate) gdb: bool,

    /// The accelerators that the user's own arguments for QEMU name, in place of `accel`.
    #[arg(skip)]
    own_accelerators: Vec<String>,

    /// It is not the runner's, and nothing is known of it.
    #[arg(skip)]
    is_remote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Accelerator {
    /// Emulation, which works everywhere
    Tcg,
    /// Linux's hypervisor
    Kvm,
    /// macOS's hypervisor
    Hvf,
}

impl Accelerator {
    fn name(self) -> &'static str {
        match self {
            Self::Tcg => "tcg",
            Self::Kvm => "kvm",
            Self::Hvf => "hvf",
        }
    }
}

impl Machine {
    pub(crate) const HEADING: &str = "Machine";

    /// Refuses options that are wrong together.
    pub(crate) fn check(&self) -> Result<()> {
        let (cpus, most) = (self.cpus(), self.max_cpus());
        ensure!(most >= cpus, "--max-cpus {most} is less than --cpus {cpus}");
        let (board, fixed) = (self.board.name, self.board.default_memory_bytes);
        ensure!(
            !self.board.is_microcontroller || (most, self.memory_bytes()) == (1, fixed),
            "the board {board} has 1 CPU and {}: --cpus and --memory cannot change that",
            size(fixed)
        );
        ensure!(
            self.memory_bytes() >= self.board.least_memory_bytes,
            "--memory is too small: the board {} needs {}",
            self.board.name,
            size(self.board.least_memory_bytes)
        );
        Ok(())
    }

    /// Whatever sends the bytes that the runner only listens to.
    pub(crate) fn remote(&self) -> Self {
        Self {
            is_remote: true,
            ..self.clone()
        }
    }

    /// The Cortex-M3, with this machine's deadline.
    pub(crate) fn microcontroller(&self) -> Self {
        Self {
            board: &CORTEX_M3,
            cpus: None,
            max_cpus: None,
            cpu: None,
            memory: None,
            accel: Accelerator::Tcg,
            gdb: false,
            ..self.clone()
        }
    }

    /// This machine, with a second CPU if it can have one and the user has named no number.
    pub(crate) fn preferring_two_cpus(&self) -> Self {
        let has_room = !self.board.is_microcontroller && self.max_cpus != Some(1);
        Self {
            cpus: self.cpus.or(has_room.then_some(2)),
            ..self.clone()
        }
    }

    /// This machine, with what the user's own arguments for QEMU change.
    pub(crate) fn with(&self, launch: &Launch) -> Self {
        let mut machine = self.clone();
        let count = |key| launch.setting(&["-smp"], "cpus", key)?.parse::<u8>().ok();
        let topology = ["sockets", "dies", "clusters", "cores", "threads"].map(count);
        let product = topology.into_iter().flatten().reduce(u8::saturating_mul);
        let cpus = count("cpus").or(count("maxcpus")).or(product);
        machine.cpus = cpus.or(self.cpus);

        let memory = launch.setting(&["-m"], "size", "size").and_then(|text| {
            // QEMU takes fractions too.
            let (number, unit) =
                text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            let unit = parse_size(&format!("1{unit}")).ok()?;
            Some((number.parse::<f64>().ok()? * unit as f64) as u64)
        });
        machine.memory = memory.or(self.memory);

        let of_machine = launch.setting(&["-machine", "-M"], "type", "accel");
        let names = (launch.values(&["-accel"]).into_iter())
            .filter_map(|list| Some(list.split(',').next()?.trim_start_matches("accel=")))
            .chain(of_machine.into_iter().flat_map(|list| list.split(':')))
            .chain(launch.sets(&["-enable-kvm"]).then_some("kvm"));
        machine.own_accelerators = names.map(String::from).collect();
        machine.own_accelerators.dedup();
        machine
    }

    /// Those that QEMU tries, in order.
    fn accelerators(&self) -> String {
        match &self.own_accelerators[..] {
            [] => self.accel.name().into(),
            own => own.join(" or "),
        }
    }

    fn may_be_kvm_pc(&self) -> bool {
        self.board.is_pc() && self.accelerators().contains(Accelerator::Kvm.name())
    }

    /// KVM gives a guest the host's counters whatever CPU it claims to be, so QEMU's own choice
    /// would have the kernel program them with another part's event codes.
    fn cpu_model(&self, launch: &Launch) -> Option<&str> {
        // `max` is the host under KVM, and is also there if QEMU falls back on emulation.
        let host = if self.is_emulated() { "max" } else { "host" };
        let is_open = self.may_be_kvm_pc() && !launch.sets(&["-cpu"]);
        self.cpu.as_deref().or(is_open.then_some(host))
    }

    fn cpus(&self) -> u8 {
        self.cpus.unwrap_or(1)
    }

    fn max_cpus(&self) -> u8 {
        self.max_cpus.unwrap_or(self.cpus())
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.memory.unwrap_or(self.board.default_memory_bytes)
    }

    /// Whether times that the guest measures may be QEMU's, and no real CPU's.
    pub(crate) fn is_emulated(&self) -> bool {
        !self.is_remote && self.accelerators().contains(Accelerator::Tcg.name())
    }

    /// Where QEMU waits for a debugger, if it does.
    pub(crate) fn gdb_address(&self) -> Option<&'static str> {
        self.gdb.then_some(GDB_ADDRESS)
    }

    /// The options that make this machine, but for those that `launch` has too.
    pub(crate) fn qemu_arguments(&self, launch: &Launch) -> Vec<String> {
        let mut arguments: Vec<_> = self
            .board
            .qemu_arguments
            .iter()
            .map(|&a| a.into())
            .collect();
        let mut add = |option: &str, value: String| arguments.extend([option.into(), value]);
        if self.own_accelerators.is_empty() {
            add("-accel", self.accel.name().into());
        }
        if !launch.sets(&["-smp"]) {
            add(
                "-smp",
                format!("{},maxcpus={}", self.cpus(), self.max_cpus()),
            );
        }
        let is_arm = self.board.architectures.contains(&Architecture::Aarch64);
        if is_arm && self.max_cpus().max(self.cpus()) > GIC_V2_CPUS && launch.machine().is_none() {
            add("-machine", "gic-version=3".into());
        }
        if !self.board.is_microcontroller {
            add("-m", format!("{}K", self.memory_bytes() >> 10));
        }
        if let Some(balloon) = self
            .board
            .balloon
            .filter(|_| !self.no_balloon && launch.has_pci())
        {
            add("-device", balloon.into());
        }
        if self.may_be_kvm_pc() {
            add("-global", STEADY_KVM_PIT.into());
        }
        if let Some(model) = self.cpu_model(launch) {
            add("-cpu", model.into());
        }
        if let Some(address) = self.gdb_address() {
            add("-gdb", format!("tcp:{address}"));
            arguments.push("-S".into());
        }
        arguments
    }

    pub(crate) fn summary(&self) -> String {
        if self.is_remote {
            return "from a capture, which does not say whether its machine was emulated".into();
        }
        let plural = if self.cpus() == 1 { "" } else { "s" };
        let (board, accel) = (self.board.name, self.accelerators());
        format!(
            "{board}, {} CPU{plural}, {}, {accel}",
            self.cpus(),
            size(self.memory_bytes())
        )
    }
}

fn board_parser() -> impl TypedValueParser<Value = &'static Board> {
    PossibleValuesParser::new(BOARDS.iter().map(|board| board.name)).try_map(|name| {
        BOARDS
            .iter()
            .find(|board| board.name == name)
            .ok_or("unknown board")
    })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a whole number and a unit, such as 64M or 2G";
    let digits = text
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => 10,
        "" | "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return Err(EXPECTED),
    };
    let number: u64 = number.parse().map_err(|_| EXPECTED)?;
    number
        .checked_mul(1 << shift)
        .ok_or("that is more than 64 bits can count")
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .filter(|time| !time.is_zero())
        .ok_or("expected a number of seconds above zero")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units_and_default_to_mebibytes() {
        for text in ["2G", "2g", "2GiB", "2 GB", "2048", "2048M", "2097152k"] {
            assert_eq!(parse_size(text), Ok(2 << 30), "{text}");
        }
        for text in ["", "M", "-1", "1.5G", "12X", "1,slots=4", "99999999999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_timeout_is_a_finite_time_above_zero() {
        assert_eq!(parse_seconds("0.5"), Ok(Duration::from_millis(500)));
        for text in ["0", "-1", "nan", "inf", "1e30", "soon"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }
}
