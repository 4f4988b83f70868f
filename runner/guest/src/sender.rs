//! Sends records, with no buffer and no allocation.

use postcard::ser_flavors::Flavor;

use crate::marks;
use crate::platform::{platform, write};
use crate::records::{Control, Record};
use crate::wire::{self, Checksum};

/// Sends a record to the runner, from any context.
#[doc(hidden)]
pub fn send<R: Record>(record: &R) {
    let token = platform().lock();
    let mut checksum = wire::open(wire::RECORD, write);
    if postcard::serialize_with_flavor(&(R::KIND, record), Payload(&mut checksum)).is_err() {
        // The runner counts a frame with a wrong checksum as lost.
        checksum.0 = !checksum.0;
    }
    wire::close(checksum, write);
    // SAFETY: the token is from the `lock` above, and every `lock` since has been undone.
    unsafe { platform().unlock(token) };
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
