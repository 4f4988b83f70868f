fn main() {
    println!("cargo::rustc-link-arg=-Tlink.ld");
    println!("cargo::rustc-link-arg=--no-pie");
    if cfg!(feature = "defmt") {
        println!("cargo::rustc-link-arg-bin=logs=-Tdefmt.x");
    }
}
