//! The fuzzer's bytes, read as choices. Past their end, every choice is the first.

use runheap::PurgePolicy;
use runheap_model::{KIB, Platform, Temper};

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// A number up to `max`, as a power of two and a distance from it. Classes, bins and pages all
    /// change at powers of two.
    pub fn size(&mut self, max: usize) -> usize {
        let power = 1_usize << (u32::from(self.byte()) % (max.max(1).ilog2() + 1));
        let distance = self.byte() as i8 as isize;
        let step = self.pick(&[1, power as isize / 128]);
        power.saturating_add_signed(distance * step).min(max)
    }

    pub fn platform(&mut self) -> Platform {
        let temper = Temper {
            refuse_purge_percent: self.pick(&[0, 10, 50, 100]),
            refuse_refault_percent: self.pick(&[0, 10, 50, 100]),
            zero_percent: 50,
            protect: true,
        };
        Platform::new(self.pick(&[4, 16]) * KIB, temper, self.byte().into()).hasty()
    }

    pub fn policy(&mut self) -> PurgePolicy {
        let eager = PurgePolicy::DEFAULT.floor_bytes(0).dirty_percent(0);
        self.pick(&[
            eager.max_slack_bytes(0),
            eager,
            PurgePolicy::DEFAULT,
            PurgePolicy::MANUAL,
        ])
    }
}
