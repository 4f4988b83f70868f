//! What a board supplies.

/// A board's line to the runner. Name yours with [`platform!`](crate::platform!).
///
/// # Safety
/// From `lock` to the matching `unlock`, no other CPU or task may return from `lock`, and the
/// caller stays on its CPU. An exception on that CPU must get through `lock` without waiting.
pub unsafe trait Platform: Sync {
    /// Takes the line for this CPU, and returns whatever `unlock` needs to undo that.
    fn lock(&self) -> usize;

    /// Undoes one `lock`.
    ///
    /// # Safety
    /// `token` is from this CPU's latest `lock` that has not been undone.
    unsafe fn unlock(&self, token: usize);

    /// Sends one byte, unchanged. It must not log or allocate.
    fn write(&self, byte: u8);

    /// The kernel's command line.
    fn command_line(&self) -> &'static str;

    /// Stops the machine, with the exit status that says whether the kernel passed.
    fn exit(&self, passed: bool) -> !;
}

/// Names the kernel's one [`Platform`], given as a constant expression.
///
/// The linker makes the connection, so logs and crash reports work from the first instruction.
#[macro_export]
macro_rules! platform {
    ($platform:expr) => {
        #[unsafe(no_mangle)]
        static __RUNHEAP_PLATFORM: &dyn $crate::Platform = &$platform;
    };
}

pub(crate) fn platform() -> &'static dyn Platform {
    unsafe extern "Rust" {
        // Only `platform!` defines this symbol, and it does so with this type.
        safe static __RUNHEAP_PLATFORM: &'static dyn Platform;
    }
    __RUNHEAP_PLATFORM
}

pub(crate) fn write(byte: u8) {
    platform().write(byte);
}

/// The value of the word `key=value` on the kernel's command line. That of a bare `key` is empty.
pub fn argument(key: &str) -> Option<&'static str> {
    let words = platform().command_line().split_ascii_whitespace();
    words
        .map(|word| word.split_once('=').unwrap_or((word, "")))
        .find_map(|(name, value)| (name == key).then_some(value))
}
