//! The tools, in a kernel with its own boot code, set up by the manual's lines and no others.

use std::fs;

use serde_json::{Value, json};

use crate::project::Project;
use crate::support::{Exits, Run, line_of, runheap, workspace};

/// The fixture `foreign`, with the settings that a section of the manual gives.
struct Recipe {
    project: Project,
    /// The lines of that section's code blocks, but for comments and the headers of tables that
    /// every kernel has.
    lines: Vec<String>,
}

impl Recipe {
    #[track_caller]
    fn follow(page: &str, heading: &str) -> Self {
        let page = fs::read_to_string(workspace().join("docs").join(page)).unwrap();
        let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
        let section = section.split("\n##").next().unwrap();

        let project = Project::new("foreign");
        // As in a new project, where stacks are deepest, and dead calls stay.
        project.edit_manifest("opt-level = 1", "opt-level = 0");
        let mut lines = Vec::new();
        for block in section.split("```").skip(1).step_by(2) {
            let code = if let Some(code) = block.strip_prefix("toml\n# Cargo.toml\n") {
                project.edit_manifest("[dependencies]\n", &from_checkout(code));
                code
            } else if let Some(code) = block.strip_prefix("toml\n# .cargo/config.toml\n") {
                fs::create_dir(project.path(".cargo")).unwrap();
                fs::write(project.path(".cargo/config.toml"), code).unwrap();
                code
            } else {
                block.strip_prefix("rust\n").unwrap_or_default()
            };
            let is_new = |line: &&str| {
                !line.is_empty() && *line != "[dependencies]" && !line.starts_with("[target.")
            };
            lines.extend(code.lines().filter(is_new).map(String::from));
        }
        Self { project, lines }
    }

    /// Asserts that there are so many lines, and that `binary` uses these `names` in no other.
    #[track_caller]
    fn takes(&self, lines: usize, binary: &str, names: &[&str]) {
        assert_eq!(self.lines.len(), lines, "{:#?}", self.lines);
        for line in self.source(binary).lines() {
            let is_set_up = !line.starts_with("//") && names.iter().any(|it| line.contains(it));
            assert!(!is_set_up || self.lines.contains(&line.into()), "{line}");
        }
    }

    fn source(&self, binary: &str) -> String {
        fs::read_to_string(self.project.path(&format!("src/bin/{binary}.rs"))).unwrap()
    }

    fn findings(&self, binary: &str) -> (Value, Run) {
        self.project.cargo("build", binary, &[]);
        let mut boot = runheap(&["--json", "boot", "--timeout=60"]);
        let run = boot.arg(self.project.path(binary)).exits(0);
        (run.json()["scenes"].take(), run)
    }
}

