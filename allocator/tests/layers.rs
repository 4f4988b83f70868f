//! The shape of the source, which the compiler does not hold it to.

use std::fs;
use std::path::{Path, PathBuf};

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The lines of every file under `folder` that are not comments, each with its file.
fn code(folder: &Path) -> Vec<(PathBuf, String)> {
    let of = |path: PathBuf| match fs::read_to_string(&path) {
        Ok(text) => (text.lines().filter(|line| !line.trim().starts_with("//")))
            .map(|line| (path.clone(), line.into()))
            .collect(),
        Err(_) => code(&path),
    };
    let entries = fs::read_dir(folder).unwrap();
    entries
        .flat_map(|entry| of(entry.unwrap().path()))
        .collect()
}

#[test]
fn each_layer_names_only_itself_and_those_before_it() {
    let lib = fs::read_to_string(source().join("lib.rs")).unwrap();
    let declared = |line| {
        str::trim_start_matches(line, "pub ")
            .strip_prefix("mod ")?
            .strip_suffix(';')
    };
    let layers: Vec<_> = lib.lines().filter_map(declared).collect();
    assert_eq!(layers.len(), fs::read_dir(source()).unwrap().count() - 1);
    for (rank, layer) in layers.iter().enumerate().take(layers.len() - 1) {
        for (file, line) in code(&source().join(layer)) {
            // A macro that users call must name a type by its public path.
            let line = line.replace("$crate::StaticHeap", "");
            for path in line.split("crate::").skip(1) {
                let name = path.split(|it: char| !it.is_alphabetic()).next().unwrap();
                assert!(layers[..=rank].contains(&name), "{file:?}: {line}");
            }
        }
    }
}

#[test]
fn only_the_guard_and_the_exports_ask_whether_the_build_is_checked() {
    let asks = |(_, line): &(_, String)| line.contains("feature = \"checked\"");
    let mut files: Vec<_> = code(&source()).into_iter().filter(asks).collect();
    files.sort();
    files.dedup_by(|a, b| a.0 == b.0);
    let expected = ["guard/mod.rs", "memory/engine/mod.rs"].map(|it| source().join(it));
    assert!(files.iter().map(|it| &it.0).eq(&expected), "{files:?}");
}
