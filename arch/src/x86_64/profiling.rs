//! The [PMU](crate::pmu) and the [profiler](crate::profiler), on the machine that this crate boots.

use spin::Once;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::boards::pc::apic::Register;
use crate::boards::pc::cpu::{self, CpuId, Hotplug};
use crate::boards::pc::{calls, interrupts, layout, nmi_timer};
use crate::tools::pmu::{Error, Lvt, Machine, Msrs, NativeMsrs};
use crate::tools::profiler::{Config, Interrupted, Platform, Profiler, Session};
use crate::x86::probe;

static PROFILER: Profiler<Pc> = Profiler::new(Pc(()));
/// The session of [`profile`], while its work runs.
static SESSION: SpinMutex<Option<Session<'static, Pc>>> = SpinMutex::new(None);

/// The machine's profiler, and through it its counters. The first call adds its NMI handler.
///
/// # Panics
/// If there is no room for that handler.
pub fn profiler() -> &'static Profiler<Pc> {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        let handler = interrupts::on_nmi(|at| {
            nmi_timer::forward();
            PROFILER.on_nmi(Interrupted::new(at.rip, at.rsp, at.rbp))
        });
        handler.expect("the profiler needs an NMI handler").keep();
    });
    &PROFILER
}

/// Samples every CPU while `work` runs, and sends the profile to the runner. A CPU that comes
/// online or goes offline meanwhile joins or leaves.
///
/// # Panics
/// If there is no room for an NMI handler or a hotplug handler.
pub fn profile<T>(config: Config, work: impl FnOnce() -> T) -> Result<T, Error> {
    let session = profiler().set_up(config)?;
    *lock_session() = Some(session);
    let hotplug = cpu::on_hotplug(follow).expect("the profiler needs a hotplug handler");
    let result = with_session(Session::start).map(|()| work());
    drop(hotplug);
    let session = lock_session().take();
    session.map_or(Ok(()), Session::send).and(result)
}

/// Within [`profile`], pauses sampling and sends the samples so far. Long work calls this now and
/// then, so that the rings don't fill. It must not be called from a handler.
pub fn flush() -> Result<(), Error> {
    with_session(|session| {
        session.stop()?;
        session.send_samples();
        session.start()
    })
}

fn with_session(
    step: impl FnOnce(&mut Session<'static, Pc>) -> Result<(), Error>,
) -> Result<(), Error> {
    lock_session().as_mut().map_or(Ok(()), step)
}

fn lock_session() -> SpinMutexGuard<'static, Option<Session<'static, Pc>>> {
    loop {
        match SESSION.try_lock() {
            Some(session) => return session,
            // The holder may be waiting for this CPU to take a call.
            None => calls::relax(),
        }
    }
}

fn follow(change: &Hotplug) {
    let cpu = cpu::current().index();
    // A CPU that cannot join runs all the same, and has no row in the profile.
    let _ = with_session(|session| match change {
        Hotplug::Online => session.add_cpu(cpu),
        Hotplug::Offline => session.remove_cpu(cpu),
    });
}

/// The machine that this crate boots.
#[derive(Debug)]
pub struct Pc(());

fn nth_cpu(index: usize) -> Option<CpuId> {
    cpu::possible().nth(index)
}

fn register(entry: Lvt) -> Register {
    match entry {
        Lvt::Performance => Register::PerformanceVector,
        Lvt::Error => Register::ErrorVector,
    }
}

impl Machine for Pc {
    fn msrs(&self) -> &dyn Msrs {
        &NativeMsrs
    }

    fn possible_cpus(&self) -> usize {
        cpu::possible().count()
    }

    fn is_online(&self, cpu: usize) -> bool {
        nth_cpu(cpu).is_some_and(CpuId::is_online)
    }

    fn current_cpu(&self) -> usize {
        cpu::current().index()
    }

    fn run_on(&self, cpu: usize, work: &mut (dyn FnMut() + Send)) {
        nth_cpu(cpu).and_then(|cpu| cpu::call_on(cpu, work));
    }

    fn read_apic(&self, entry: Lvt) -> u32 {
        register(entry).read()
    }

    unsafe fn write_apic(&self, entry: Lvt, value: u32) {
        // SAFETY: the caller promises that the write does not break the kernel.
        unsafe { register(entry).write(value) }
    }
}

impl Platform for Pc {
    fn is_code(&self, address: usize) -> bool {
        layout::code().contains(&(address as u64))
    }

    fn read_word(&self, address: usize) -> Option<usize> {
        probe::read(address)
    }

    fn has_timer(&self, hertz: u32) -> bool {
        nmi_timer::can_tick_at(hertz)
    }

    fn start_timer(&self, hertz: u32) {
        nmi_timer::start(hertz);
    }

    fn stop_timer(&self) {
        nmi_timer::stop();
    }
}
