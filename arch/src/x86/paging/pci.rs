//! Just enough of PCI's configuration space to find a device with I/O ports, and turn it on.

use bitflags::bitflags;
use x86_64::instructions::port::Port;

const CONFIG_ADDRESS: u16 = 0xcf8;
const CONFIG_DATA: u16 = 0xcfc;
const ENABLE: u32 = 1 << 31;

// Offsets in a function's header.
const ID: u32 = 0x00;
const COMMAND: u32 = 0x04;
const HEADER_TYPE: u32 = 0x0c;
const BAR0: u32 = 0x10;

const ABSENT: u32 = u32::MAX;
const MULTI_FUNCTION: u32 = 1 << 23;
const BAR_IS_IO: u32 = 1;

bitflags! {
    struct Command: u16 {
        const IO_SPACE = 1 << 0;
        const BUS_MASTER = 1 << 2;
        const INTERRUPT_DISABLE = 1 << 10;
    }
}

/// A bus, device and function. Holding one proves that the configuration ports are ours.
#[derive(Clone, Copy)]
pub(super) struct Function(u32);

impl Function {
    /// # Safety
    /// Nothing else may use the configuration ports, or the device, while the result is used.
    pub(super) unsafe fn find(vendor: u16, device: u16) -> Option<Self> {
        let id = u32::from(device) << 16 | u32::from(vendor);
        (0..256 * 32)
            .map(|slot| Self(slot << 11))
            .filter(|first| first.read(ID) != ABSENT)
            .flat_map(|first| {
                let is_multi = first.read(HEADER_TYPE) & MULTI_FUNCTION != 0;
                (0..if is_multi { 8 } else { 1 }).map(move |index| Self(first.0 | index << 8))
            })
            .find(|function| function.read(ID) == id)
    }

    fn select(self, offset: u32) {
        // SAFETY: the port is ours, and this only chooses a register.
        unsafe { Port::new(CONFIG_ADDRESS).write(ENABLE | self.0 | offset) };
    }

    fn read(self, offset: u32) -> u32 {
        self.select(offset);
        // SAFETY: the port is ours, and reading a header changes nothing.
        unsafe { Port::new(CONFIG_DATA).read() }
    }

    /// Turns on the ports of the first BAR and the device's access to memory, with no interrupts.
    /// Returns the first port, if the firmware gave it any.
    pub(super) fn enable_ports(self) -> Option<u16> {
        let bar = self.read(BAR0);
        let base = u16::try_from(bar & !3).ok();
        let base = base.filter(|&base| bar & BAR_IS_IO != 0 && base != 0)?;
        let command = Command::from_bits_retain(self.read(COMMAND) as u16) | Command::all();
        self.select(COMMAND);
        // SAFETY: the device is ours, and touches no memory until its driver names some.
        unsafe { Port::new(CONFIG_DATA).write(command.bits()) };
        Some(base)
    }
}
