//! A kernel that a bootloader loads from an image: in the higher half, or moved to anywhere.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::profiling::assert_sampled_shares;
use crate::project::Project;
use crate::support::{Exits, hung_in, runheap, workspace};

/// The file of one of the fixture's kernels. `higher` has booted by itself, so GRUB's tools are there.
fn kernel(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let build = || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("the \"upstairs\" kernel's");
        fs::create_dir_all(&folder).unwrap();
        let project = Project::new("grub");
        let flags = "target.x86_64-unknown-none.rustflags=\
            ['-Crelocation-model=pic', '-Cforce-frame-pointers=yes']";
        for name in ["higher", "movable", "tested"] {
            project.cargo("build", name, &["--config", flags]);
            fs::copy(project.path(name), folder.join(name)).unwrap();
        }
        let mut direct = runheap(&["boot"]);
        let run = direct.arg(folder.join("higher")).arg("leak").exits(0);
        run.prints(&["serving Some(20)", &line_of("Box::leak")]);
        folder
    };
    FOLDER.get_or_init(build).join(name)
}

fn line_of(code: &str) -> String {
    let source = fs::read_to_string(workspace().join("tests/fixtures/grub/src/lib.rs")).unwrap();
    let index = source.lines().position(|line| line.contains(code)).unwrap();
    format!("src/lib.rs:{}", index + 1)
}

/// A CD image, alone in its folder.
struct Image(TempDir);

impl Image {
    /// GRUB loads `higher`, which has been stripped, and gives it any `module`.
    fn new(module: Option<&str>) -> Self {
        let mut higher = fs::read(kernel("higher")).unwrap();
        // The offset and the count of its sections, and the one that holds their names.
        higher[40..48].fill(0);
        higher[60..64].fill(0);
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("boot/grub")).unwrap();
        fs::write(root.path().join("kernel"), higher).unwrap();
        let mut script = "multiboot2 /kernel\n".to_owned();
        if let Some(name) = module {
            fs::copy(kernel(name), root.path().join("module")).unwrap();
            script += "module2 /module\n";
        }
        fs::write(root.path().join("boot/grub/grub.cfg"), script + "boot\n").unwrap();

        let image = Self(tempfile::tempdir().unwrap());
        let made = Command::new("grub-mkrescue")
            .args(["--fonts=", "--locales="])
            .args(["--directory=/usr/lib/grub/i386-pc", "--output"])
            .args([&image.0.path().join("bootimage-os.iso"), root.path()])
            .output();
        assert!(made.unwrap().status.success());
        image
    }

    fn boot(&self, words: &[&str], symbols: Option<&str>) -> Command {
        let mut command = runheap(&["boot", "bootimage-os.iso"]);
        command.args(words).current_dir(self.0.path());
        if let Some(name) = symbols {
            command.arg("--symbols").arg(kernel(name));
        }
        command
    }

    fn gives_names_and_lines(&self, symbols: Option<&str>) {
        let run = self.boot(&["leak"], symbols).exits(0);
        run.prints(&[
            "serving Some(20)",
            &line_of("serving"),
            &line_of("Box::leak"),
        ]);

        // From here on the kernel sends nothing first, so it has to be located from outside.
        let run = hung_in("wait_for_ever", || self.boot(&["hang"], symbols));
        run.says(&[
            "CPU 0 was halted, with interrupts off",
            "0: upstairs::wait_for_ever",
        ])
        .says(&[
            &line_of("hlt"),
            "1: upstairs::run",
            &line_of("wait_for_ever();"),
        ]);

        let work = self.boot(&["--json", "work", "--sample"], symbols);
        let profile = assert_sampled_shares(["upstairs::three_parts", "upstairs::one_part"], work);
        assert_eq!(profile["top"][0]["function"], "upstairs::three_parts");

        self.boot(&["fault"], symbols).exits(1).says(&[
            "triple fault",
            "0: 0x10000000000, in no known code",
            "1: upstairs::jump_to",
            "2: upstairs::run",
            "last page fault was at 0x10000000000",
        ]);
    }
}

#[test]
fn a_higher_half_kernel_has_its_leak_its_hang_and_its_hottest_function_named() {
    Image::new(None).gives_names_and_lines(Some("higher"));
}

#[test]
fn so_has_one_that_its_loader_moves_and_a_debugger_is_told_how_far() {
    let image = Image::new(Some("movable"));
    image.gives_names_and_lines(None);

    let mut command = image.boot(&["hang", "--gdb"], Some("movable"));
    let mut runner = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(runner.stderr.take().unwrap()).lines();
    let attach = lines.find(|line| line.as_ref().unwrap().contains("for a debugger"));
    runner.kill().unwrap();
    runner.wait().unwrap();
    let attach = attach.unwrap().unwrap();
    assert!(
        attach.contains("-ex 'symbol-file -o 0xffffffff82345000 \""),
        "{attach}"
    );
    assert!(
        attach.contains(r#"/the \"upstairs\" kernel'\''s/movable"' -ex"#),
        "{attach}"
    );
}

#[test]
fn symbols_are_found_beside_the_image_and_asked_for_if_they_are_not() {
    let image = Image::new(None);
    let leak = || image.boot(&["leak"], None).exits(0);
    // Another kernel, under the name that this one's image is called after.
    fs::copy(kernel("movable"), image.0.path().join("os")).unwrap();
    let run = leak();
    run.prints(&["0xffffffff801"]);
    run.says(&["pass --symbols ELF", "defmt logs that were not shown: 1"]);

    fs::copy(kernel("higher"), image.0.path().join("os")).unwrap();
    assert!(
        !leak()
            .prints(&[&line_of("Box::leak")])
            .stderr
            .contains("warning")
    );

    let run = image.boot(&[], Some("movable")).exits(0);
    run.says(&["not found in the image"]);
    let run = image
        .boot(&["--symbols", "bootimage-os.iso"], None)
        .exits(2);
    run.says(&["cannot use --symbols", "not a whole ELF"]);
}

#[test]
fn the_findings_of_each_test_are_shown_and_saved() {
    let image = Image::new(Some("tested"));
    let run = image.boot(&["--json"], None).exits(1);
    let leak = line_of("Box::leak");
    run.says(&["too much", "2 passed; 1 failed", "---- leaks found", &leak])
        .says(&["---- leaks_and_fails found", &leak, "Saved"]);
    assert!(!run.stderr.contains("sends_nothing found"));
    let differences = &run.json()["scenes"]["tags"]["differences"];
    for index in 0..2 {
        assert_eq!(differences[index]["changes"][0]["blocks"], 20);
    }
}
