//! Has the linker find `runheap.x` here, which makes these cortex-m-rt programs.

fn main() {
    println!(
        "cargo::rustc-link-search={}",
        std::env::var("CARGO_MANIFEST_DIR").unwrap()
    );
    println!("cargo::rerun-if-changed=memory.x");
}
