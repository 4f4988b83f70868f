//! Walks the stacks of a machine that is stopped, and finds where its kernel was loaded.
//!
//! Nothing here trusts the guest's memory: a walk ends where a word can't be read, or makes no
//! sense.

use std::collections::HashMap;
use std::sync::Arc;

use super::cpu::{Cpu, Frame};
use super::qmp::Qmp;
use super::rules::{Rule, Rules};
use crate::wire::Program;

const MAX_FRAMES: usize = 64;
/// The most that an interrupt's entry in assembly is taken to push.
const MAX_STUB_WORDS: u64 = 32;
/// Memory is read in aligned blocks of this size, none of which spans two pages.
const BLOCK_BYTES: u64 = 256;
/// So many bytes of code are the same in the file and the machine only if they are the same code.
const COMPARED_BYTES: usize = 32;

/// What one CPU can read, while the machine stays stopped.
pub(super) struct Memory<'a> {
    qmp: &'a mut Qmp,
    cpu: &'a Cpu,
    blocks: HashMap<u64, Vec<u8>>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(qmp: &'a mut Qmp, cpu: &'a Cpu) -> Self {
        let blocks = HashMap::new();
        Self { qmp, cpu, blocks }
    }

    fn byte(&mut self, address: u64) -> Option<u8> {
        let start = address - address % BLOCK_BYTES;
        let read = || self.qmp.read(self.cpu.index, "x", start, BLOCK_BYTES);
        let block = self.blocks.entry(start).or_insert_with(read);
        block.get((address - start) as usize).copied()
    }

    /// The word that is `index` words from `address`.
    fn word(&mut self, address: u64, index: i64) -> Option<u64> {
        let len = self.cpu.word_bytes;
        let start = address.wrapping_add_signed(index * len as i64);
        let mut bytes = (0..len).rev().map(|at| self.byte(start.wrapping_add(at)));
        bytes.try_fold(0, |word, byte| Some(word << 8 | u64::from(byte?)))
    }

    fn holds(&mut self, address: u64, code: Option<&[u8]>) -> bool {
        code.is_some_and(|code| {
            let mut bytes = (0..).zip(code).take(COMPARED_BYTES);
            bytes.all(|(at, &byte)| self.byte(address.wrapping_add(at)) == Some(byte))
        })
    }
}

pub(super) struct Walker {
    program: Option<Arc<Program>>,
    /// How far the loader moved the kernel. `None` until a CPU has been seen in it.
    pub(super) offset: Option<u64>,
    /// By the size of a word, as a PC's CPUs change theirs.
    rules: HashMap<u64, Rules>,
}

impl Walker {
    pub(super) fn new(program: Option<Arc<Program>>) -> Self {
        Self {
            program,
            offset: None,
            rules: HashMap::new(),
        }
    }

    /// Whether the kernel has started, for all that is known.
    pub(super) fn has_started(&self) -> bool {
        self.offset.is_some() || self.program.is_none()
    }

    /// Whether `address` is in the kernel's code, for all that is known.
    pub(super) fn is_code(&self, address: u64) -> bool {
        let linked = address.wrapping_sub(self.offset.unwrap_or(0));
        (self.program.as_ref()).is_none_or(|program| program.is_code(linked))
    }

    /// Looks for the kernel around the code that this CPU is in, or has just come from.
    pub(super) fn locate(&mut self, memory: &mut Memory<'_>) {
        let (Some(program), None) = (&self.program, self.offset) else {
            return;
        };
        let Frame { pc, sp, link, .. } = memory.cpu.frame;
        let caller = link.or_else(|| memory.word(sp, 0));
        // Thumb's addresses of code are odd.
        let entry = program.entry & !1;
        self.offset = [Some(pc), caller].into_iter().flatten().find_map(|at| {
            let mut offsets = program.origins_of(at).map(|it| at.wrapping_sub(it));
            offsets.find(|&offset| {
                memory.holds(at, program.bytes_at(at.wrapping_sub(offset)))
                    && (!program.is_relocatable
                        || memory.holds(entry.wrapping_add(offset), program.bytes_at(entry)))
            })
        });
    }

    /// The address at which the CPU is, and then one within each call that led to it.
    pub(super) fn walk(&mut self, memory: &mut Memory<'_>) -> Vec<u64> {
        let mut frame = memory.cpu.frame;
        let mut stack = vec![frame.pc];
        // Whether `frame.pc` is an instruction that has not run, and not one after a call.
        let mut is_interrupted = true;
        while stack.len() < MAX_FRAMES {
            let Some(caller) = self.caller(frame, is_interrupted, memory) else {
                break;
            };
            let interrupted = interrupted(caller, memory);
            let next = interrupted.unwrap_or(caller);
            // A Cortex-M's return addresses are odd, which says nothing of where they are.
            let pc = next.pc & !u64::from(memory.cpu.is_cortex_m());
            is_interrupted = interrupted.is_some();
            let address = pc.wrapping_sub(u64::from(!is_interrupted));
            let is_sane = self.is_code(address) && next.sp >= frame.sp && pc != 0;
            if !(is_interrupted || is_sane) || next == frame {
                break;
            }
            stack.push(address);
            frame = Frame { pc, ..next };
        }
        stack
    }

