//! Real C, linked with each C library. These need an Arm C compiler: `.ci/libc` runs them.

use crate::project::Project;

const LIBRARIES: [&str; 3] = ["newlib", "nano", "picolibc"];

fn run(project: &Project, board: &str, features: &str, more: &[&str]) {
    let arguments = [&["--features", features], more].concat();
    project
        .cargo_on(board, "run", "with-c", &arguments)
        .prints(&[
            "pi is 3.14159, and a mole 6.022e+23",
            "a copy of 42",
            "in use bytes",
        ]);
}

#[test]
#[ignore = "needs arm-none-eabi-gcc, newlib and picolibc"]
fn each_library_links_in_each_profile_with_and_without_lto() {
    let project = Project::new("libc");
    for (profile, lto) in [
        ("dev", false),
        ("dev", true),
        ("release", false),
        ("release", true),
    ] {
        let setting = format!("--config=profile.{profile}.lto={lto}");
        for library in LIBRARIES {
            run(
                &project,
                "cortex-m3",
                library,
                &["--profile", profile, &setting],
            );
        }
    }
    for library in LIBRARIES {
        run(&project, "cortex-m0", library, &["--release"]);
    }
}

#[test]
#[ignore = "needs arm-none-eabi-gcc, newlib and picolibc"]
fn misuse_from_c_is_reported_with_its_own_pointers_and_sizes() {
    let project = Project::new("libc");
    for (board, features) in [
        ("cortex-m3", "checked,newlib"),
        ("cortex-m0", "checked,picolibc"),
    ] {
        run(&project, board, features, &["--release"]);
    }
}
