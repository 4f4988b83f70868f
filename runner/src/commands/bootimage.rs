//! The runner as bootimage's `run-command`.
//!
//! bootimage takes the runner for QEMU. Where the project has `test-success-exit-code`, it passes a
//! test on that status alone, and fails it on 0.

use std::path::Path;

use toml::Table;

/// The project's `test-success-exit-code`.
pub(super) fn passed_status(manifest: &Table) -> Option<u8> {
    let settings = manifest.get("package")?.get("metadata")?.get("bootimage")?;
    let status = settings.get("test-success-exit-code")?.as_integer()?;
    status.try_into().ok()
}

/// Whether bootimage made this `image` of a test. It knows those by their folder.
pub(super) fn is_test(image: &Path) -> bool {
    let names: Vec<_> = image
        .iter()
        .rev()
        .map(|name| name.to_string_lossy())
        .collect();
    match &Vec::from_iter(names.iter().map(|name| &**name))[..] {
        [name, ..] if !name.starts_with("bootimage-") => false,
        [_, "deps", ..] | [_, "out", _, _, "build", ..] => true,
        [_, folder, ..] => folder.starts_with("rustdoctest"),
        _ => false,
    }
}
