//! Hands each scene's records to the code that shows them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use runheap_guest::records::Control;

use super::scene::{Scene, View};
use crate::base::console::{self, Console};
use crate::findings::results::Results;
use crate::vm::{Event, Machine};

pub(crate) struct Stage<'a> {
    /// Those that the kernel may play.
    scenes: &'a [&'a Scene],
    kernel: &'a Path,
    machine: &'a Machine,
    console: Console,
    current: Option<(&'static str, Box<dyn View>)>,
}

impl<'a> Stage<'a> {
    pub(crate) fn new(
        scenes: &'a [&'a Scene],
        kernel: &'a Path,
        machine: &'a Machine,
        console: Console,
    ) -> Self {
        Self {
            scenes,
            kernel,
            machine,
            console,
            current: None,
        }
    }

    /// Returns whether the event was part of a scene.
    pub(crate) fn take(&mut self, event: &Event<'_>, results: &mut Results) -> Result<bool> {
        let control = match event {
            Event::Record(record) => record.decode()?,
            _ => None,
        };
        match (control, &mut self.current) {
            (Some(Control::SceneStarted(name)), _) => {
                let scene = self.scenes.iter().find(|scene| scene.name == name);
                let scene = scene.with_context(|| format!("the kernel ran `{name}` unasked"))?;
                let progress = format!("{} of {}", results.scenes.len() + 1, self.scenes.len());
                console::status("Scene", &format!("{name} ({progress}): {}", scene.about));
                self.current = Some((scene.name, (scene.view)(self.kernel, self.machine)));
            }
            (Some(Control::SceneFinished), current) => {
                let (name, view) = current.take().context("a scene ended that never began")?;
                let outcome = view.finish(self.machine, self.console)?;
                results.scenes.insert(name.into(), outcome.json);
                ensure!(outcome.faults.is_empty(), "{}", outcome.faults.join("; "));
            }
            (None, Some((_, view))) => view.take(event)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}
