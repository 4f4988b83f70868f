//! The names and lines of a UEFI program, which the linker puts in a PDB file.

use std::fs::File;
use std::path::Path;

use pdb_addr2line::pdb::PDB;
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
    /// The one that was made with this program, if it can be found.
    pub(super) fn of(program: &Pe) -> Option<Self> {
        let open = |path: &Path| {
            let mut pdb = PDB::open(File::open(path).ok()?).ok()?;
            let guid = pdb.pdb_information().ok()?.guid.to_bytes_le();
            (Some(guid) == program.pdb_guid).then_some(pdb)
        };
        let mut files = program.pdb_paths.iter().filter(|path| path.is_file());
        let data = ContextPdbData::try_from_pdb(files.find_map(|path| open(path))?).ok()?;
        let bare_names = TypeFormatterFlags::NO_FUNCTION_RETURN | TypeFormatterFlags::NO_ARGUMENTS;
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
