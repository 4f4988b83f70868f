//! How each function's caller is found, from the call frame information in a kernel's file.

use std::collections::BTreeMap;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindSection,
};
use object::{Object, ObjectSection};

use super::cpu::Architecture;
use crate::wire::{Program, frame_sizes};

/// What holds for a stretch of instructions.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// Whether the caller's stack pointer is counted from the frame pointer, or from this one.
    pub(super) is_from_fp: bool,
    pub(super) offset: i64,
    /// Where the caller's frame pointer is, from its stack pointer. `None` if it is unchanged.
    pub(super) fp_at: Option<i64>,
    /// The same for the return address. `None` if it is in the link register, or there is none.
    pub(super) return_at: Option<i64>,
}

/// Each rule, by the address at which it starts, with that at which it ends.
#[derive(Default)]
pub(super) struct Rules(BTreeMap<u64, (u64, Rule)>);

impl Rules {
    pub(super) fn of(program: &Program, architecture: &Architecture) -> Self {
        let mut rules = Self::default();
        // Rust's UEFI targets have no such tables. These rules fail within a prologue or an
        // epilogue, and in a function that aligns its stack.
        for (code, bytes) in program.pe.iter().filter_map(frame_sizes).flatten() {
            let rule = |pushed| Rule {
                is_from_fp: false,
                offset: pushed + 8,
                fp_at: None,
                return_at: Some(-8),
            };
            let body = code.start.wrapping_add(1);
            rules.0.insert(code.start, (body, rule(0)));
            rules.0.insert(body, (code.end, rule(bytes as i64)));
        }
        let Ok(file) = object::File::parse(&*program.bytes) else {
            return rules;
        };
        let address_bytes = if file.is_64() { 8 } else { 4 };
        let section = |name| {
            let section = file.section_by_name(name)?;
            Some((section.data().ok()?, section.address()))
        };
        if let Some((bytes, address)) = section(".eh_frame") {
            let mut frames = EhFrame::new(bytes, LittleEndian);
            frames.set_address_size(address_bytes);
            let bases = BaseAddresses::default().set_eh_frame(address);
            rules.add(&frames, &bases, architecture);
        }
        if let Some((bytes, _)) = section(".debug_frame") {
            let mut frames = DebugFrame::new(bytes, LittleEndian);
            frames.set_address_size(address_bytes);
            rules.add(&frames, &BaseAddresses::default(), architecture);
        }
        rules
    }

    fn add<'a>(
        &mut self,
        section: &impl UnwindSection<EndianSlice<'a, LittleEndian>>,
        bases: &BaseAddresses,
        architecture: &Architecture,
    ) {
        let [sp, fp, return_address] = architecture.dwarf.map(Register);
        let mut context = UnwindContext::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(entry) = entry else {
                continue;
            };
            let entry = entry.parse(|section, bases, at| section.cie_from_offset(bases, at));
            // The linker leaves the functions that it drops at address 0.
            let entry = entry.ok().filter(|entry| entry.initial_address() != 0);
            let Some(Ok(mut rows)) = entry.map(|it| it.rows(section, bases, &mut context)) else {
                continue;
            };
            while let Ok(Some(row)) = rows.next_row() {
                let saved = |register| match row.register(register) {
                    Some(RegisterRule::Offset(offset)) => Some(offset),
                    _ => None,
                };
                if let CfaRule::RegisterAndOffset { register, offset } = *row.cfa()
                    && [sp, fp].contains(&register)
                {
                    let rule = Rule {
                        is_from_fp: register == fp,
                        offset,
                        fp_at: saved(fp),
                        return_at: saved(return_address),
                    };
                    self.0
                        .insert(row.start_address(), (row.end_address(), rule));
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn at(&self, address: u64) -> Option<Rule> {
        let (_, &(end, rule)) = self.0.range(..=address).next_back()?;
        (address < end).then_some(rule)
    }
}
