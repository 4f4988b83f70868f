//! The `runheap` command.

fn main() -> std::process::ExitCode {
    runheap_runner::run(std::env::args_os().skip(1))
}
