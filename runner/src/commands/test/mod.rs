//! The runner's half of the test framework: one boot for the list, and one for each test. A test
//! may ask for one more for each of its allocations.

mod failing;
mod output;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail};
use libtest_mimic::{Arguments, FormatSetting, Trial};
use runheap_guest::records::failing::ARGUMENT as FAIL_ARGUMENT;
use runheap_guest::records::{Control, TEST_ARGUMENT, TestInfo};

use self::failing::Attempts;
use self::output::{Findings, Output};
use super::cli::TestArguments;
use super::watch::{Failed, RECORD_BUDGET_BYTES};
use crate::base::console::{Console, inert};
use crate::findings::Collector;
use crate::findings::results::Results;
use crate::vm::{Event, Guest, Verdict};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Each takes a boot.
const MAX_REFUSALS: u64 = 10_000;

struct Test {
    index: usize,
    name: String,
    should_panic: Option<String>,
    ignored: bool,
    timeout: Option<Duration>,
}

pub(super) fn run(
    guest: &Guest,
    arguments: &TestArguments,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    let mut libtest = arguments.libtest.clone();
    libtest.nocapture |= env::var_os("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
    if let (None, Ok(threads)) = (libtest.test_threads, env::var("RUST_TEST_THREADS")) {
        let count = threads.parse().ok().filter(|&count| count > 0);
        let wrong = || format!("RUST_TEST_THREADS is `{threads}`, and must be a number above 0");
        libtest.test_threads = Some(count.with_context(wrong)?);
    }
    let live = libtest.nocapture || libtest.show_output || guest.machine.gdb;
    if live {
        libtest.test_threads = Some(1);
    }

    let mut tests = list(guest)?;
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    let (sender, sent) = mpsc::channel();
    let trials: Vec<_> = (tests.into_iter())
        .map(|test| {
            let (guest, name, ignored) = (guest.clone(), test.name.clone(), test.ignored);
            let sender = sender.clone();
            Trial::test(name, move || {
                let mut findings = Findings::new();
                let verdict = test.run(&guest, live.then_some(console), &mut findings);
                let _ = sender.send((test.name, findings));
                verdict.map_err(|story| inert(&story).into())
            })
            .with_ignored_flag(ignored)
        })
        .collect();
    apply_filters(&mut libtest, &arguments.words(), &trials);

    let listed = trials.iter().filter(|trial| {
        !libtest.is_filtered_out(trial) && (trial.has_ignored_flag() || !libtest.ignored)
    });
    let listed = listed.count();

    let conclusion = if let Some(path) = &libtest.logfile {
        // libtest-mimic would panic.
        File::create(path).with_context(|| format!("cannot write to {path}"))?;
        libtest_mimic::run(&libtest, trials)
    } else if console.owns_stdout() {
        libtest_mimic::run(&libtest, trials)
    } else {
        // It can print to standard output or to a file, and to nothing else.
        let mut log = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
        libtest.logfile = Some(log.path().to_string_lossy().into_owned());
        let conclusion = libtest_mimic::run(&libtest, trials);
        let _ = io::copy(&mut log, &mut io::stderr());
        conclusion
    };

    // libtest ends its list with a count, and libtest-mimic does not.
    if libtest.list && !libtest.quiet && libtest.format != Some(FormatSetting::Terse) {
        let gap = if listed == 0 { "" } else { "\n" };
        let plural = if listed == 1 { "" } else { "s" };
        console.line(&format!("{gap}{listed} test{plural}, 0 benchmarks"));
    }
    let sent = sent.try_iter().filter(|(_, findings)| !findings.is_empty());
    let shown = show(BTreeMap::from_iter(sent), guest, console, results);
    if conclusion.has_failed() {
        let (failed, passed) = (conclusion.num_failed, conclusion.num_passed);
        bail!(Failed(format!(
            "{failed} of {} kernel tests failed",
            failed + passed
        )));
    }
    shown
}

/// Shows and saves each test's findings. One whose records make no sense fails the run.
fn show(
    sent: BTreeMap<String, Findings>,
    guest: &Guest,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    let mut collector = Collector::new(guest.kernel.path(), &guest.machine, console, results);
    let mut verdict = Ok(());
    for (name, findings) in sent {
        console.line(&format!("---- {name} found ----"));
        let shown = findings.replay(&guest.kernel, &mut collector);
        verdict = verdict.and(shown.map_err(|error| Failed(format!("in {name}, {error:#}"))));
    }
    Ok(verdict?)
}

/// libtest takes many filters and libtest-mimic one, so this turns them into exact names to skip.
fn apply_filters(libtest: &mut Arguments, filters: &[String], trials: &[Trial]) {
    if filters.len() > 1 {
        let with = |filter: &String| Arguments {
            filter: Some(filter.clone()),
            ..libtest.clone()
        };
        let each: Vec<_> = filters.iter().map(with).collect();
        let unwanted = trials
            .iter()
            .filter(|t| each.iter().all(|one| one.is_filtered_out(t)));
        libtest.skip = unwanted.map(|trial| trial.name().into()).collect();
        libtest.exact = true;
        libtest.filter = None;
    }
}

fn list(guest: &Guest) -> Result<Vec<Test>> {
    if !guest.kernel.has_tests {
        return Ok(Vec::new());
    }
    let mut guest = guest.clone();
    (guest.machine.gdb, guest.launch.sample) = (false, false);

    let (mut tests, mut count) = (Vec::new(), None);
    let mut output = Output::default();
    let mut budget = RECORD_BUDGET_BYTES;
    let timeout = guest.machine.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let verdict = guest.boot("", timeout, |event| {
        if let Event::Record(record) = &event {
            record.charge(&mut budget)?;
            match record.decode()? {
                Some(Control::TestCount(announced)) => count = Some(announced as usize),
                Some(Control::Test(info)) => tests.push(Test::new(tests.len(), info)),
                _ => {}
            }
        }
        output.add(&event);
        Ok(())
    })?;

    let story = match verdict {
        Ok(()) if count == Some(tests.len()) => return Ok(tests),
        Ok(()) => "it ended without sending the whole list".into(),
        Err(failure) => failure.description,
    };
    bail!(Failed(format!(
        "the kernel could not list its tests:\n{}",
        output.and(&story)
    )))
}

impl Test {
    fn new(index: usize, info: TestInfo<'_>) -> Self {
        let name = info
            .path
            .split_once("::")
            .map_or(info.path, |(_crate, name)| name);
        Self {
            index,
            name: inert(name),
            should_panic: info.should_panic.map(String::from),
            ignored: info.ignored,
            timeout: info
                .timeout_seconds
                .map(|seconds| Duration::from_secs(seconds.into())),
        }
    }

    fn run(
        &self,
        guest: &Guest,
        live: Option<Console>,
        findings: &mut Findings,
    ) -> Result<(), String> {
        let requests = self.boot(guest, 0, live, findings)?;
        if requests > MAX_REFUSALS {
            return Err(format!(
                "the test makes {requests} allocations, and at most {MAX_REFUSALS} can each be refused"
            ));
        }
        (1..=requests)
            .try_for_each(|nth| self.boot(guest, nth, live, &mut Findings::new()).map(drop))
    }

    /// Boots it with the `nth` request refused, or none. Returns how many it asks to have refused.
    fn boot(
        &self,
        guest: &Guest,
        nth: u64,
        live: Option<Console>,
        findings: &mut Findings,
    ) -> Result<u64, String> {
        let timeout = self
            .timeout
            .or(guest.machine.timeout)
            .unwrap_or(DEFAULT_TIMEOUT);
        let mut output = Output::new(live, guest.launch.raw);
        let (mut started, mut attempts) = (false, Attempts::default());
        let mut words = format!("{TEST_ARGUMENT}={}", self.index);
        if nth > 0 {
            words += &format!(" {FAIL_ARGUMENT}={nth}");
        }
        let verdict = guest.boot(&words, timeout, |event| {
            if let Event::Record(record) = &event {
                started |= matches!(record.decode()?, Some(Control::TestStarted));
                attempts.take(record)?;
            }
            output.add(&event);
            findings.keep(event)
        });
        let verdict = verdict.map_err(|error| format!("{error:#}"))?;
        let verdict = attempts.judge(nth, self.judge(started, verdict));
        verdict.map_err(|story| output.and(&story))?;
        Ok(attempts.requests)
    }

    fn judge(&self, started: bool, verdict: Verdict) -> Result<(), String> {
        match (verdict, &self.should_panic) {
            (Ok(()), _) if !started => Err("the kernel ended before the test began".into()),
            (Err(failure), _) if !started => {
                Err(format!("before the test began, {}", failure.description))
            }
            (Ok(()), None) => Ok(()),
            (Ok(()), Some(_)) => Err("the test did not panic as expected".into()),
            (Err(failure), expected) => match failure.panic_message.zip(expected.as_ref()) {
                Some((message, expected)) if message.contains(expected) => Ok(()),
                Some((_, expected)) => Err(format!(
                    "the panic message does not contain {expected:?}\n{}",
                    failure.description
                )),
                None => Err(failure.description),
            },
        }
    }
}
