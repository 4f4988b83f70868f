//! Sends records, with no buffer and no allocation.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use postcard::ser_flavors::Flavor;

use crate::marks;
use crate::platform::{platform, write};
use crate::records::{Control, Origin, Record};
use crate::wire::{self, Checksum};

/// Sends a record to the runner, from any context.
#[doc(hidden)]
pub fn send<R: Record>(record: &R) {
    with_line(|| write_record(record));
}

/// Sends bytes that are framed already, within [`with_line`].
#[doc(hidden)]
pub fn send_frame(frame: &[u8]) {
    frame.iter().copied().for_each(write);
}

/// Runs `f` with the line to itself.
#[doc(hidden)]
pub fn with_line(f: impl FnOnce()) {
    let token = platform().lock();
    introduce();
    f();
    // SAFETY: the token is from the `lock` above, and every `lock` since has been undone.
    unsafe { platform().unlock(token) };
}

/// Says where the kernel is, unless that has been said. The caller holds the line.
pub(crate) fn introduce() {
    static SAID: AtomicBool = AtomicBool::new(false);
    // A microcontroller's code runs where it was linked, and its flash is scarce.
    if cfg!(target_arch = "arm") || SAID.load(Relaxed) {
        return;
    }
    SAID.store(true, Relaxed);
    let address = (&raw const marks::ORIGIN).addr() as u64;
    write_record(&Origin { address });
}

fn write_record<R: Record>(record: &R) {
    let mut checksum = wire::open(wire::RECORD, write);
    if postcard::serialize_with_flavor(&(R::KIND, record), Payload(&mut checksum)).is_err() {
        // The runner counts a frame with a wrong checksum as lost.
        checksum.0 = !checksum.0;
    }
    wire::close(checksum, write);
}

/// Ends the run, and tells the runner whether it passed.
pub fn exit(passed: bool) -> ! {
    marks::leave(marks::EXIT);
    // Never undone, so that no other CPU starts a frame that it cannot finish.
    platform().lock();
    send(&Control::Exit { passed });
    platform().exit(passed)
}

struct Payload<'a>(&'a mut Checksum);

impl Flavor for Payload<'_> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        *self.0 = wire::append(*self.0, &[byte], write);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