fn from_checkout(manifest: &str) -> String {
    let folders = [("arch", "arch"), ("guest", "runner/guest")];
    folders
        .iter()
        .fold(manifest.into(), |text, (name, folder)| {
            let start = format!("runheap-{name} = {{");
            let path = json!(workspace().join(folder));
            let git = format!(r#"{start} git = "URL""#);
            text.replace(&git, &format!("{start} path = {path}"))
        })
}

/// The one row of a kernel's first table of changes: its place, blocks and bytes.
pub(crate) fn only_leak(scenes: &Value) -> (String, i64, i64) {
    let changes = scenes["tags"]["differences"][0]["changes"].as_array();
    let [leak] = &changes.unwrap()[..] else {
        panic!("{scenes:#}");
    };
    let (file, line) = (leak["site"]["file"].as_str(), &leak["site"]["line"]);
    let name = file.unwrap_or_else(|| panic!("{leak}")).rsplit('/').next();
    let [blocks, bytes] = ["blocks", "bytes"].map(|key| leak[key].as_i64().unwrap());
    (format!("{}:{line}", name.unwrap()), blocks, bytes)
}

#[test]
fn a_leaks_file_and_line_take_ten_lines() {
    let recipe = Recipe::follow("tags.md", "A leak's line, in any kernel");
    recipe.takes(10, "leak", &["runheap", "Tag", "SITES"]);
    let path = json!(workspace().join("allocator"));
    let runheap = format!("[dependencies]\nrunheap = {{ path = {path} }}");
    recipe.project.edit_manifest("[dependencies]", &runheap);

    let source = recipe.source("leak");
    let line = source.lines().position(|it| it.contains("Box::leak"));
    let place = format!("leak.rs:{}", line.unwrap() + 1);
    let (scenes, run) = recipe.findings("leak");
    run.says(&[&place, "leak::serve"]);
    assert_eq!(only_leak(&scenes), (place, 20, 8000));
}

#[test]
fn the_test_harness_takes_ten_lines() {
    let recipe = Recipe::follow("testing.md", "With your own boot code");
    recipe.takes(10, "tested", &["runheap", "cfg!"]);

    let cargo = |verb, more: &[&str]| {
        let arguments = [&["--features=own-panic-handler"], more].concat();
        recipe.project.cargo(verb, "tested", &arguments)
    };
    cargo("run", &["--", "--list"]).prints(&["0 tests"]);
    cargo("test", &[]).prints(&["test result: ok. 2 passed"]);
}

#[test]
fn a_profile_from_the_kernels_own_timer_takes_eight_lines() {
    let recipe = Recipe::follow("profiling.md", "From your own timer interrupt");
    recipe.takes(8, "timed", &["runheap", "SAMPLER"]);

    let profile = &recipe.findings("timed").0["profile"];
    assert_eq!(profile["hertz"], 1000);
    let kept = profile["samples"]["kept"].as_f64().unwrap();
    assert!(kept > 300.0, "{kept}");
    let share = |function: &str| {
        let mut names = profile["functions"].as_array().unwrap().iter();
        let index = json!(names.position(|name| name == function));
        let stacks = profile["stacks"].as_array().unwrap().iter();
        let within = stacks.filter(|it| it["frames"].as_array().unwrap().contains(&index));
        within
            .map(|it| it["samples"].as_f64().unwrap())
            .sum::<f64>()
            / kept
    };
    assert!((share("timed::long") - 0.75).abs() < 0.15, "{profile}");
    assert!((share("timed::short") - 0.25).abs() < 0.15, "{profile}");
    assert!(share("timed::work") > 0.95, "{profile}");
    assert!(!profile["functions"].to_string().contains("on_timer"));
}

#[test]
fn a_walk_survives_any_frame_pointer_and_a_sampler_accounts_for_every_tick() {
    let recipe = Recipe::follow("profiling.md", "From your own timer interrupt");
    let (scenes, run) = recipe.findings("walks");
    run.says(&[
        "the stack is 1 calls deep",
        "stray frame pointers end the walk, and cr2 is 0x1234",
        "NMIs are passed on",
    ]);
    let counts = |key: &str| {
        ["received", "kept", "lost_ring_full"]
            .map(|it| scenes[key]["samples"][it].as_u64().unwrap())
    };
    assert_eq!(
        [counts("profile"), counts("profile-2")],
        [[17, 14, 3], [1, 1, 0]]
    );
}

#[test]
fn the_same_context_names_a_leaks_line_on_a_cortex_m() {
    let built = runheap(&["--board=cortex-m3", "cargo", "build", "--profile=kernel"])
        .args([
            "--package=runheap-demo",
            "--features=kernel",
            "--example=one-cpu",
        ])
        .arg("--message-format=json-render-diagnostics")
        .exits(0);
    let run = runheap(&["--json", "boot", &built.executables()[0]]).exits(0);
    let place = line_of("one-cpu.rs", "Box::leak");
    assert_eq!(only_leak(&run.json()["scenes"]), (place, 1, 48));
    run.says(&["sensor at"]);
}
