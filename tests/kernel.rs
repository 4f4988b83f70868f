//! Runs the kernel tests as part of `cargo test`.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    runheap_runner::run(["test".into()].into_iter().chain(env::args_os().skip(1)))
}
