//! Puts the board's linker script where `-Trunheap.x` finds it.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    println!("cargo::rerun-if-changed=build.rs");

    let script = format!("src/{}/link.x", variable("CARGO_CFG_TARGET_ARCH")?);
    let boots =
        variable("CARGO_FEATURE_BOOT").is_ok() && variable("CARGO_CFG_TARGET_OS")? == "none";
    if boots && Path::new(&script).exists() {
        let out = variable("OUT_DIR")?;
        fs::copy(&script, Path::new(&out).join("runheap.x"))?;
        println!("cargo::rerun-if-changed={script}");
        println!("cargo::rustc-link-search={out}");
    }
    Ok(())
}
