//! A workload as data: heap calls on numbered slots, each of which holds one block.

use std::alloc::Layout;

#[derive(Clone, Copy)]
pub(crate) enum Call {
    Allocate,
    Deallocate,
    Reallocate,
}

/// One heap call. It carries its block's layout, as a compiled caller would, so that the replay
/// loop has only the pointer to look up.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) call: Call,
    pub(crate) slot: u32,
    /// The size after a [`Call::Reallocate`].
    pub(crate) new_size: u32,
    size: u32,
    /// As a logarithm, so that the alignments of page blocks fit and a call still takes 16 bytes.
    align_log2: u8,
}

impl Op {
    #[inline(always)]
    pub(crate) fn layout(self) -> Layout {
        // SAFETY: `Script::push` took the size and the alignment from a `Layout`.
        unsafe { Layout::from_size_align_unchecked(self.size as usize, 1 << self.align_log2) }
    }
}

/// # Invariants
/// - **Well formed**: played in order, the calls use only slots below [`Script::slots`], ask for
///   no empty block, and free or resize only a live block, with the layout that it then has.
#[derive(Default)]
pub(crate) struct Script {
    ops: Vec<Op>,
    warm_up: usize,
    /// What each slot holds after the last call.
    layouts: Vec<Option<Layout>>,
    vacant: Vec<u32>,
    live_bytes: usize,
    peak_bytes: usize,
}

impl Script {
    /// Adds an allocation, and returns its slot.
    pub(crate) fn allocate(&mut self, layout: Layout) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.layouts.push(None);
            u32::try_from(self.layouts.len() - 1).expect("slots fit 32 bits")
        });
        self.push(Call::Allocate, slot, layout, 0);
        self.occupy(slot, layout);
        slot
    }

    pub(crate) fn deallocate(&mut self, slot: u32) {
        let layout = self.vacate(slot);
        self.push(Call::Deallocate, slot, layout, 0);
        self.vacant.push(slot);
    }

    pub(crate) fn reallocate(&mut self, slot: u32, new_size: usize) {
        let old = self.vacate(slot);
        let new = Layout::from_size_align(new_size, old.align()).expect("the new size is valid");
        self.push(Call::Reallocate, slot, old, new_size);
        self.occupy(slot, new);
    }

    /// Leaves the calls so far out of the timing.
    pub(crate) fn end_warm_up(&mut self) {
        self.warm_up = self.ops.len();
    }

    pub(crate) fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// How many calls come before the timed ones.
    pub(crate) fn warm_up(&self) -> usize {
        self.warm_up
    }

    pub(crate) fn slots(&self) -> usize {
        self.layouts.len()
    }

    /// What each slot holds after the last call.
    #[cfg(unix)]
    pub(crate) fn survivors(&self) -> &[Option<Layout>] {
        &self.layouts
    }

    pub(crate) fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    pub(crate) fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    /// The bytes that are live after the first `calls` calls.
    pub(crate) fn live_bytes_after(&self, calls: usize) -> usize {
        self.ops[..calls].iter().fold(0, |live, op| match op.call {
            Call::Allocate => live + op.size as usize,
            Call::Deallocate => live - op.size as usize,
            Call::Reallocate => live - op.size as usize + op.new_size as usize,
        })
    }

    fn push(&mut self, call: Call, slot: u32, layout: Layout, new_size: usize) {
        self.ops.push(Op {
            call,
            slot,
            new_size: new_size.try_into().expect("sizes fit 32 bits"),
            size: layout.size().try_into().expect("sizes fit 32 bits"),
            align_log2: layout.align().ilog2() as u8,
        });
    }

    fn occupy(&mut self, slot: u32, layout: Layout) {
        assert_ne!(layout.size(), 0, "`GlobalAlloc` takes no empty blocks");
        self.layouts[slot as usize] = Some(layout);
        self.live_bytes += layout.size();
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
    }

    fn vacate(&mut self, slot: u32) -> Layout {
        let layout = self.layouts[slot as usize].take();
        let layout = layout.expect("the slot holds a block");
        self.live_bytes -= layout.size();
        layout
    }
}
