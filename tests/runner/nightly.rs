//! What only a nightly compiler gets. `RUSTC_BOOTSTRAP` makes a stable one act as one.

use std::path::Path;

use crate::project::Project;
use crate::support::Exits;

#[test]
fn cores_allocator_is_implemented_where_the_compiler_has_it() {
    let project = Project::new("nightly");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nightly");
    runheap_tests::command(env!("CARGO"), &["run", "--quiet"])
        .current_dir(project.path(""))
        .env("CARGO_TARGET_DIR", target)
        .env("RUSTC_BOOTSTRAP", "1")
        .exits(0)
        .prints(&["the sum is 4950, in 400 bytes\n0 are left\nversion 0.9 has 64 used"]);
}
