//! The signals that ask a daemon to stop, and those that must not end it.

use std::time::Duration;

use anyhow::Context;
use nix::libc::{SIGRTMAX, SIGRTMIN};
use nix::sys::signal::Signal as Name;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::base::tasks;

/// Each kills a process by default, though it reports no fault in it. So do the real-time signals.
const UNUSED: [Name; 11] = [
    Name::SIGHUP,
    Name::SIGUSR1,
    Name::SIGUSR2,
    Name::SIGALRM,
    Name::SIGVTALRM,
    Name::SIGPROF,
    Name::SIGIO,
    Name::SIGPWR,
    Name::SIGSTKFLT,
    Name::SIGXCPU,
    Name::SIGXFSZ,
];
/// Writing the log can itself raise SIGXFSZ.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    quit: Signal,
}

impl StopSignals {
    /// From here on SIGTERM, SIGINT and SIGQUIT no longer kill the process.
    pub fn catch() -> anyhow::Result<Self> {
        Ok(Self {
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
            quit: catch(SignalKind::quit())?,
        })
    }

    pub async fn next(&mut self) {
        let signal = tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
            _ = self.quit.recv() => "SIGQUIT",
        };
        tracing::info!(signal, "asked to stop");
    }
}

/// From here on a signal that means nothing to us only leaves a line in the log.
///
/// They are caught, since the programs that we run would inherit an ignored one.
pub fn log_unused() {
    let named = UNUSED.map(|name| (name as i32, name.to_string()));
    let real_time =
        (SIGRTMIN()..=SIGRTMAX()).map(|it| (it, format!("SIGRTMIN+{}", it - SIGRTMIN())));
    for (number, signal) in named.into_iter().chain(real_time) {
        // An emulator or a debugger may keep one for itself.
        let Ok(mut arrivals) = catch(SignalKind::from_raw(number)) else { continue };
        tasks::spawn_finite(format!("{signal} handler"), async move {
            while arrivals.recv().await.is_some() {
                tracing::warn!(signal, "ignored a signal; new settings take a restart");
                tokio::time::sleep(LOG_INTERVAL).await;
            }
        });
    }
}

fn catch(kind: SignalKind) -> anyhow::Result<Signal> {
    signal(kind).context("cannot catch signals")
}
