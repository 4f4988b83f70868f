//! Names some kinds of target for `cfg`, and puts the board's linker script where `-Trunheap.x` finds it.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    println!("cargo::rerun-if-changed=build.rs");

    let (target, os) = (variable("TARGET")?, variable("CARGO_CFG_TARGET_OS")?);
    println!("cargo::rustc-check-cfg=cfg(privileged, cortex_m, kernel_isa)");
    // No operating system lies between the code and the machine.
    if os == "none" || os == "uefi" {
        println!("cargo::rustc-cfg=privileged");
    }
    // The architectures on which kernels run, for which there are locks, stack walks and SMP.
    let arch = variable("CARGO_CFG_TARGET_ARCH")?;
    if matches!(
        (&*arch, &*os),
        ("x86_64", "none" | "uefi") | ("aarch64" | "riscv64", "none")
    ) {
        println!("cargo::rustc-cfg=kernel_isa");
    }
    // Stable Rust has no `cfg` that tells these from other Arm CPUs.
    let profiles = [
        "thumbv6m-",
        "thumbv7m-",
        "thumbv7em-",
        "thumbv8m.",
        "thumbv8.1m.",
    ];
    if os == "none" && profiles.iter().any(|it| target.starts_with(it)) {
        println!("cargo::rustc-cfg=cortex_m");
    }

    if variable("CARGO_FEATURE_BOOT").is_err() || os != "none" {
        return Ok(());
    }
    let swaps = variable("CARGO_CFG_TARGET_HAS_ATOMIC").is_ok_and(|sizes| sizes.contains("ptr"));
    let parts: &[&str] = match arch.as_str() {
        "x86_64" => &["pc/link.x"],
        "arm" if swaps => &["cortex_m/mps2.x", "firmware/sections.x"],
        "arm" => &["cortex_m/microbit.x", "firmware/sections.x"],
        "riscv64" => &["riscv64/link.x", "firmware/sections.x"],
        "aarch64" => &["aarch64/link.x"],
        other => {
            println!("cargo::error=the feature `boot` has no board for {other}");
            return Ok(());
        }
    };

    let mut script = String::new();
    for part in parts {
        println!("cargo::rerun-if-changed=src/boards/{part}");
        script += &fs::read_to_string(Path::new("src/boards").join(part))?;
    }
    let out = variable("OUT_DIR")?;
    println!("cargo::rustc-link-search={out}");
    fs::write(Path::new(&out).join("runheap.x"), script)
}
