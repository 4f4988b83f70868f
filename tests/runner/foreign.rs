//! Kernels from outside the workspace, with `runheap boot` as cargo's runner.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::json;

use crate::project::Project;
use crate::support::{Exits, runheap, workspace};

/// The kernel `shell`, a 64-bit Multiboot ELF file.
fn shell_file() -> &'static Path {
    static FILE: OnceLock<PathBuf> = OnceLock::new();
    FILE.get_or_init(|| {
        let project = Project::new("foreign");
        project.cargo("build", "shell", &[]);
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("a shell, kept");
        fs::copy(project.path("shell"), &kept).unwrap();
        kept
    })
}

/// Boots `shell`, and strikes these keys.
fn shell(keys: &str) -> Command {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, keys).unwrap();
    let mut command = runheap(&["boot"]);
    command.arg(shell_file()).stdin(File::open(&input).unwrap());
    command
}

#[test]
fn a_kernel_for_linked_list_allocator_moves_to_runheap_by_its_dependency_line() {
    let project = Project::new("foreign");
    let before = project.cargo("run", "heap", &[]);

    let path = json!(workspace().join("allocator"));
    project.edit_manifest(
        r#"linked_list_allocator = "0.10""#,
        &format!(r#"linked_list_allocator = {{ package = "runheap", path = {path} }}"#),
    );
    let after = project.cargo("run", "heap", &[]);

    for (run, heap) in [
        (before, "on linked_list_allocator::"),
        (after, "on runheap::"),
    ] {
        run.prints(&[
            "the sum is 499500\nthe last is task 299\n",
            "0x400000 to 0x432000\n0 used, 204800 free of 204800\n",
            heap,
        ]);
    }
}

/// Boots `binary` with a dependency of that `name` and `version`, and again with our `package` there.
#[track_caller]
fn switch(binary: &str, (name, version): (&str, &str), package: &str, lines: &[&str]) {
    let project = Project::new("foreign");
    // In 0.9, the default features need a nightly compiler.
    let line = |source| {
        format!("{name} = {{ {source}, default-features = false, features = ['use_spin'] }}")
    };
    let theirs = line(format!("version = '{version}'"));
    project.edit_manifest(r#"linked_list_allocator = "0.10""#, &theirs);
    (project.cargo("run", binary, &[]).prints(lines)).prints(&[&format!("on {name}::")]);

    let path = json!(workspace().join("allocator/compat").join(package));
    project.edit_manifest(
        &theirs,
        &line(format!("package = 'runheap-{package}', path = {path}")),
    );
    (project.cargo("run", binary, &[]).prints(lines)).prints(&[&format!("on runheap_{package}::")]);
}

#[test]
fn a_kernel_for_version_0_9_moves_by_its_dependency_line() {
    let lines = ["the sum is 499500\n0x400000 to 0x430000, 0 used\nthe second has 32 used\n"];
    switch(
        "old_heap",
        ("linked_list_allocator", "0.9"),
        "lla09",
        &lines,
    );
}

#[test]
fn a_kernel_for_buddy_system_allocator_moves_by_its_dependency_line() {
    let lines = ["16000 asked for\nthe sum is 499500\n0 used\nrescued at 0x800000\n"];
    switch("buddy", ("buddy_system_allocator", "0.13"), "buddy", &lines);
}

#[test]
fn firmware_for_embedded_alloc_moves_by_the_readmes_dependency_line() {
    let project = Project::new("embedded");
    let runs_on = |heap| {
        let run = project.cargo_on("cortex-m3", "run", "firmware", &[]);
        run.prints(&["the sum is 5050\n400 used", heap]);
    };
    runs_on("on embedded_alloc::");

    let readme = fs::read_to_string(workspace().join("README.md")).unwrap();
    let line = (readme.split('`')).find(|code| code.starts_with("embedded-alloc = "));
    let path = format!("path = {}", json!(workspace().join("allocator")));
    let line = line.unwrap().replace(r#"git = "URL""#, &path);
    project.edit_manifest(r#"embedded-alloc = "0.7""#, &line);
    runs_on("on runheap::");
}

#[test]
fn a_kernels_own_defmt_logger_is_decoded_in_either_encoding_with_its_text() {
    let project = Project::new("foreign");
    for features in ["defmt", "defmt,defmt/encoding-raw"] {
        let run = project.cargo("run", "logs", &["--features", features]);
        run.prints(&[
            "a banner\n",
            "ERROR 4294836234 and two\nlines  src/bin/logs.rs:",
            "text between frames\n",
            "out of range for its format",
            "the end",
            "last words\n",
        ]);
        for complaint in ["damaged", "panicked"] {
            assert!(!run.stderr.contains(complaint), "{}", run.stderr);
        }
    }
}

#[test]
fn the_guest_reads_standard_input_and_gets_its_words_but_no_flag_of_libtests() {
    let keys = "quick brown fox ".repeat(100);
    shell(&format!("{keys}."))
        .args(["a=1,2", "--nocapture", "--test-threads=1", "b"])
        .exits(0)
        .prints(&[" a=1,2 b\"\n", &keys.to_uppercase()]);
}

#[test]
fn a_kernel_without_tests_lists_none_and_is_not_booted() {
    let run = shell("!").arg("--list").exits(0);
    assert_eq!(run.stdout, "0 tests, 0 benchmarks\n");
}

#[test]
fn the_status_that_means_success_can_be_set() {
    shell("!")
        .exits(1)
        .says(&["status 65, where 33 means a pass"]);
    shell("!").args(["--success-exit-code", "0x41"]).exits(0);
    shell(".").args(["--success-exit-code", "65"]).exits(1);
}

#[test]
fn where_turning_off_is_a_pass_a_triple_fault_is_still_none() {
    shell("-").exits(1).says(&["--success-exit-code 0"]);
    shell("-").arg("--success-exit-code=0").exits(0);
    shell("?")
        .arg("--success-exit-code=0")
        .exits(1)
        .says(&["after a triple fault"]);
}

#[test]
fn a_qemu_that_refuses_to_start_is_no_pass_whatever_the_status() {
    shell(".")
        .args(["--success-exit-code=1", "--qemu-args", "-device nonesuch"])
        .exits(2)
        .says(&["QEMU refused to start", "nonesuch"]);
}

#[test]
fn flags_outrank_the_package_which_outranks_the_workspace() {
    let folder = tempfile::tempdir().unwrap();
    let member = folder.path().join("member");
    fs::create_dir(&member).unwrap();
    let top = "[workspace.metadata.runheap]\ncpus = 2\nmemory = 32\nsuccess-exit-code = 3";
    fs::write(folder.path().join("Cargo.toml"), top).unwrap();
    // As Notepad saves it, and with the serial options that other runners need.
    let package = "\u{feff}[package.metadata.runheap]\r\nmemory = '256MiB'\r\n\
        success_exit_code = 65\r\nqemu-args = ['-serial', 'stdio', '-append', 'set by qemu']\r\n";
    fs::write(member.join("Cargo.toml"), package).unwrap();

    shell("!")
        .env("CARGO_MANIFEST_DIR", &member)
        .exits(0)
        .says(&["2 CPUs, 256 MiB"])
        .prints(&["set by qemu"]);
    shell(".")
        .env_remove("CARGO_MANIFEST_DIR")
        .current_dir(&member)
        .args(["--memory", "1G", "--success-exit-code", "33"])
        .args(["--qemu-args", "-nographic -append 'set by flag'"])
        .exits(0)
        .says(&["2 CPUs, 1 GiB"])
        .prints(&["set by flag"]);
}

#[test]
fn a_wrong_setting_is_named_with_its_place() {
    let folder = tempfile::tempdir().unwrap();
    for (line, cause) in [
        ("memroy = 1", "no such key; there are board, cpus"),
        ("memory = 'lots'", "64M or 2G"),
        ("cpus = [2]", "expected a string or a number"),
        ("gdb = 'yes'", "expected true or false"),
        ("success-exit-code = 256", "from 0 to 255"),
        ("qemu-args = \"'open\"", "not closed"),
    ] {
        let manifest = format!("[package.metadata.runheap]\n{line}");
        fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
        let key = line.split(' ').next().unwrap();
        shell(".")
            .env("CARGO_MANIFEST_DIR", folder.path())
            .exits(2)
            .says(&[key, "[package.metadata.runheap] of", "Cargo.toml", cause]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn at_a_terminal_keys_arrive_one_by_one_and_its_modes_come_back() {
    use std::io::{Read, Write};
    use std::process::Stdio;

    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    use rustix::termios::tcgetattr;

    for interrupt in [false, true] {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let modes = tcgetattr(&terminal).unwrap().local_modes;

        let mut command = shell("");
        command
            .stdin(terminal.try_clone().unwrap())
            .args(["--timeout", "60"]);
        let mut runner = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut screen = runner.stdout.take().unwrap();
        let mut wait_for = |wanted: u8| {
            let mut byte = [0];
            while byte != [wanted] {
                screen.read_exact(&mut byte).unwrap();
            }
        };
        wait_for(b'\n');
        keyboard.write_all(b"z").unwrap();
        wait_for(b'Z');
        assert_ne!(tcgetattr(&terminal).unwrap().local_modes, modes);

        if interrupt {
            crate::process::signal("INT", runner.id());
        } else {
            keyboard.write_all(b".").unwrap();
        }
        assert_eq!(runner.wait().unwrap().success(), !interrupt);
        assert_eq!(tcgetattr(&terminal).unwrap().local_modes, modes);
    }
}
