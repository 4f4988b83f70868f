//! The `runheap` command, for this package's tests.

fn main() -> std::process::ExitCode {
    runheap_runner::run(std::env::args_os().skip(1))
}