    /// The frame that `frame` returns to. Its `sp` is just above any pushed return address.
    fn caller(
        &mut self,
        frame: Frame,
        is_interrupted: bool,
        memory: &mut Memory<'_>,
    ) -> Option<Frame> {
        let cpu = memory.cpu;
        let word = cpu.word_bytes as i64;
        let address = frame.pc.wrapping_sub(u64::from(!is_interrupted));
        let described = self.program.as_ref().and_then(|program| {
            let parse = || Rules::of(program, cpu.architecture);
            let rules = self.rules.entry(cpu.word_bytes).or_insert_with(parse);
            rules.at(address.wrapping_sub(self.offset.unwrap_or(0)))
        });
        // Among functions that have rules, one that has none may be an interrupt's entry. Then the
        // CPU's record comes before any frame record, and is returned as if it were a call.
        let has_rules = self
            .rules
            .get(&cpu.word_bytes)
            .is_some_and(|it| !it.is_empty());
        if described.is_none() && has_rules && self.is_code(address) {
            let places = (0..MAX_STUB_WORDS).map(|at| frame.sp.wrapping_add(8 * at));
            let mut places = places.take_while(|&place| place != frame.fp);
            if let Some(place) = places.find(|&it| x86_64_record(it, frame, memory).is_some()) {
                return Some(Frame {
                    pc: memory.word(place, 0)?,
                    sp: place.wrapping_add(8),
                    ..frame
                });
            }
        }
        // Outside the code, a call through a bad pointer is the likeliest way to have come.
        let just_called = (is_interrupted && !self.is_code(address)).then(|| Rule {
            is_from_fp: false,
            offset: if frame.link.is_some() { 0 } else { word },
            fp_at: None,
            return_at: frame.link.is_none().then_some(-word),
        });
        let rule = described.or(just_called).unwrap_or(Rule {
            is_from_fp: true,
            offset: (cpu.architecture.record_at + 2) * word,
            fp_at: Some(-2 * word),
            return_at: Some(-word),
        });

        let base = if rule.is_from_fp { frame.fp } else { frame.sp };
        let sp = (base != 0).then_some(base.checked_add_signed(rule.offset)?)?;
        let mut saved = |at: Option<i64>, otherwise| match at {
            Some(at) => memory.word(sp.wrapping_add_signed(at), 0),
            None => otherwise,
        };
        Some(Frame {
            pc: saved(rule.return_at, frame.link)?,
            fp: saved(rule.fp_at, Some(frame.fp))?,
            sp,
            link: None,
        })
    }
}

/// The code that an exception cut into, if `caller` is no caller but the CPU's record of that.
fn interrupted(caller: Frame, memory: &mut Memory<'_>) -> Option<Frame> {
    if memory.cpu.is_cortex_m() {
        // `EXC_RETURN`, for a record on the main stack. QEMU does not show the other's pointer.
        if caller.pc & 0xffff_ff04 != 0xffff_ff00 {
            return None;
        }
        let words = if caller.pc & 0x10 == 0 { 26 } else { 8 };
        let padding = memory.word(caller.sp, 7)? >> 9 & 1;
        return Some(Frame {
            pc: memory.word(caller.sp, 6)?,
            link: memory.word(caller.sp, 5),
            sp: caller.sp + 4 * (words + padding),
            ..caller
        });
    }
    // The CPU's first word has been taken for a return address, unless an error code has. A handler
    // that has one pushes a word more, which its call frame information leaves out.
    let places: &[i64] = if caller.sp.is_multiple_of(16) {
        &[-1, 1]
    } else {
        &[0]
    };
    let mut places = places
        .iter()
        .map(|at| caller.sp.wrapping_add_signed(8 * at));
    places.find_map(|place| x86_64_record(place, caller, memory))
}

/// What an x86_64 CPU was running, if it has pushed RIP, CS, RFLAGS, RSP and SS at `address`.
fn x86_64_record(address: u64, handler: Frame, memory: &mut Memory<'_>) -> Option<Frame> {
    let code_segment = memory.cpu.register("RIP").and(memory.cpu.register("CS"))?;
    let mut word = |index| memory.word(address, index);
    let has_fixed_bits = |flags: u64| flags & !0x3f_7fd5 == 2;
    // The record ends at a multiple of 16.
    if address % 16 != 8
        || word(1)? != code_segment
        || !has_fixed_bits(word(2)?)
        || word(4)? > 0xffff
    {
        return None;
    }
    Some(Frame {
        pc: word(0)?,
        sp: word(3)?,
        ..handler
    })
}
