//! Sets `cfg(core_allocator)` if the feature `allocator_api` is on, and the compiler has that trait.
//! So a stable compiler can still build every feature.

use std::process::{Command, Stdio};
use std::{env, fs, io, path::Path};

/// It fails on a stable compiler, and on one whose trait has another shape.
const PROBE: &str = "
    #![no_std]
    #![feature(allocator_api)]
    use core::{alloc::*, ptr::NonNull};
    pub struct Probe;
    unsafe impl Allocator for Probe {
        fn allocate(&self, _: Layout) -> Result<NonNull<[u8]>, AllocError> { Err(AllocError) }
        unsafe fn deallocate(&self, _: NonNull<u8>, _: Layout) {}
    }
";

fn main() -> io::Result<()> {
    let variable = |name| env::var_os(name).ok_or_else(|| io::Error::other(name));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(core_allocator)");
    if variable("CARGO_FEATURE_ALLOCATOR_API").is_err() {
        return Ok(());
    }

    println!("cargo::rerun-if-env-changed=RUSTC_BOOTSTRAP");
    let out = variable("OUT_DIR")?;
    let source = Path::new(&out).join("probe.rs");
    fs::write(&source, PROBE)?;
    // For the host, since a kernel's own `core` may not have been built yet.
    let status = Command::new(variable("RUSTC")?)
        .args(["--crate-name=runheap", "--crate-type=lib", "--edition=2021"])
        .args(["--emit=metadata", "--out-dir"])
        .args([out, source.into()])
        .stderr(Stdio::null())
        .status()?;
    if status.success() {
        println!("cargo::rustc-cfg=core_allocator");
    }
    Ok(())
}
