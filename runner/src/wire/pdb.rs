//! The names and lines of a UEFI program, which the linker puts in a PDB file.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use pdb_addr2line::pdb::{FallibleIterator, PDB, SymbolData};
use pdb_addr2line::{Context, ContextPdbData, TypeFormatterFlags};

use super::program::Pe;
use super::symbols::{Site, short_path};

type Lookup<'a> = Context<'a, 'static>;

self_cell::self_cell!(
    pub(super) struct Pdb {
        owner: ContextPdbData<'static, 'static, File>,
        #[not_covariant]
        dependent: Lookup,
    }
);

impl Pdb {
    pub(super) fn of(program: &Pe) -> Option<Self> {
        let data = ContextPdbData::try_from_pdb(open(program)?).ok()?;
        let bare_names = TypeFormatterFlags::NO_FUNCTION_RETURN
            | TypeFormatterFlags::NO_MEMBER_FUNCTION_STATIC
            | TypeFormatterFlags::NO_ARGUMENTS;
        Self::try_new(data, |it| it.make_context_with_formatter_flags(bare_names)).ok()
    }

    /// The function that is `offset` bytes into the program, and each that it was inlined into.
    pub(super) fn resolve(&self, offset: u64) -> Vec<Site> {
        let site = |frame: pdb_addr2line::Frame<'_>| {
            let name = frame.function.unwrap_or_else(|| "?".into());
            let location = frame.file.zip(frame.line);
            Site {
                function: addr2line::demangle_auto(name.into(), None).into(),
                location: location.map(|(file, line)| (short_path(Path::new(&*file)), line)),
            }
        };
        let sites = self.with_dependent(|_, lookup| {
            let found = lookup.find_frames(offset.try_into().ok()?).ok()??;
            Some(found.frames.into_iter().map(site).collect())
        });
        sites.unwrap_or_default()
    }
}

/// The file that was made with this program, if it can be found.
fn open(program: &Pe) -> Option<PDB<'static, File>> {
    let mut files = program.pdb_paths.iter().filter(|path| path.is_file());
    files.find_map(|path| {
        let mut pdb = PDB::open(File::open(path).ok()?).ok()?;
        let guid = pdb.pdb_information().ok()?.guid.to_bytes_le();
        (Some(guid) == program.pdb_guid).then_some(pdb)
    })
}

/// Each function's addresses, and the bytes that its prologue puts on the stack.
pub(crate) fn frame_sizes(program: &Pe) -> Option<Vec<(Range<u64>, u64)>> {
    let mut pdb = open(program)?;
    let (addresses, information) = (pdb.address_map().ok()?, pdb.debug_information().ok()?);
    let (mut sizes, mut modules) = (Vec::new(), information.modules().ok()?);
    while let Ok(Some(module)) = modules.next() {
        let Ok(Some(module)) = pdb.module_info(&module) else {
            continue;
        };
        let (mut symbols, mut function) = (module.symbols().ok()?, None);
        while let Ok(Some(symbol)) = symbols.next() {
            match symbol.parse() {
                Ok(SymbolData::Procedure(it)) => {
                    let start = it.offset.to_rva(&addresses);
                    let start = start.map(|at| program.base.wrapping_add(at.0.into()));
                    function = start.map(|start| start..start.wrapping_add(it.len.into()));
                }
                Ok(SymbolData::FrameProcedure(it)) => {
                    let parts = [it.frame_byte_count, it.callee_save_registers_byte_count];
                    let bytes = parts.into_iter().map(u64::from).sum();
                    sizes.extend(function.take().map(|function| (function, bytes)));
                }
                _ => {}
            }
        }
    }
    Some(sizes)
}
