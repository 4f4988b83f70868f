//! QEMU's arguments as a user's own script has them, or as bootimage passes them.

use std::fs;

use crate::images::{CODE_16, I386, boot, disk, multiboot};
use crate::support::{Exits, runheap, stunt};

#[test]
fn the_users_cpus_and_memory_are_the_machines_and_the_banners() {
    for (words, banner) in [
        ("-smp 2 -m 64", "2 CPUs, 64 MiB, tcg"),
        ("--smp cores=2,threads=2 -m size=1.5G", "4 CPUs, 1.5 GiB"),
        ("-machine q35,accel=tcg -smp cpus=3,maxcpus=4", "3 CPUs"),
        (
            "-accel tcg,thread=single -nographic -monitor stdio",
            "1 CPU",
        ),
    ] {
        let cpus = format!("{} CPUs are online", &banner[..1]);
        let run = stunt("count-cpus").args(["--qemu-args", words]).exits(0);
        run.says(&[banner]).prints(&[&cpus]);
    }
}

#[test]
fn a_machine_without_pci_boots() {
    let file = multiboot(32, I386, [1 << 20; 2]);
    for machine in ["microvm", "isapc"] {
        assert_eq!(boot(&file, &["-M", machine], 0).stdout, "#\n");
    }
}

#[test]
fn a_script_may_name_the_kernel_again_and_ask_for_the_debug_console() {
    let folder = tempfile::tempdir().unwrap();
    // It sends `!` to port 0xe9 first.
    let sector = disk(&[b"\xb0!\xe6\xe9", CODE_16].concat());
    fs::write(folder.path().join("os.img"), sector).unwrap();
    fs::write(folder.path().join("os"), multiboot(64, 62, [1 << 20; 2])).unwrap();
    for (words, output) in [
        ("os.img -drive format=raw,file=./os.img", "#\n"),
        ("os -kernel os -serial mon:stdio -no-shutdown", "#\n"),
        ("-nographic os -append --verbose", "#\n"),
        #[cfg(unix)]
        ("os.img -debugcon stdio --timeout 60", "!#\n"),
    ] {
        let mut command = runheap(&["boot"]);
        command.args(words.split(' ')).current_dir(folder.path());
        assert_eq!(command.exits(0).stdout, output);
    }
}

/// A script stands in for QEMU, as no hypervisor may be at hand.
#[cfg(unix)]
#[test]
fn the_users_accelerator_is_the_only_one_that_qemu_is_given() {
    use crate::fakes::{Fakes, QEMU};

    for (words, banner) in [
        ("-enable-kvm", ", kvm)"),
        ("-accel hvf", ", hvf)"),
        ("-machine accel=kvm:tcg", ", kvm or tcg)"),
    ] {
        let fakes = Fakes::new();
        fakes.program(QEMU, "exit 35");
        let mut command = fakes.host(stunt("log"));
        command.args(words.split(' ')).exits(1).says(&[banner]);
        let call = &fakes.calls(QEMU)[0];
        assert!(
            call.ends_with(words) && !call.contains("-accel tcg"),
            "{call}"
        );
    }
}

/// The calls are those that bootimage 0.10 makes, with the settings of blog_os.
#[test]
fn as_bootimages_run_command_a_test_passes_with_the_status_that_it_expects() {
    let project = tempfile::tempdir().unwrap();
    let test_args = "-no-reboot -device isa-debug-exit,iobase=0xf4,iosize=0x04 -serial stdio \
        -display none";
    let call = |image: &str, value: u8, words: &str, success: u8| {
        let settings = format!("[package.metadata.bootimage]\ntest-success-exit-code = {success}");
        fs::write(project.path().join("Cargo.toml"), settings).unwrap();
        let image = project.path().join(image);
        fs::create_dir_all(image.parent().unwrap()).unwrap();
        fs::write(&image, disk(&[0xb0, value, 0xe6, 0xf4])).unwrap();
        let mut command = runheap(&["boot"]);
        command.arg(image).args(words.split_whitespace());
        command.env("CARGO_MANIFEST_DIR", project.path());
        command
    };
    let test = "debug/deps/bootimage-heap-1f.bin";
    call(test, 0x10, test_args, 33).exits(33);
    call(
        "debug/build/os/1f/out/bootimage-os.bin",
        0x10,
        test_args,
        33,
    )
    .exits(33);
    call(test, 0x11, test_args, 33)
        .exits(1)
        .says(&["status 35"]);
    // There, 1 is a pass and 0 a failure.
    call(test, 0, test_args, 1).exits(1).says(&["Finished"]);
    call(test, 0x10, test_args, 1).exits(0).says(&["error"]);
    // `cargo run`, and a person's own call.
    call("debug/bootimage-os.bin", 0x10, "-serial stdio", 33).exits(0);
    call(test, 0x10, "", 33).exits(0);
}
