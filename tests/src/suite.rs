//! Runs scenarios that share something costly, each under its own name and with its own result.

use std::borrow::Borrow;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use libtest_mimic::{Arguments, Trial};

/// Scenarios at a time. With many more, a busy machine's API server answers nobody in time.
const LANES: usize = 5;

/// A function, and the name that it is reported under.
pub type Scenario<F> = (&'static str, F);

/// Lists functions as [`Scenario`]s.
#[macro_export]
macro_rules! scenarios {
    ($($function:path),+ $(,)?) => { &[$((stringify!($function), $function)),+] };
}

/// The `main` of a tier without Rust's own harness. It takes the same arguments.
///
/// Each method runs one group, on a thread of its own, and sets nothing up if the filter leaves
/// the group empty. A group's `kind` goes in front of its names, as in `[cluster] name`.
#[derive(Debug)]
pub struct Suite {
    arguments: Arguments,
    has_failed: bool,
}

impl Suite {
    /// Reads the command line.
    pub fn from_args() -> Self {
        Self { arguments: Arguments::from_args(), has_failed: false }
    }

    /// Runs scenarios that share nothing.
    pub fn alone(self, kind: &str, scenarios: &[Scenario<fn()>]) -> Self {
        let chosen = self.chosen(kind, scenarios);
        self.group(kind, chosen, 1, || Some(()), |scenario, ()| scenario())
    }

    /// Runs several at a time, in the given order, on what `set_up` returns.
    pub fn side_by_side<T: 'static, S: Borrow<T> + Send + Sync + 'static>(
        self,
        kind: &str,
        set_up: impl FnOnce() -> S + Send,
        scenarios: &[Scenario<fn(&T)>],
    ) -> Self {
        let chosen = self.chosen(kind, scenarios);
        self.group(kind, chosen, LANES, || Some(set_up()), |scenario, it| scenario(it.borrow()))
    }

    /// Runs one at a time, on what `set_up` returns.
    pub fn in_turn<T: 'static, S: Borrow<T> + Send + Sync + 'static>(
        self,
        kind: &str,
        set_up: impl FnOnce() -> S + Send,
        scenarios: &[Scenario<fn(&T)>],
    ) -> Self {
        let chosen = self.chosen(kind, scenarios);
        self.group(kind, chosen, 1, || Some(set_up()), |scenario, it| scenario(it.borrow()))
    }

    /// Runs scenarios that build on each other, so a chosen one brings along those before it.
    /// `set_up` returns nothing where this machine cannot run them.
    pub fn in_sequence<T: Send + 'static>(
        self,
        kind: &str,
        set_up: impl FnOnce() -> Option<T> + Send,
        scenarios: &[Scenario<fn(&mut T)>],
    ) -> Self {
        let last = scenarios.iter().rposition(|(name, _)| self.is_chosen(kind, name));
        let chosen = scenarios[..last.map_or(0, |last| last + 1)].to_vec();
        self.group(
            kind,
            chosen,
            1,
            || set_up().map(Mutex::new),
            |scenario, it| scenario(&mut it.lock().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    /// What `main` returns.
    pub fn finish(self) -> ExitCode {
        if self.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn is_chosen(&self, kind: &str, name: &str) -> bool {
        !self.arguments.is_filtered_out(&Trial::test(name, || Ok(())).with_kind(kind))
    }

    fn chosen<F: Copy>(&self, kind: &str, scenarios: &[Scenario<F>]) -> Vec<Scenario<F>> {
        scenarios.iter().copied().filter(|(name, _)| self.is_chosen(kind, name)).collect()
    }

    fn group<F: Send + 'static, S: Send + Sync + 'static>(
        mut self,
        kind: &str,
        scenarios: Vec<Scenario<F>>,
        lanes: usize,
        set_up: impl FnOnce() -> Option<S> + Send,
        call: fn(F, &S),
    ) -> Self {
        if scenarios.is_empty() {
            return self;
        }
        let test_threads = Some(self.arguments.test_threads.map_or(lanes, |it| it.min(lanes)));
        let arguments =
            Arguments { filter: None, skip: Vec::new(), test_threads, ..self.arguments.clone() };
        let run = || {
            let shared = if arguments.list { None } else { set_up().map(Arc::new) };
            let trials = scenarios.into_iter().map(|(name, scenario)| {
                let (shared, is_ignored) = (shared.clone(), shared.is_none() && !arguments.list);
                let trial = Trial::test(name, move || {
                    let shared = shared.ok_or("this machine cannot run it")?;
                    on_own_thread(name, || call(scenario, &shared)).map_err(|_| "see above".into())
                });
                trial.with_kind(kind).with_ignored_flag(is_ignored)
            });
            // The panic has the shared processes print their logs.
            assert!(!libtest_mimic::run(&arguments, trials.collect()).has_failed());
        };
        self.has_failed |= on_own_thread(kind, run).is_err();
        self
    }
}

/// A thread keeps the namespaces that `work` enters to itself, and its name shows in a panic.
fn on_own_thread(name: &str, work: impl FnOnce() + Send) -> thread::Result<()> {
    let thread = thread::Builder::new().name(name.to_owned());
    thread::scope(|scope| thread.spawn_scoped(scope, work).expect("start a thread").join())
}
