//! The state of the measurement that is under way: its start, its snapshots and its end.

use lock_api::Mutex;

use super::arena::Open;
use super::config::{Config, Error, Mode, Snapshots};
#[cfg(runheap_working_set)]
use super::hooks;
use super::levels::Levels;
use super::machine::Machine;
use super::pages::Pages;
use super::shadow::Shadow;
#[cfg(feature = "boot")]
use super::ticker::Ticker;
use crate::IrqSpin;

static SESSION: Mutex<IrqSpin, Option<Session>> = Mutex::new(None);

pub(super) struct Session {
    pub(super) arena: Open,
    pub(super) config: Config,
    pub(super) shadow: Shadow,
    pages: Option<Pages>,
    pub(super) levels: Levels<'static>,
    pub(super) met_large_page: bool,
    #[cfg(feature = "boot")]
    ticker: Option<Ticker>,
}

impl Session {
    fn snapshot(&mut self) {
        if self.config.snapshots != Snapshots::Off {
            self.collect();
            self.levels.advance(|closing| self.shadow.sweep(closing));
        }
    }

    fn collect(&mut self) {
        if let Some(pages) = self.pages {
            self.met_large_page |= pages.collect(self.shadow);
        }
    }

    pub(super) fn skipped_ticks(&self) -> u64 {
        #[cfg(feature = "boot")]
        if let Some(ticker) = &self.ticker {
            return ticker.skipped;
        }
        0
    }
}

pub(super) fn begin(arena: Open, machine: Machine, config: Config) -> Result<(), Error> {
    let (mode, bounds) = (config.mode, config.bounds());
    #[cfg(runheap_working_set)]
    let hooks = match mode {
        Mode::CacheLines => Some(hooks::Handled::new(arena)?),
        Mode::Pages => None,
    };
    let shadow = Shadow::new(arena, mode);
    let pages = (mode == Mode::Pages).then_some(Pages {
        arena,
        machine,
        bounds,
    });
    shadow.clear();
    pages.inspect(|pages| pages.prepare());
    let session = Session {
        arena,
        shadow,
        pages,
        levels: Levels::new(&arena.header().rings, config.steps),
        met_large_page: false,
        #[cfg(feature = "boot")]
        ticker: config
            .period()
            .map(|period| Ticker::start(period, |_| tick()))
            .transpose()?,
        config,
    };
    *SESSION.lock() = Some(session);
    #[cfg(runheap_working_set)]
    hooks.inspect(|hooks| hooks.watch(bounds));
    Ok(())
}

/// Ends one step of level 0. It does nothing unless a measurement that takes snapshots is under way.
///
/// Any CPU may call it, from an interrupt handler too, but not from that of an NMI or a page fault.
pub fn snapshot() {
    if let Some(session) = SESSION.lock().as_mut() {
        session.snapshot();
    }
}

#[cfg(feature = "boot")]
fn tick() {
    if let Some(session) = SESSION.lock().as_mut()
        && let Some(mut ticker) = session.ticker.take()
    {
        ticker.tick(|| session.snapshot());
        session.ticker = Some(ticker);
    }
}

pub(super) fn end() -> Option<Session> {
    #[cfg(runheap_working_set)]
    hooks::stop();
    let mut session = SESSION.lock().take()?;
    session.collect();
    #[cfg(feature = "boot")]
    if let Some(ticker) = &mut session.ticker {
        ticker.stop();
    }
    Some(session)
}
