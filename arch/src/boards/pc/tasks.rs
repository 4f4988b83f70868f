//! What a scheduler needs: stacks with guard pages, and a place to preempt.
//!
//! Each stack is at the top of a slot of its own, the rest of which is unmapped. The page tables are
//! the only record of which slots are in use.

use core::ops::Range;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{array, error, fmt, mem, ptr};

use x86_64::VirtAddr;
use x86_64::structures::paging::mapper::MapToError;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, Mapper, Page, PageTableFlags as Flags, Size4KiB,
};

use super::interrupts::{self, Interrupted};
use super::layout::PAGE_BYTES;
use super::{percpu, tlb};

const SLOT_BYTES: u64 = 2 << 20;
const AREA: Range<u64> = 0xffff_fe00_0000_0000..0xffff_fe00_0000_0000 + (SLOT_BYTES << 16);
/// How many pages are unmapped between two shootdowns.
const BATCH: usize = 32;

/// Why there is no [`Stack`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum StackError {
    /// The size is 0, or above [`Stack::MAX_BYTES`].
    BadSize,
    /// There are too few frames for the stack and its page tables.
    NoFrames,
    /// There are 65,536 stacks, or the kernel has mapped something else in their area.
    NoAddresses,
}

impl fmt::Display for StackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BadSize => "a stack's size must be above 0 and below 2 MiB",
            Self::NoFrames => "there are too few frames for the stack",
            Self::NoAddresses => "there are no addresses for another stack",
        })
    }
}

impl error::Error for StackError {}

/// A task's stack, with nothing mapped below it. An overflow ends the run, and is reported as that.
///
/// Dropping it leaves it mapped: [`free`](Self::free) gives its frames back.
#[derive(Debug)]
pub struct Stack {
    bytes: Range<u64>,
}

impl Stack {
    /// The most that one can have.
    pub const MAX_BYTES: usize = (SLOT_BYTES - PAGE_BYTES) as usize;

    /// Maps `bytes`, rounded up to pages. It takes one more frame, for a page table that the next
    /// stack reuses. Leave room for interrupts, which run on the stack that they find.
    ///
    /// # Errors
    /// Then it has kept no frame but for page tables.
    pub fn new<F>(
        bytes: usize,
        tables: &mut impl Mapper<Size4KiB>,
        frames: &mut F,
    ) -> Result<Self, StackError>
    where
        F: FrameAllocator<Size4KiB> + FrameDeallocator<Size4KiB>,
    {
        if !(1..=Self::MAX_BYTES).contains(&bytes) {
            return Err(StackError::BadSize);
        }
        let mut tops = AREA
            .step_by(SLOT_BYTES as usize)
            .map(|slot| slot + SLOT_BYTES);
        let top = tops.find(|top| tables.translate_page(page(top - 1)).is_err());
        let top = top.ok_or(StackError::NoAddresses)?;

        let mut stack = Self { bytes: top..top };
        while top - stack.bytes.start < bytes as u64 {
            if let Err(error) = map(stack.bytes.start - PAGE_BYTES, tables, frames) {
                // SAFETY: nobody has learnt of it, and these are its tables and frames.
                unsafe { stack.free(tables, frames) };
                return Err(error);
            }
            stack.bytes.start -= PAGE_BYTES;
        }
        Ok(stack)
    }

    /// The address after its last byte, which is a new task's stack pointer. What it holds is unknown.
    pub fn top(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.bytes.end as usize)
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }

    /// Unmaps it on every CPU, and gives its frames back. It waits as a [shootdown](tlb::shoot_down) does.
    ///
    /// # Safety
    /// Nothing may use it again, so a task can't free its own. `tables` and `frames` must be those that
    /// it was made with.
    pub unsafe fn free(
        self,
        tables: &mut impl Mapper<Size4KiB>,
        frames: &mut impl FrameDeallocator<Size4KiB>,
    ) {
        let step = BATCH as u64 * PAGE_BYTES;
        for start in self.bytes.clone().step_by(step as usize) {
            let end = self.bytes.end.min(start + step);
            let mut pages = (start..end).step_by(PAGE_BYTES as usize).map(page);
            let unmapped: [_; BATCH] = array::from_fn(|_| {
                let (frame, flush) = tables.unmap(pages.next()?).ok()?;
                flush.ignore();
                Some(frame)
            });
            tlb::shoot_down(VirtAddr::new(start)..VirtAddr::new(end));
            for frame in unmapped.into_iter().flatten() {
                // SAFETY: it was the stack's, and no CPU can reach it there any more.
                unsafe { frames.deallocate_frame(frame) };
            }
        }
    }
}

fn page(address: u64) -> Page {
    Page::containing_address(VirtAddr::new(address))
}

fn map<F>(
    address: u64,
    tables: &mut impl Mapper<Size4KiB>,
    frames: &mut F,
) -> Result<(), StackError>
where
    F: FrameAllocator<Size4KiB> + FrameDeallocator<Size4KiB>,
{
    let frame = frames.allocate_frame().ok_or(StackError::NoFrames)?;
    let flags = Flags::PRESENT | Flags::WRITABLE | Flags::NO_EXECUTE;
    // SAFETY: the frame is unused, and the address map keeps the page for stacks.
    let error = match unsafe { tables.map_to(page(address), frame, flags, frames) } {
        Ok(flush) => {
            flush.ignore();
            return Ok(());
        }
        Err(MapToError::FrameAllocationFailed) => StackError::NoFrames,
        Err(_) => StackError::NoAddresses,
    };
    // SAFETY: it was not mapped.
    unsafe { frames.deallocate_frame(frame) };
    Err(error)
}

/// Whether a fault at `address`, with this stack pointer, is below the [`Stack`] that was in use.
pub(super) fn is_overflow(address: u64, rsp: u64) -> bool {
    AREA.contains(&address) && address / SLOT_BYTES == rsp / SLOT_BYTES
}

static HOOK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Names the function that may switch stacks at each tick of a CPU's [timer](super::timer), or none.
///
/// It runs on the interrupted stack, with interrupts masked, when the tick is over: after the
/// [`on_timer`](interrupts::on_timer) handlers and the end of the interrupt, and outside any handler.
/// So it may switch to another task, and return much later, on any CPU. A task that it starts must
/// unmask interrupts. Code on the stack that a CPU started on, such as `main` and the tasks of
/// [`CpuControl`](super::cpu::CpuControl), must go on on that CPU.
///
/// It is left out at a tick that comes within a [call](super::cpu::call_on) to another CPU or a
/// [shootdown](tlb::shoot_down), as those must end on the CPU where they began.
///
/// It finds the [`task_word`](interrupts::task_word) 0, and the task gets its own back when the hook
/// returns. So each task keeps its tag scope.
pub fn set_preemption_hook(hook: Option<fn(&Interrupted)>) {
    HOOK.store(
        hook.map_or(ptr::null_mut(), |hook| hook as *mut ()),
        Release,
    );
}

/// Calls the hook, after a tick.
pub(super) fn preempt(at: &Interrupted) {
    // SAFETY: only `set_preemption_hook` stores there: null, or such a function.
    let hook = unsafe { mem::transmute::<*mut (), Option<fn(&Interrupted)>>(HOOK.load(Acquire)) };
    let is_pinned = percpu::current().data().pins.load(Relaxed) > 0;
    // A handler that has unmasked interrupts is not a task.
    if let Some(hook) = hook.filter(|_| interrupts::depth() == 0 && !is_pinned) {
        let word = interrupts::task_word();
        interrupts::set_task_word(0);
        hook(at);
        interrupts::set_task_word(word);
    }
}
