//! Idle pages go back to the kernel and to the host, and a cache gives way under pressure.

pub(super) mod html;

use anyhow::{Context, Result};
use runheap_guest::records::advice::{Cache, Checkpoint, Pages};
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::base::units::size;
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "advice",
    about: "idle pages go back to the kernel and the host",
    need: Some(Need::Paging),
    view: |_, _| Box::<Advice>::default(),
};

#[derive(Default)]
struct Advice {
    /// QEMU's resident bytes at each checkpoint.
    resident: [Option<u64>; 3],
    pages: Option<Pages>,
    cache: Option<Cache>,
}

impl View for Advice {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        if let Some(checkpoint) = record.decode::<Checkpoint>()? {
            self.resident[checkpoint as usize] = record.host_resident_bytes;
        }
        self.pages = record.decode()?.or(self.pages.take());
        self.cache = record.decode()?.or(self.cache.take());
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        let pages = self.pages.context("the kernel said nothing of its pages")?;
        let cache = self.cache.context("the kernel said nothing of its cache")?;
        let mut faults = Vec::new();
        if pages.freed_bytes == 0 {
            console.line("  Skipped: run it alone, or with more --memory.");
        } else {
            show(&pages, &cache, self.resident, console);
            if !cache.oldest_went_first {
                faults.push("a purgeable buffer was taken before an older one".into());
            }
        }
        console.line("");

        let [before, after, reused] = self.resident;
        let json = json!({
            "freed_bytes": pages.freed_bytes,
            "volatile_bytes": pages.volatile_bytes,
            "reported_bytes": pages.reported_bytes,
            "reclaimed_bytes": pages.reclaimed_bytes,
            "refaulted_bytes": pages.refaulted_bytes,
            "advice_calls": pages.advice_calls,
            "host_resident_before_bytes": before,
            "host_resident_after_bytes": after,
            "host_resident_reused_bytes": reused,
            "cache": cache,
        });
        Ok(Outcome { json, faults })
    }
}

fn show(pages: &Pages, cache: &Cache, resident: [Option<u64>; 3], console: Console) {
    let steps = [
        format!("filled {}", size(pages.freed_bytes)),
        format!("freed it; {} volatile", size(pages.volatile_bytes)),
        format!("used {} again", size(pages.refaulted_bytes)),
    ];
    let row = |(step, bytes): (_, Option<u64>)| [step, bytes.map_or("unknown".into(), size)];
    let rows: Vec<_> = steps.into_iter().zip(resident).map(row).collect();
    console.table(["the kernel", "QEMU's resident size"], &rows);

    console.line(&match (pages.reported_bytes, resident) {
        (None, _) => "  With no balloon, the host was not told.".into(),
        (Some(_), [Some(before), Some(after), _]) => {
            let share = 100.0 * before.saturating_sub(after) as f64 / pages.freed_bytes as f64;
            format!("  Through virtio-balloon, QEMU shrank by {share:.0}% of the freed bytes.")
        }
        (Some(bytes), _) => format!("  The host was told of {}.", size(bytes)),
    });
    console.line(&format!(
        "  In between, frames ran out, and the kernel took {} of them from volatile pages.",
        size(pages.reclaimed_bytes)
    ));
    console.line(&format!(
        "  A purgeable cache made room for {}: {} of its {} buffers of {} survived.",
        size(cache.pressure_bytes),
        cache.survivors,
        cache.buffers,
        size(cache.buffer_bytes)
    ));
}
