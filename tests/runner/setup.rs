//! Set-up, on simulated machines: rustc, rustup, cargo, conda and the package managers are scripts.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::{fs, thread};

use crate::fakes::{Fakes, QEMU};
use crate::support::{Exits, runheap};

const RUSTC: &str = r#"
case $1 in
    -vV) printf 'rustc 1.99.0 (%s)\nrelease: 1.99.0\n' "${COMMIT:-abc}";;
    *) echo "$HOME/toolchain";;
esac"#;
const ADD_TARGET: &str = r#"
lib="$HOME/toolchain/lib/rustlib/x86_64-unknown-none/lib"
mkdir -p "$lib" && touch "$lib/libcore-1.rlib""#;
const BUILD_STD: &str = r#"
test -f "$__CARGO_TESTS_ONLY_SRC_ROOT/core/Cargo.toml" || exit 1
sleep 0.2
deps=target/x86_64-unknown-none/release/deps
mkdir -p $deps && cd $deps && touch libcore-1.rlib liballoc-1.rlib libcompiler_builtins-1.rlib"#;
const FETCH_SOURCE: &str = r#"
while [ "$1" != --prefix ]; do shift; done
core="$2/lib/rustlib/src/rust/library/core"
mkdir -p "$core" && touch "$core/Cargo.toml""#;

fn without_target() -> Fakes {
    let fakes = Fakes::new();
    fakes
        .program("rustc", RUSTC)
        .program("cargo", BUILD_STD)
        .program(QEMU, "echo QEMU 1.2");
    fakes
}

fn without_qemu() -> Fakes {
    let fakes = without_target();
    fakes.program("rustup", ADD_TARGET);
    fs::rename(fakes.path("bin").join(QEMU), fakes.path(QEMU)).unwrap();
    fakes
}

fn setup(fakes: &Fakes) -> Command {
    fakes.host(runheap(&["setup"]))
}

fn put_source(fakes: &Fakes, library: &str) {
    let core = fakes.path(library).join("core");
    fs::create_dir_all(&core).unwrap();
    fs::write(core.join("Cargo.toml"), "").unwrap();
}

#[test]
fn rustup_adds_the_target_once() {
    let fakes = without_target();
    fakes.program("rustup", ADD_TARGET);
    for _ in 0..2 {
        setup(&fakes)
            .exits(0)
            .prints(&["in the toolchain", "QEMU 1.2"]);
    }
    assert_eq!(
        fakes.calls("rustup"),
        ["rustup target add x86_64-unknown-none"]
    );
}

#[test]
fn where_rustup_is_forbidden_each_compiler_gets_a_sysroot_from_its_own_source() {
    let fakes = without_target();
    fakes.program("rustup", ADD_TARGET);
    put_source(&fakes, "toolchain/lib/rustlib/src/rust/library");
    for commit in ["abc", "abc", "def"] {
        let run = setup(&fakes)
            .env("RUSTUP_AUTO_INSTALL", "0")
            .env("COMMIT", commit)
            .exits(0);
        run.prints(&["sysroot-1.99.0"]);
    }
    assert_eq!(
        (fakes.calls("rustup").len(), fakes.calls("cargo").len()),
        (0, 2)
    );
}

#[test]
fn where_rustup_fails_rust_src_path_serves() {
    let fakes = without_target();
    fakes.program("rustup", "exit 1");
    let run = || {
        setup(&fakes)
            .env("RUST_SRC_PATH", fakes.path("library"))
            .exits(2)
    };
    run().says(&["rustup failed", "RUST_SRC_PATH is"]);
    put_source(&fakes, "library");
    setup(&fakes)
        .env("RUST_SRC_PATH", fakes.path("library"))
        .exits(0)
        .prints(&["sysroot-"]);
}

#[test]
fn with_no_source_to_be_had_the_choices_are_named() {
    setup(&without_target())
        .exits(2)
        .says(&["rustup target add", "rust-src", "RUST_SRC_PATH"]);
}

#[test]
fn runs_at_once_fetch_and_build_once() {
    let fakes = without_target();
    fakes.program("micromamba", FETCH_SOURCE);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| setup(&fakes).exits(0));
        }
    });
    assert_eq!(
        (fakes.calls("micromamba").len(), fakes.calls("cargo").len()),
        (1, 1)
    );
    assert!(fakes.calls("micromamba")[0].ends_with("rust-src=1.99.0"));
}

#[test]
fn a_build_that_fails_midway_is_not_taken_for_a_sysroot() {
    let fakes = without_target();
    fakes
        .program("conda", FETCH_SOURCE)
        .program("cargo", &format!("{BUILD_STD}; exit 1"));
    setup(&fakes)
        .exits(2)
        .says(&["cannot set up the target", "cargo failed"]);
    fakes.program("cargo", BUILD_STD);
    setup(&fakes).exits(0);
    assert_eq!(fakes.calls("cargo").len(), 2);
}

#[test]
fn with_no_terminal_root_installs_qemu_and_others_are_told_how() {
    for (manager, install) in [
        (
            "apt-get",
            "apt-get install -y --no-install-recommends qemu-system-x86",
        ),
        ("dnf", "dnf install -y qemu-system-x86-core"),
        ("pacman", "pacman -S --needed --noconfirm qemu-system-x86"),
        ("brew", "brew install qemu"),
    ] {
        let fakes = without_qemu();
        fakes.program(manager, &format!(r#"ln -f "$HOME/{QEMU}" "$HOME/bin""#));
        if fs::metadata(fakes.path("bin")).unwrap().uid() == 0 {
            setup(&fakes).exits(0).prints(&["QEMU 1.2"]);
            assert_eq!(fakes.calls(manager).last().unwrap(), install);
        } else {
            setup(&fakes)
                .exits(2)
                .says(&["QEMU is not installed", install]);
            assert!(fakes.calls(manager).is_empty());
        }
    }
}

#[test]
fn a_qemu_that_cannot_be_installed_is_a_wrong_set_up() {
    let fakes = without_qemu();
    fakes
        .host(runheap(&[]))
        .exits(2)
        .says(&["QEMU is not installed", QEMU, "qemu.org"]);
    for script in ["exit 100", "exit 0"] {
        fakes.program("apt-get", script);
        fakes
            .host(runheap(&[]))
            .exits(2)
            .says(&["error:", "apt-get install"]);
    }
}
