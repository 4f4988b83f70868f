//! Runs scenes, and tells the runner where each begins and ends.

use runheap_arch::Boot;
use runheap_guest::records::{Control, SCENES_ARGUMENT};
use runheap_guest::{argument, send};

/// A part of the demo.
pub type Scene = fn(&mut Boot);

/// Runs the scenes that the command line names, or all of them.
pub fn play(scenes: &[(&str, Scene)], boot: &mut Boot) {
    let wanted = argument(SCENES_ARGUMENT);
    for (name, scene) in scenes {
        if wanted.is_none_or(|list| list.split(',').any(|item| item == *name)) {
            send(&Control::SceneStarted(name));
            scene(boot);
            send(&Control::SceneFinished);
        }
    }
}
