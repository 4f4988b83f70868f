//! Links the kernel with the script that `runheap-arch` provides.

fn main() {
    // Cargo adds the flags of every folder above this one, and the linker can't take it twice.
    let flags = std::env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if !flags.contains("-Trunheap.x") {
        println!("cargo::rustc-link-arg=-Trunheap.x");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
