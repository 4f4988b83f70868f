//! `runheap demo`: hands each scene's records to the code that shows them.

use anyhow::{Context, Result, bail, ensure};
use runheap_guest::records::{Control, SCENES_ARGUMENT};

use super::{Failed, RECORD_BUDGET_BYTES, Report, watch};
use crate::console::{self, Console};
use crate::guest::Guest;
use crate::scenes::{SCENES, View};

pub(super) fn run(
    guest: &Guest,
    wanted: &[String],
    console: Console,
    report: &mut Report,
) -> Result<()> {
    let is_wanted = |name| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    let scenes: Vec<_> = SCENES
        .iter()
        .filter(|scene| is_wanted(scene.name))
        .collect();
    let names: Vec<_> = scenes.iter().map(|scene| scene.name).collect();

    let mut current: Option<(&str, Box<dyn View>)> = None;
    let mut budget = RECORD_BUDGET_BYTES;
    let command_line = format!("{SCENES_ARGUMENT}={}", names.join(","));
    watch(guest, &command_line, console, |record| {
        record.charge(&mut budget)?;
        match record.decode()? {
            Some(Control::SceneStarted(name)) => {
                let scene = scenes.iter().find(|scene| scene.name == name);
                let scene = scene.with_context(|| format!("the kernel ran `{name}` unasked"))?;
                let progress = format!("{} of {}", report.scenes.len() + 1, scenes.len());
                console::status("Scene", &format!("{name} ({progress}): {}", scene.about));
                let mut view = (scene.view)();
                view.begin(guest);
                current = Some((scene.name, view));
            }
            Some(Control::SceneFinished) => {
                let (name, view) = current.take().context("a scene ended that never began")?;
                let outcome = view.finish(&guest.machine, console)?;
                report.scenes.insert(name.into(), outcome.json);
                ensure!(outcome.faults.is_empty(), "{}", outcome.faults.join("; "));
            }
            Some(_) => {}
            None => {
                if let Some((_, view)) = &mut current {
                    view.record(record)?;
                }
            }
        }
        Ok(())
    })?;

    if let Some(name) = names
        .iter()
        .find(|&&name| !report.scenes.contains_key(name))
    {
        bail!(Failed(format!(
            "the kernel ended without finishing the scene `{name}`"
        )));
    }
    Ok(())
}
